"""What a Spark Connect session tells of its cluster, and how its jobs are started and ended."""

from __future__ import annotations

import json
import socket
from dataclasses import replace
from typing import Any

from ..core.channel import HOST_SETTING, Endpoint
from ..worker.probe import probe_slot
from .answers import with_answers
from .facts import Cluster, Executor, version_of
from .jobs import Jobs
from .shipping import ship

MOST_SLOTS = 100_000


class TaggedJobs(Jobs):
    def __init__(self, spark: Any) -> None:
        super().__init__()
        self._spark = spark
        self._is_checking = False

    def _label(self, group: str, purpose: str) -> None:
        self._spark.addTag(group)
        self._is_checking = purpose == "check"

    def _cancel(self, group: str) -> None:
        self._spark.interruptTag(group)

    def are_starved(self) -> bool:
        """No tasks show. But the check of the executors takes no time of its own."""
        return self._is_checking


def client_address(spark: Any) -> str:
    """The one that leads to the server, which is the likeliest to be reached from beside it."""
    if override := spark.conf.get(HOST_SETTING, None):
        return str(override).strip("[]")
    try:
        # IPv4 first, as a name may have an IPv6 address that nothing listens on.
        family, kind, _, _, server = min(socket.getaddrinfo(spark.client.host.strip("[]"), 1, type=socket.SOCK_DGRAM))
        with socket.socket(family, kind) as route:
            # Nothing is sent: this only looks the route up.
            route.connect(server)
            return str(route.getsockname()[0])
    except OSError:
        return "127.0.0.1"


def read_cluster(spark: Any) -> Cluster:
    """Without its executors."""
    conf = {row[0]: row[1] for row in spark.sql("SET").collect()}
    return Cluster(conf.get("spark.master", ""), version_of(spark.version), conf, (), is_connect=True)


def ask_executors(spark: Any, endpoint: Endpoint | None) -> list[dict[str, Any]]:
    """Spark cuts a range into a task for each core, so an idle cluster shows all its executors."""
    rows = spark.range(MOST_SLOTS).mapInArrow(ship(probe_slot, endpoint), "answer string").collect()
    return [json.loads(row.answer) for row in rows]


def probe_executors(spark: Any, cluster: Cluster, endpoint: Endpoint | None) -> Cluster:
    answers = ask_executors(spark, endpoint)
    return with_executors(with_answers(cluster, answers), answers)


def with_executors(cluster: Cluster, answers: list[dict[str, Any]]) -> Cluster:
    executors = []
    for name in sorted({answer["executor"] for answer in answers}):
        own = [answer for answer in answers if answer["executor"] == name]
        gpus = sorted({address for answer in own for address in answer["task"]["gpu_addresses"]})
        executors.append(Executor(name, own[0]["host"], int(own[0]["cores"] or len(own)), tuple(gpus)))
    return replace(cluster, executors=tuple(executors), reaches_us=all(answer["reaches_us"] for answer in answers))
