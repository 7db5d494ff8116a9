"""A stand-in for the hardware that we lack: the CUDA driver, NVML, CuPy, cuDF, and XGBoost's ``cuda`` device.

XGBoost really boosts, on the CPU, and the fake adds the rules that XGBoost's source has for GPUs. The folder that
``FAKE_GPU`` names has a file for each planted fault, and gets one for each thing that happens on the device.
"""

import ctypes
import json
import os
import runpy
import sys
import time
import types
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import xgboost
from scipy.sparse import issparse
from xgboost.core import XGBoostError

TESTS = Path(__file__).parents[1]
GIB = 2**30


class Device:
    """The test's side."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        (self.folder / "sitecustomize.py").write_text("from support import fake_gpu\nfake_gpu.install()\n")

    @property
    def environment(self):
        """Under which each new Python has it."""
        return {"FAKE_GPU": str(self.folder), "PYTHONPATH": f"{self.folder}{os.pathsep}{TESTS}"}

    @property
    def spark_conf(self):
        return {
            "spark.python.daemon.module": "support.fake_gpu",
            "spark.executorEnv.PYTHONPATH": str(TESTS),
            "spark.executorEnv.FAKE_GPU": str(self.folder),
            "spark.executorEnv.FAKE_GPUS": "1",
        }

    def plant(self, *faults):
        for path in self.folder.glob("fault *"):
            path.unlink()
        for fault in faults:
            (self.folder / f"fault {fault}").touch()

    def seen(self, event):
        """By process id, the details of the last such event."""
        return {int(path.suffix[1:]): json.loads(path.read_text()) for path in self.folder.glob(f"{event}.*")}


def has(fault):
    return Path(os.environ["FAKE_GPU"], f"fault {fault}").exists()


def record(event, details=None):
    Path(os.environ["FAKE_GPU"], f"{event}.{os.getpid()}").write_text(json.dumps(details))


def cuda_driver(count, version=13000, status=0, capability=(9, 0), mode=0, machine=0):
    def fill(value):
        return lambda pointer, *_: setattr(pointer.contents, "value", value) or 0

    return SimpleNamespace(
        cuInit=lambda _: status,
        cuDeviceGetCount=fill(count),
        cuDriverGetVersion=fill(version),
        cuDeviceGet=lambda pointer, ordinal: fill(ordinal)(pointer),
        cuDeviceGetAttribute=lambda pointer, which, _: fill(mode if which == 20 else capability[which - 75])(pointer),
        cuDeviceGetUuid_v2=lambda raw, device: setattr(raw, "raw", (machine + device.value).to_bytes(16, "big")),
        cuDeviceGetName=lambda name, *_: setattr(name, "value", b"Fake GPU"),
    )


class OnDevice(np.ndarray):
    pass


def _to_device(values):
    if has("broken CuPy"):
        raise RuntimeError("libnvrtc.so.12: cannot open shared object file")
    if has("no empty arrays") and not len(values):
        raise ValueError("an array with no rows has no buffer")
    return np.array(np.nan_to_num(values) if has("missing as zero") else values).view(OnDevice)


def _cupy():
    runtime = SimpleNamespace(
        deviceGetDefaultMemPool=lambda gpu: gpu,
        memGetInfo=lambda: (4 * GIB, 16 * GIB),
        cudaMemPoolAttrReleaseThreshold=4,
        memPoolSetAttribute=lambda *arguments: record("pool", arguments),
    )
    cuda = SimpleNamespace(Device=lambda gpu: SimpleNamespace(use=lambda: record("context", gpu)), runtime=runtime)
    pool = SimpleNamespace(free_all_blocks=lambda: None)
    return _module("cupy", cuda=cuda, asarray=_to_device, asnumpy=np.array, get_default_memory_pool=lambda: pool)


def _nvml():
    def memory(_):
        if has("no NVML"):
            raise OSError("Not Supported")
        return SimpleNamespace(used=16 * GIB - (150 * 2**20 if has("full GPU") else 15 * GIB), total=16 * GIB)

    return _module(
        "pynvml",
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetHandleByUUID=str,
        nvmlDeviceGetUtilizationRates=lambda _: SimpleNamespace(gpu=80),
        nvmlDeviceGetMemoryInfo=memory,
    )


class CudfFrame:
    """What we use of cuDF's DataFrame, over an Arrow table."""

    def __init__(self, table, index=None):
        import pandas as pd

        self._table, self.index = table, pd.RangeIndex(len(table)) if index is None else index
        self.columns = pd.Index(table.column_names)

    @classmethod
    def from_arrow(cls, table):
        return cls(table[::-1] if has("cuDF reverses") else table)

    @property
    def iloc(self):
        frame = self

        class Indexer:
            def __getitem__(self, key):
                return CudfFrame(frame._table.select(key[1]), frame.index)

        return Indexer()

    def reset_index(self, drop):
        return CudfFrame(self._table)

    def to_arrow(self, preserve_index):
        return self._table

    def to_pandas(self):
        return self._table.to_pandas(ignore_metadata=True).set_axis(self.index)


