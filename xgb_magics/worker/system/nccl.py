"""What NCCL, the collective between GPUs, must be told before XGBoost starts it."""

from __future__ import annotations

import importlib
import os
import re
from pathlib import Path

import psutil

from ...core.log import log

INTERFACE = "NCCL_SOCKET_IFNAME"


def library() -> str | None:
    """The path of the NCCL that pip has installed, or None. XGBoost 3.0's own search fails from NCCL 2.28 on."""
    try:
        folders = importlib.import_module("nvidia.nccl.lib").__path__
    except ImportError:
        log.debug("pip has installed no NCCL, so XGBoost looks for the system's.", exc_info=True)
        return None
    return next((str(path) for folder in folders for path in sorted(Path(folder).glob("libnccl.so*"))), None)


def choose_interface(address: str) -> str:
    """Points NCCL at the interface that has ``address``, unless the user or the site has chosen. Returns the choice.

    Left to itself, NCCL may take a bridge or a VPN that leads to no other machine.
    """
    if chosen := os.environ.get(INTERFACE) or _configured_interface():
        return chosen
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address.partition("%")[0] == address.partition("%")[0] for each in addresses):
            # Without the equals sign, eth1 would also match eth10.
            os.environ[INTERFACE] = f"={name}"
            break
    return os.environ.get(INTERFACE, "")


def _configured_interface() -> str:
    """The interface in NCCL's configuration files, which our environment variable would override."""
    for path in (os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf"), "/etc/nccl.conf"):
        if os.access(path, os.R_OK):
            text = Path(path).read_text(encoding="utf-8", errors="replace")
            if found := re.search(rf"^{INTERFACE}=(.+)", text, re.MULTILINE):
                return found[1]
    return ""
