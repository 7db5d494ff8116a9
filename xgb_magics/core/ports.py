"""Opens a listening port, within the range that a firewall allows."""

from __future__ import annotations

import errno
import socket
from collections.abc import Sequence

PORTS_SETTING = "spark.xgb_magics.ports"


def listen_on(host: str, ports: Sequence[int] = (), for_xgboost: bool = False) -> socket.socket:
    """Listens on the first free one of ``ports``, or on any port if that is empty.

    With ``for_xgboost``, ports in TIME_WAIT are skipped, since XGBoost could not bind them later.
    """
    family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
    for port in ports or [0]:
        server = socket.socket(family, kind)
        try:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, not for_xgboost)
            server.bind((address[0], port, *address[2:]))
            server.listen(1024)
        except OSError as error:
            server.close()
            if error.errno != errno.EADDRINUSE or not ports:
                raise
        else:
            return server
    raise OSError(errno.EADDRINUSE, f"no port from {ports[0]} to {ports[-1]} is free; widen {PORTS_SETTING}")