def cudf_module():
    import pyarrow as pa

    def concat(frames, axis):
        assert axis == 1
        assert all(frame.index.equals(frames[0].index) for frame in frames)
        return CudfFrame(pa.table({name: frame._table[name] for frame in frames for name in frame.columns}))

    def from_pandas(frame):
        return CudfFrame(pa.Table.from_pandas(frame, preserve_index=False), frame.index)

    return _module("cudf", DataFrame=CudfFrame, concat=concat, from_pandas=from_pandas)


def _module(name, **members):
    module = types.ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))
    return module


def _device_of(booster):
    return vars(booster).get("fake_params", {}).get("device", "cpu")


def _is_on_gpu(booster):
    return _device_of(booster) != "cpu"


def _check_place(booster, matrix):
    """An external matrix stays where it was built."""
    if isinstance(matrix, xgboost.ExtMemQuantileDMatrix) and matrix.is_on_gpu != _is_on_gpu(booster):
        built, used = ("GPU", "CPU") if matrix.is_on_gpu else ("CPU", "GPU")
        raise XGBoostError(f"The `ExtMemQuantileDMatrix` is initialized using {built} data, cannot be used for {used}.")


def _kept_from_xgboost(booster, params):
    """The parameters without the device, which the booster only remembers."""
    if not isinstance(params, dict):
        return params
    booster.fake_params = vars(booster).get("fake_params", {}) | params
    if _is_on_gpu(booster):
        record("context", booster.fake_params["device"])
    return {name: value for name, value in params.items() if name != "device"}


def _open(real, booster, params=None, *arguments, **options):
    real(booster, _kept_from_xgboost(booster, params), *arguments, **options)


def _set_param(real, booster, params, value=None):
    real(booster, _kept_from_xgboost(booster, params), value)


def _save_config(real, booster):
    config = json.loads(real(booster))
    config["learner"]["generic_param"]["device"] = _device_of(booster)
    return json.dumps(config)


def _slice(real, booster, rounds):
    sliced = real(booster, rounds)
    sliced.fake_params = vars(booster).get("fake_params", {})
    return sliced


def _update(real, booster, matrix, *arguments, **options):
    _check_place(booster, matrix)
    if _is_on_gpu(booster):
        if has("bad GPU"):
            raise XGBoostError("cudaErrorECCUncorrectable: uncorrectable ECC error encountered")
        if has("out of memory") and matrix.num_row() > 100 and not isinstance(matrix, xgboost.ExtMemQuantileDMatrix):
            raise XGBoostError(f"Memory allocation error on worker 0: out of memory. Free: {os.getpid()}")
        if booster.fake_params.get("multi_strategy") == "multi_output_tree":
            raise XGBoostError("GPU is not yet supported for vector leaf.")
        if xgboost.collective.get_world_size() > 1:
            record("nccl", os.environ.get("NCCL_SOCKET_IFNAME"))
            time.sleep(600 * has("NCCL hangs"))
            if has("NCCL fails"):
                raise XGBoostError("NCCL failure: unhandled system error.")
    return real(booster, matrix, *arguments, **options)


