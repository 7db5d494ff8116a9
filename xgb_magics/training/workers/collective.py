"""Brings the workers into XGBoost's collective, after trying each port that it will use."""

from __future__ import annotations

import xgboost

from ...core import protocol
from ...core.errors import ClusterError
from ...core.ports import PORTS_SETTING
from ...core.text.units import duration
from ...worker.links import chooses_worker_port
from .deadlines import setting
from .pool import WorkerPool


def join(pool: WorkerPool) -> list[protocol.Joined]:
    """Starts the tracker and has all workers join it, unless they already have."""
    if not pool.joined:
        # The plan has checked this, but an executor may have moved since.
        if len(set(pool.hosts.values())) > 1:
            pool.restrictions.check_collective_across_hosts()
        check_ports(pool)
        tracker = pool.ask_each([protocol.Track(pool.size)], protocol.Tracking)[0].arguments
        late = ClusterError(
            f"The workers did not reach each other within {duration(pool.deadlines.join)}. Let the executors "
            f"connect to each other, or raise {setting('join')}."
        )
        pool.joined = pool.ask_each([protocol.Join(tracker)] * pool.size, protocol.Joined, late)
    return pool.joined


def check_ports(pool: WorkerPool) -> None:
    """Tries every link between the workers. XGBoost would try a blocked port for minutes, and then not name it."""
    allowed = pool.restrictions.ports
    listening = pool.ask(protocol.Listen([allowed.start, allowed.stop] if allowed else []), protocol.Listening)
    targets = [(rank, own.address, port) for rank, own in enumerate(listening) for port in own.ports]
    replies = pool.ask(protocol.Reach([[address, port] for _, address, port in targets]), protocol.Reached)
    for rank, reply in enumerate(replies):
        if reply.failure:
            peer, address, port = targets[reply.target]
            raise ClusterError(
                f"{pool.name(rank)} cannot reach {pool.hosts[peer]} at {address} port {port} ({reply.failure}). "
                f"Check the link and the firewall between them. {_remedy(allowed)}"
            )


def _remedy(allowed: range) -> str:
    if not chooses_worker_port():
        return (
            f"XGBoost {xgboost.__version__} lets the system choose each worker's port: open all ports between the "
            "executors, upgrade XGBoost, or use --workers 1."
        )
    if allowed:
        return f"The ports {allowed[0]} to {allowed[-1]} must be open."
    return f"If it allows only some ports, name them in {PORTS_SETTING}, such as 40000-40100."
