"""The running IPython, found without importing it."""

import sys
from typing import Any


def running_shell() -> Any:
    """The IPython shell, or None. IPython may lack ``get_ipython`` while another thread is still importing it."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
