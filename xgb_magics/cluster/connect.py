"""What a Spark Connect session tells of its cluster, and how its jobs are started and ended."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ..core.channel import HOST_SETTING, Endpoint
from ..core.databricks import databricks_runtime
from ..core.log import swallowed
from ..core.settings import read_setting
from ..worker.probe import probe_slot
from .answers import with_answers
from .facts import DATABRICKS_TAGS, Cluster, Executor, version_of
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
    if override := read_setting(spark, HOST_SETTING):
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


def sandbox(spark: Any) -> str:
    """Why the executors are not for training, if they are those of Databricks' serverless or Standard compute."""
    mode = read_setting(spark, f"{DATABRICKS_TAGS}.clusterUnityCatalogMode")
    if mode == "USER_ISOLATION":
        return "Standard compute runs the executors' Python in a sandbox."
    is_databricks = databricks_runtime() or re.search(r"databricks\.(com|net)$", str(getattr(spark.client, "host", "")))
    return "Serverless compute runs the executors' Python in a sandbox." if is_databricks and mode is None else ""


def check_barrier(spark: Any) -> None:
    """Raises Spark's error if it refuses a barrier stage."""
    spark.range(0, 1, 1, 1).mapInArrow(ship(probe_slot, None), "answer string", barrier=True).collect()


def arrow_batches(frame: Any) -> Iterator[pa.RecordBatch]:
    """The rows as they arrive. This is ``toLocalIterator`` without its last step, which makes objects of them."""
    client = frame.sparkSession.client
    observations = [frame._plan.observations] if hasattr(frame._plan, "observations") else []
    for part in client.to_table_as_iterator(frame._plan.to_proto(client), *observations):
        if isinstance(part, pa.Table):
            yield from part.to_batches()


def read_cluster(spark: Any) -> Cluster:
    """Without its executors."""
    conf: dict[str, str] = {}
    with swallowed("Listing the session's settings"):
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