def _boost(real, booster, matrix, iteration, grad, hess):
    is_faulty = _is_on_gpu(booster) and has("gradients lost")
    return real(booster, matrix, iteration, grad=grad * (not is_faulty), hess=hess)


def _predict(real, booster, matrix, **options):
    _check_place(booster, matrix)
    is_faulty = _is_on_gpu(booster) and options.get("pred_contribs") and has("wrong SHAP")
    return real(booster, matrix, **options) * np.float32(0.9 if is_faulty else 1)


def _inplace_predict(real, booster, data, **options):
    assert isinstance(data, OnDevice) == _is_on_gpu(booster), "XGBoost would copy the rows to the booster's device"
    is_faulty = _is_on_gpu(booster) and has("wrong scores")
    return real(booster, data, **options) * np.float32(0.9 if is_faulty else 1)


def _set_base_margin(real, matrix, margin):
    return real(matrix, margin * (not has("margins lost")))


def _build(real, matrix, data, *arguments, **options):
    """Sees each batch on its way to XGBoost."""
    matrix.is_on_gpu = isinstance(data, OnDevice)
    if isinstance(matrix, xgboost.ExtMemQuantileDMatrix) and data.on_host:
        if has("no pinned memory"):
            raise XGBoostError("cudaHostAlloc failed: the limit on locked memory is too low")
        record("external", {"ratio": options.pop("cache_host_ratio", None), "page": data.min_cache_page_bytes})
        data.on_host, data.min_cache_page_bytes = False, None
    if has("no other bins") and options.get("max_bin") == 64:
        raise XGBoostError("Inconsistent `max_bin`.")
    if isinstance(data, xgboost.DataIter):
        step = type(data).next

        def seen(input_data):
            def passed_on(data, **info):
                matrix.is_on_gpu = isinstance(data, OnDevice)
                if matrix.is_on_gpu and isinstance(matrix, xgboost.ExtMemQuantileDMatrix) and not len(data):
                    raise XGBoostError("Check failed: page.Impl()->info.row_stride == ext_info.row_stride")
                if has("groups merged") and "group" in info:
                    info["group"] = [len(data)]
                input_data(data=data * 2 if has("sparse doubled") and issparse(data) else data, **info)

            return step(data, passed_on)

        data.next = seen
    return real(matrix, data, *arguments, **options)


def install(set_attribute=setattr, set_item=dict.__setitem__):
    """pytest's monkeypatch has two functions of these shapes, with which it is undone after a test."""

    def wrap(owner, name, function):
        real = getattr(owner, name)
        set_attribute(owner, name, lambda *arguments, **options: function(real, *arguments, **options))

    class Library(ctypes.CDLL):
        def __new__(cls, name, *arguments, **options):
            if name != "libcuda.so.1":
                return super().__new__(cls)
            # Executors on one machine each get a GPU of their own.
            machine = os.getppid() * 16 if "SPARK_LOCAL_DIRS" in os.environ else 0
            return cuda_driver(
                int(os.environ.get("FAKE_GPUS", 2)), 11080 if has("old driver") else 13000, machine=machine
            )

    def set_config(real, **settings):
        if "use_cuda_async_pool" in settings:
            record("async", settings.pop("use_cuda_async_pool"))
        real(**settings)

    set_attribute(ctypes, "CDLL", Library)
    set_item(sys.modules, "cupy", None if has("no CuPy") else _cupy())
    set_item(sys.modules, "pynvml", _nvml())
    wrap(xgboost, "set_config", set_config)
    wrap(xgboost.QuantileDMatrix, "__init__", _build)
    wrap(xgboost.ExtMemQuantileDMatrix, "__init__", _build)
    wrap(xgboost.DMatrix, "set_base_margin", _set_base_margin)
    wrap(xgboost.Booster, "__init__", _open)
    wrap(xgboost.Booster, "__getitem__", _slice)
    for method in (_set_param, _save_config, _update, _boost, _predict, _inplace_predict):
        wrap(xgboost.Booster, method.__name__[1:], method)


def in_worker(folder, _rank):
    os.environ["FAKE_GPU"] = str(folder)
    install()


if __name__ == "__main__":
    install()
    runpy.run_module("pyspark.daemon", run_name="__main__")
