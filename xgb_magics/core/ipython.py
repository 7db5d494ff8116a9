"""The running IPython, found without importing it."""

import sys
from typing import Any


def running_shell() -> Any:
    """None where there is none."""
    return ipython.get_ipython() if (ipython := sys.modules.get("IPython")) else None
