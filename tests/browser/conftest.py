import pytest

from support.lab import browser_page, find_chromium, running_lab


@pytest.fixture
def page():
    """Screenshots of each step are left in pytest's temporary folder."""
    if find_chromium() is None:
        pytest.skip("Chromium is not on the PATH")
    with browser_page(width=900) as page:
        yield page


@pytest.fixture(params=["jupyterlab", "notebook"])
def lab(tmp_path, page, request):
    with running_lab(tmp_path, page, request.param) as lab:
        yield lab
