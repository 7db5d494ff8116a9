"""A stand-in for CuPy, cuDF and XGBoost's ``cuda`` device, on the driver of ``fake_cuda``.

XGBoost really boosts, on the CPU, and the fake adds the rules that XGBoost's source has for GPUs, each for the releases
that have it. The fault ``XGBoost 3.0.0`` makes the installed release pass for that one.
"""

import contextlib
import json
import os
import runpy
import sys
import threading
import time
import types
from collections import Counter
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import xgboost
from scipy.sparse import issparse
from xgboost.core import XGBoostError

from . import fake_cuda
from .fake_cuda import has, record

TESTS = Path(__file__).parents[1]
GIB = 2**30
# A process that only asks the driver need not wait for XGBoost's imports.
_START = """import sys
from support import fake_cuda
fake_cuda.install() if "cuInit" in sys.orig_argv[-1] else __import__("support.fake_gpu").fake_gpu.install()
"""
# The calls of XGBoost's C API that do not end in cudaSetDevice (c_api/c_api_error.h).
_UNGUARDED = ("XGBuildInfo", "XGBoostVersion", "XGBRegisterLogCallback", "XGBGetLastError")
_driver, _counts, _counting = None, Counter(), threading.Lock()


class Device:
    """The test's side."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        if not (start := self.folder / "sitecustomize.py").exists():
            start.write_text(_START)

    @property
    def environment(self):
        """Under which each new Python has it."""
        path = f"{self.folder}{os.pathsep}{TESTS}"
        return {"FAKE_GPU": str(self.folder), "PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "0,1"}

    @property
    def spark_conf(self):
        variables = self.environment | {"FAKE_GPUS": "1", "CUDA_VISIBLE_DEVICES": "0"}
        conf = {f"spark.executorEnv.{name}": value for name, value in variables.items()}
        return conf | {"spark.python.daemon.module": "support.fake_gpu"}

    def plant(self, *faults):
        for path in self.folder.glob("fault *"):
            path.unlink()
        for fault in faults:
            (self.folder / f"fault {fault}").touch()

    def seen(self, event):
        return fake_cuda.seen(self.folder, event)

    def holders(self):
        return fake_cuda.holders(self.folder)


def _count(event, more=1):
    with _counting:
        _counts[event] += more
        record(event, _counts[event])


def _release():
    return tuple(int(part) for part in xgboost.__version__.split(".")[:3])


def _use(ordinal):
    if status := _driver.set_device(ordinal):
        raise XGBoostError(f"cudaErrorDevicesUnavailable: the device is busy or unavailable ({status})")


class OnDevice(np.ndarray):
    def set(self, values, stream):
        assert (values.shape, values.dtype, values.flags.c_contiguous) == (self.shape, self.dtype, True)
        stream.pending.append(lambda: np.copyto(self, _to_device(values)))

    def __setitem__(self, places, values):
        assert isinstance(values, OnDevice), "CuPy would upload them"
        super().__setitem__(np.sort(places) if has("wrong scatter") else places, values)


class Stream(contextlib.AbstractContextManager):
    """A copy is made only when the stream is waited for, so code that forgets that gets other rows."""

    def __init__(self, non_blocking):
        self.pending = []

    def synchronize(self):
        while self.pending:
            self.pending.pop(0)()

    def __exit__(self, *_):
        return False


def _empty(shape, dtype):
    _driver.set_device()
    return np.full(shape, 7, dtype).view(OnDevice)


def _to_device(values):
    if has("broken CuPy"):
        raise RuntimeError("libnvrtc.so.12: cannot open shared object file")
    if has("no empty arrays") and not len(values):
        raise ValueError("an array with no rows has no buffer")
    _driver.set_device()
    _count("uploaded rows", len(values))
    return np.array(np.nan_to_num(values) if has("missing as zero") else values).view(OnDevice)


def _cupy():
    runtime = SimpleNamespace(
        deviceGetDefaultMemPool=lambda gpu: gpu,
        memGetInfo=lambda: (4 * GIB, 16 * GIB),
        cudaMemPoolAttrReleaseThreshold=4,
        memPoolSetAttribute=lambda *arguments: record("pool", arguments),
    )
    cuda = SimpleNamespace(Device=lambda gpu: SimpleNamespace(use=lambda: _use(gpu)), runtime=runtime)
    cuda.Stream, cuda.alloc_pinned_memory = Stream, bytearray
    pool = SimpleNamespace(free_all_blocks=lambda: None)
    functions = {"asarray": _to_device, "asnumpy": np.array, "empty": _empty}
    return _module("cupy", cuda=cuda, get_default_memory_pool=lambda: pool, **functions)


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


def _open_own_gpu(booster):
    if _is_on_gpu(booster):
        ordinal = int(_device_of(booster).partition(":")[2] or 0)
        if _driver.cuInit(0) or _driver.open(ordinal):
            _use(ordinal)


def _check_place(booster, matrix):
    """An external matrix stays where it was built."""
    _open_own_gpu(booster)
    if isinstance(matrix, xgboost.ExtMemQuantileDMatrix) and matrix.is_on_gpu != _is_on_gpu(booster):
        built, used = ("GPU", "CPU") if matrix.is_on_gpu else ("CPU", "GPU")
        raise XGBoostError(f"The `ExtMemQuantileDMatrix` is initialized using {built} data, cannot be used for {used}.")


def _kept_from_xgboost(booster, params):
    """The parameters without the device, which the booster only remembers."""
    if not isinstance(params, dict):
        return params
    booster.fake_params = vars(booster).get("fake_params", {}) | params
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
        # tree/gpu_hist/histogram.cu: a dense matrix must have each feature's bins in shared memory.
        if _release() <= (3, 0, 2) and 16 * np.diff(matrix.get_quantile_cut()[0]).max() > fake_cuda.SHARED_MEMORY + 16:
            raise XGBoostError("Check failed: this->kernel_->force_global")
        if xgboost.collective.get_world_size() > 1:
            record("nccl", os.environ.get("NCCL_SOCKET_IFNAME"))
            time.sleep(600 * has("NCCL hangs"))
            if has("NCCL fails") or has("MIG"):
                raise XGBoostError("NCCL failure: unhandled system error.")
    return real(booster, matrix, *arguments, **options)


def _boost(real, booster, matrix, iteration, grad, hess):
    is_faulty = _is_on_gpu(booster) and has("gradients lost")
    return real(booster, matrix, iteration, grad=grad * (not is_faulty), hess=hess)


def _predict(real, booster, matrix, **options):
    _check_place(booster, matrix)
    found = real(booster, matrix, **options)
    if _is_on_gpu(booster):
        _count("predictions")
    if _is_on_gpu(booster) and options.get("pred_contribs"):
        record("SHAP")
        found[_past_a_bitset(booster, matrix) & (_release() < (3, 3)) | has("wrong SHAP")] *= 0.9
    return found


def _past_a_bitset(booster, matrix):
    """The rows with a category beyond the words that loading gives some node. The GPU's SHAP sends them neither way."""
    rows, lost = matrix.get_data().toarray(), np.zeros(matrix.num_row(), bool)
    for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]:
        for node, start, size in zip(
            *(tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes")), strict=True
        ):
            words = max(tree["categories"][start : start + size]) // 32 + 1
            lost |= rows[:, tree["split_indices"][node]] >= 32 * words
    return lost


def _inplace_predict(real, booster, data, **options):
    assert isinstance(data, OnDevice) == _is_on_gpu(booster), "XGBoost would copy the rows to the booster's device"
    _open_own_gpu(booster)
    if _is_on_gpu(booster):
        _count("predictions")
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

    class Guarded(type(xgboost.core._LIB)):
        def __getattribute__(self, name):
            if name.startswith("XG") and name not in _UNGUARDED:
                _driver.set_device()
            return super().__getattribute__(name)

    def set_config(real, **settings):
        if "use_cuda_async_pool" in settings:
            record("async", settings.pop("use_cuda_async_pool"))
        real(**settings)

    global _driver
    _driver = fake_cuda.install(set_attribute)
    _counts.clear()
    set_attribute(xgboost.core._LIB, "__class__", Guarded)
    for path in Path(os.environ["FAKE_GPU"]).glob("fault XGBoost *"):
        set_attribute(xgboost, "__version__", path.name.split()[-1])
    set_item(sys.modules, "cupy", None if has("no CuPy") else _cupy())
    set_item(sys.modules, "pynvml", _module("pynvml", **fake_cuda.nvml_members()))
    wrap(xgboost, "set_config", set_config)
    wrap(xgboost.QuantileDMatrix, "__init__", _build)
    wrap(xgboost.ExtMemQuantileDMatrix, "__init__", _build)
    wrap(xgboost.DMatrix, "set_base_margin", _set_base_margin)
    wrap(xgboost.Booster, "__init__", _open)
    wrap(xgboost.Booster, "__getitem__", _slice)
    for method in (_set_param, _save_config, _update, _boost, _predict, _inplace_predict):
        wrap(xgboost.Booster, method.__name__[1:], method)


def in_worker(folder, _rank):
    os.environ.update(Device(folder).environment)
    install()


if __name__ == "__main__":
    # Executors on one machine each get a GPU of their own.
    os.environ["FAKE_MACHINE"] = str(os.getppid())
    install()
    runpy.run_module("pyspark.daemon", run_name="__main__")
