"""Reserves a worker's ports for XGBoost, and checks that it can reach its peers' ports."""

from __future__ import annotations

import socket
from collections.abc import Sequence

from xgboost import collective

from ..core.errors import ClusterError
from ..core.ports import listen_on
from ..core.protocol import Listen, Listening, Reach, Reached
from .threads import in_threads

CONNECT_SECONDS = 8.0
_AT_ONCE = 64


def chooses_worker_port() -> bool:
    """Whether XGBoost can be given a worker's port. Older releases leave the choice to the system."""
    return hasattr(getattr(collective, "Config", None), "worker_port")


class Ports:
    """Holds this worker's port, and on the first worker the tracker's too, until XGBoost takes them."""

    def __init__(self) -> None:
        self._servers: list[socket.socket] = []
        self.own = self.tracker = 0

    def listen(self, command: Listen, address: str, leads: bool) -> Listening:
        self.close()
        allowed = range(*command.ports) if command.ports else ()
        try:
            for ports in [allowed if chooses_worker_port() else (), allowed][: 1 + leads]:
                self._servers.append(listen_on(address, ports, for_xgboost=True))
        except OSError as error:
            raise ClusterError(f"It cannot listen on {address}: {error.strerror}.") from error
        numbers = [server.getsockname()[1] for server in self._servers]
        self.own, self.tracker = numbers[0], numbers[-1]
        return Listening(address, numbers)

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()


def reach(command: Reach) -> Reached:
    """Connects to each target, and reports the first that does not answer."""

    def failure(target: Sequence[str | int]) -> str:
        try:
            socket.create_connection((str(target[0]), int(target[1])), CONNECT_SECONDS).close()
        except OSError as error:
            return error.strerror or str(error)
        return ""

    failures = in_threads(failure, command.targets, min(len(command.targets) + 1, _AT_ONCE))
    return next((Reached(place, why) for place, why in enumerate(failures) if why), Reached())
