import os
import sys
from pathlib import Path

import pytest

from xgb_magics.core.notes import shown_notes

from support.repository import serving
from support.tables import make_table

try:
    from hypothesis import settings
except ImportError:  # The GPU tests need only pytest.
    pass
else:
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
    settings.load_profile("seeded")


def pytest_configure(config):
    """Only ``-m gpu`` uses a machine's GPUs. The other tests expect a CPU's very digits, and share the machine."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Side by side, tests that share a cluster or a module's fixtures stay in one process."""
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        item.add_marker(pytest.mark.xdist_group("spark" if item.path.parent.name == "spark" else item.path.stem))


@pytest.fixture(autouse=True)
def _as_in_a_new_session():
    shown_notes.clear()


@pytest.fixture
def table():
    return make_table()


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("XGB_MAGICS_TEST_DATA")
    if not folder:
        pytest.skip("XGB_MAGICS_TEST_DATA does not name the folder of real data, which is not ours to ship")
    return Path(folder).resolve()


@pytest.fixture
def fake_gpu(tmp_path, monkeypatch):
    """Two made-up GPUs, in this process and in each new Python."""
    from xgb_magics.devices import cuda_driver, gpus

    from support import fake_gpu, processes

    # Or the fork server would inherit the fake, and pass it on to the workers of later tests.
    processes.start_fork_server()
    device = fake_gpu.Device(tmp_path / "gpu")
    for name, value in device.environment.items():
        monkeypatch.setenv(name, value)
    fake_gpu.install(monkeypatch.setattr, monkeypatch.setitem)
    monkeypatch.setitem(sys.modules, "cudf", fake_gpu.cudf_module())
    for cached in (caches := (cuda_driver.library, gpus.usable_gpus, gpus.claim_gpu)):
        cached.cache_clear()
    yield device
    for cached in caches:
        cached.cache_clear()


@pytest.fixture
def repository(tmp_path):
    with serving(tmp_path / "repository") as repository:
        yield repository


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)
    return tmp_path / "cache" / "xgb_magics"
