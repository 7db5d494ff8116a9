"""Audits a running Spark's settings. Each finding is a problem, its cost, and the line that fixes it.

A warning is something that the user must fix. All else is a note, and a correct setup has no warning.
"""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from ...core.errors import ClusterError, listing, plural
from ...core.requirements import XGBOOST_BUILDS, XGBOOST_FOR_CUDA_12, executor_packages
from ...core.text.units import size
from ..answers import Answer
from ..facts import (
    DATABRICKS_TAGS,
    EXECUTOR_GPUS,
    PINNED_POOL,
    TASK_GPUS,
    Cluster,
    gpu_share,
    profile_obstacle,
    task_slots,
)
from ..rapids import support
from ..rapids.conf import ENABLED, in_use, runs_queries
from .request import Request

BUSY = "They were too busy to run a task. Try again when the cluster is idle."
LEAST_PYTHON_MEMORY = 2 * 2**30
LEAST_HEAP_PER_CORE = 512 * 2**20
REBASE_MODES = tuple(f"spark.sql.parquet.{kind}RebaseModeInWrite" for kind in ("datetime", "int96"))


@dataclass(frozen=True)
class Survey:
    """The facts that the audit judges.

    ``runtime`` is the version of Databricks, and ``plugin`` that of the RAPIDS plugin. ``unmet`` are the requested
    settings that a running Spark cannot take.
    """

    cluster: Cluster
    answers: tuple[Answer, ...]
    python: str
    xgboost: str
    scala: str
    runtime: str | None = None
    plugin: str | None = None
    request: Request = field(default_factory=Request)
    unmet: Mapping[str, str] = field(default_factory=dict)
    spark_mismatch: str = ""

    @property
    def plugin_runs(self) -> bool:
        return runs_queries(self.cluster.conf)

    @property
    def pinned_bytes(self) -> int:
        return self.cluster.bytes_of(PINNED_POOL) if self.plugin_runs else 0

    @property
    def wants_gpus(self) -> bool:
        return self.request.device != "cpu"

    def lines(self, settings: Mapping[str, object]) -> str:
        """The settings as text to paste: into Databricks' Spark config box, or after %xgb_spark or spark-submit."""
        if self.runtime:
            return "\n".join(f"{key} {value}" for key, value in settings.items())
        return " ".join(f"--conf {shlex.quote(f'{key}={value}')}" for key, value in settings.items())


@dataclass(frozen=True)
class Finding:
    problem: str
    cost: str
    remedy: str
    paste: str = ""
    warning: bool = True


def audit(survey: Survey) -> list[Finding]:
    """All findings, with the warnings first."""
    findings = [
        *_unmet_request(survey),
        *_spark_mismatch(survey),
        *_libraries(survey),
        *_devices(survey),
        *_task_slots(survey),
        *_scaling(survey),
        *_python_memory(survey),
        *_node_memory(survey),
        *_heap(survey),
        *_plugin(survey),
        *_no_plugin(survey),
        *_missing_executors(survey),
    ]
    return sorted(findings, key=lambda finding: not finding.warning)


def _restart(survey: Survey, problem: str, cost: str, settings: Mapping[str, object], warning: bool = True) -> Finding:
    """A finding whose remedy is to start Spark again with ``settings``."""
    remedy = "Put this in the cluster's Spark config, and restart it:" if survey.runtime else "Start Spark again with:"
    return Finding(problem, cost, remedy, survey.lines(settings), warning)


def _pip(survey: Survey, requirement: str) -> str:
    return f'{"%pip" if survey.runtime else "pip"} install "{requirement}"'


def _unmet_request(survey: Survey) -> Iterator[Finding]:
    unmet = dict(survey.unmet)
    cost = "What you asked for is not in effect." + ("" if survey.runtime else " spark.stop() ends this session.")
    if survey.runtime and (count := unmet.pop("spark.executor.instances", None)):
        yield Finding(
            "Databricks decides the number of executors.", cost, "In the cluster's JSON:", f'"num_workers": {count}'
        )
    if unmet:
        yield _restart(survey, f"Spark reads {listing(list(unmet))} only when it starts.", cost, unmet)


def _spark_mismatch(survey: Survey) -> Iterator[Finding]:
    if survey.spark_mismatch:
        problem, _, remedy = survey.spark_mismatch.partition(": ")
        yield Finding(f"{problem}.", "Calls into Spark may fail.", remedy.capitalize())


def _missing_executors(survey: Survey) -> Iterator[Finding]:
    if shortfall := survey.cluster.shortfall:
        cost = "A run waits for the others." if survey.cluster.boots_nodes else "Fewer workers train."
        yield Finding(f"{shortfall}.", cost, "If they do not come, the cluster manager says why.", warning=False)


def _libraries(survey: Survey) -> Iterator[Finding]:
    cost = "No run can start."
    if Version(survey.xgboost).major < 3:
        problem = f"XGBoost is {survey.xgboost}, and xgb_magics needs 3.0."
        yield Finding(problem, cost, "Upgrade it on all nodes:", _pip(survey, "xgboost>=3.0,<3.1"))
    cost = "Runs train on the driver, and Spark DataFrames may not be scored."
    for problem in sorted({answer.problem for answer in survey.answers if answer.problem}):
        if "PYTHON_VERSION_MISMATCH" in problem or "Cannot run program" in problem:
            settings = {"spark.pyspark.python": "python" + ".".join(survey.python.split(".")[:2])}
            yield _restart(survey, f"The executors do not run Python {survey.python}: {problem}", cost, settings)
        elif "cannot import" in problem:
            packages = " ".join([_pip(survey, f"xgboost=={survey.xgboost}"), *executor_packages()])
            yield Finding(problem.partition(" Install ")[0], cost, "On every node:", packages)
        else:
            yield Finding(
                "The executors could not be checked.", "A run checks them again.", problem, warning=problem != BUSY
            )
    if others := sorted({answer.xgboost for answer in survey.answers if answer.xgboost} - {survey.xgboost}):
        problem = f"The driver has XGBoost {survey.xgboost}, and executors have {', '.join(others)}."
        yield Finding(problem, cost, "On every node:", _pip(survey, f"xgboost=={survey.xgboost}"))


def _devices(survey: Survey) -> Iterator[Finding]:
    cluster, answers = survey.cluster, [answer for answer in survey.answers if not answer.problem]
    lacking = next((answer for answer in answers if not answer.gpus), None)
    if not survey.wants_gpus or not answers:
        return
    if lacking:
        reason = lacking.no_gpu_reason or ""
        expected = survey.request.device == "cuda" or cluster.schedules_gpus or any(a.gpus for a in answers)
        problem, cost = f"The executor on {lacking.host} has no usable GPU: {reason}.", "Training runs on CPUs."
        if XGBOOST_FOR_CUDA_12 in reason:
            pip = "%pip" if survey.runtime else "pip"
            paste = f"{pip} uninstall -y {' '.join(XGBOOST_BUILDS)}\n{_pip(survey, XGBOOST_FOR_CUDA_12)}"
            yield Finding(problem, cost, "On every node, and where the notebook runs:", paste)
        elif expected:
            yield Finding(problem, cost, "See what the driver says on that node:", "nvidia-smi")
        return
    if not cluster.schedules_gpus and max(Counter(e.host for e in cluster.executors).values(), default=0) > 1:
        settings = {EXECUTOR_GPUS: 1, TASK_GPUS: gpu_share(min(e.cores for e in cluster.executors))}
        problem = "Executors share a host, and Spark does not assign them its GPUs."
        yield _restart(survey, problem, "Training runs on CPUs.", settings)
    exclusive = next((answer for answer in answers if answer.exclusive), None)
    if exclusive and survey.plugin_runs:
        problem = f"The GPU on {exclusive.host} is in EXCLUSIVE_PROCESS mode, and the plugin's JVM holds it."
        yield Finding(problem, "XGBoost cannot open it.", "On every node:", "sudo nvidia-smi -c DEFAULT")


def _task_slots(survey: Survey) -> Iterator[Finding]:
    cluster = survey.cluster
    if not cluster.executors:
        return
    executor = min(cluster.executors, key=lambda each: each.cores)
    cores, slots, gpus = executor.cores, task_slots(cluster, executor), len(executor.gpus)
    share, obstacle = float(cluster.conf.get(TASK_GPUS, 0)), profile_obstacle(cluster)
    if cluster.is_local:
        if share and survey.runtime:
            cost = "The ETL runs one task at a time on each GPU."
            paste = survey.lines({TASK_GPUS: cluster.conf[TASK_GPUS]})
            yield Finding(f"{TASK_GPUS} is set on a single node.", cost, "Remove it from the Spark config:", paste)
    elif obstacle is None:
        if slots < cores:
            settings = {} if cluster.conf.get("spark.task.cpus", "1") == "1" else {"spark.task.cpus": "1"}
            if share and gpus:
                settings[TASK_GPUS] = gpu_share(math.ceil(cores / gpus))
            problem = f"An executor runs {plural(slots, 'ETL task')} at a time on its {cores} cores."
            yield _restart(survey, problem, f"The ETL takes up to {cores / max(slots, 1):.2g} times as long.", settings)
    elif slots > max(gpus, 1) and cluster.conf.get("spark.shuffle.reduceLocality.enabled", "true").lower() == "true":
        problem = f"Workers may share an executor, with no stage-level scheduling: {obstacle}."
        cost = "The run then fails for want of a GPU." if gpus else "Other executors then idle."
        yield _restart(survey, problem, cost, {"spark.shuffle.reduceLocality.enabled": "false"}, warning=bool(gpus))


def _scaling(survey: Survey) -> Iterator[Finding]:
    conf = survey.cluster.conf
    if survey.cluster.allocates_dynamically:
        cost = "Training has no resources of its own, and uses the executors that happen to be there."
        yield _restart(survey, "Dynamic allocation is on.", cost, {"spark.dynamicAllocation.enabled": "false"}, False)
    if survey.cluster.autoscales:
        most = conf.get(f"{DATABRICKS_TAGS}.clusterMaxWorkers", len(survey.cluster.executors))
        cost = "Databricks may remove a node that is training, and the run must then load again."
        yield Finding(
            "Autoscaling is on.", cost, 'In the cluster\'s JSON, replace "autoscale" with:', f'"num_workers": {most}'
        )


def _python_memory(survey: Survey) -> Iterator[Finding]:
    room, pinned = survey.cluster.python_memory, survey.pinned_bytes
    if room is not None and room - pinned < LEAST_PYTHON_MEMORY:
        needed = max(survey.cluster.bytes_of("spark.executor.memory", "1g"), 2 * LEAST_PYTHON_MEMORY) + pinned
        yield _restart(
            survey,
            f"An executor has {size(max(room - pinned, 0))} for training, which lives outside the JVM's heap.",
            "Its container is killed when the matrix outgrows that.",
            {"spark.executor.memoryOverhead": f"{math.ceil(needed / 2**30)}g"},
        )


def _node_memory(survey: Survey) -> Iterator[Finding]:
    """Databricks has no memory overhead to set. It gives the JVM most of a node, and Python gets the rest."""
    cluster, node = survey.cluster, min(filter(None, (answer.memory for answer in survey.answers)), default=0)
    key = "spark.driver.memory" if cluster.is_local else "spark.executor.memory"
    if not (survey.runtime and node and (heap := cluster.bytes_of(key))):
        return
    off_heap = survey.pinned_bytes
    if cluster.conf.get("spark.memory.offHeap.enabled", "").lower() == "true":
        off_heap += cluster.bytes_of("spark.memory.offHeap.size")
    if (room := node - heap - off_heap) < node / 3:
        yield _restart(
            survey,
            f"The JVM may take all but {size(max(room, 0))} of a node's {size(node)}, and training lives outside it.",
            "A matrix larger than that goes to external memory, which is slower.",
            {key: f"{max((node // 2 - off_heap) // 2**30, 1)}g"},
            warning=room < LEAST_PYTHON_MEMORY,
        )


def _heap(survey: Survey) -> Iterator[Finding]:
    cluster = survey.cluster
    heap = cluster.bytes_of("spark.executor.memory", "1g")
    cores = max((executor.cores for executor in cluster.executors), default=0)
    if heap and not cluster.is_local and heap < cores * LEAST_HEAP_PER_CORE:
        problem = f"An executor has {size(heap)} of heap for {plural(cores, 'core')}."
        settings = {"spark.executor.memory": f"{2 * cores}g"}
        yield _restart(survey, problem, "A large ETL will spill, or run out of memory.", settings, warning=False)


def _plugin(survey: Survey) -> Iterator[Finding]:
    conf = survey.cluster.conf
    if not survey.plugin_runs:
        return
    needed = {key: value for key, (value, _) in support.memory_settings(support.RELEASES[0].version).items()}
    pool, floor = "spark.rapids.memory.gpu.pool", "spark.rapids.memory.gpu.minAllocFraction"
    if conf.get(pool, "").upper() != "NONE" and survey.wants_gpus:
        problem = "The RAPIDS plugin keeps a pool of the GPU's memory."
        yield _restart(survey, problem, "XGBoost runs out of GPU memory.", {key: needed[key] for key in (pool, floor)})
    elif floor not in conf:
        cost = "An executor that starts beside a running worker may exit."
        yield _restart(
            survey, "The plugin insists on a quarter of the GPU's memory.", cost, {floor: needed[floor]}, False
        )
    if survey.plugin == support.DEADLOCKS:
        yield Finding(
            f"The RAPIDS plugin is {survey.plugin}.",
            "It can deadlock.",
            "Use this jar:",
            f"com.nvidia:rapids-4-spark_{survey.scala}:{support.RELEASES[0].version}",
        )
    if conf.get(ENABLED, "true").lower() == "false" and survey.request.rapids != "off":
        paste = f'spark.conf.set("{ENABLED}", "true")'
        yield Finding("The RAPIDS plugin is switched off.", "The ETL runs on CPUs.", "Switch it on:", paste, False)
    if conf.get(f"{DATABRICKS_TAGS}.runtimeEngine", "").upper() == "PHOTON":
        cost = "The plugin does not work beside it."
        yield Finding("Photon is on.", cost, "In the cluster's JSON:", '"runtime_engine": "STANDARD"')
    if legacy := [key for key in REBASE_MODES if conf.get(key, "").upper() == "LEGACY"]:
        paste = "\n".join(f'spark.conf.set("{key}", "CORRECTED")' for key in legacy)
        remedy = "Unless Spark 2 must read dates before 1900 from your files:"
        yield Finding(
            "Parquet is written in the old calendar.", "Writing dates falls back to the CPU.", remedy, paste, False
        )


def _no_plugin(survey: Survey) -> Iterator[Finding]:
    request = survey.request
    has_gpus = survey.wants_gpus and any(answer.gpus for answer in survey.answers)
    if in_use(survey.cluster.conf) or request.rapids == "off" or not (has_gpus or request.demands_plugin):
        return
    problem, cost = "The RAPIDS plugin is not loaded.", "The ETL runs on CPUs. Training does not need it."
    try:
        if survey.runtime:
            support.choose_for_runtime(survey.runtime)
            remedy, paste = "On your own machine, write its init script and a cluster:", "xgb-magics databricks --help"
        else:
            assert survey.cluster.version is not None
            support.choose(survey.cluster.version)
            remedy, paste = "After spark.stop(), run your line again with:", "--rapids on"
    except ClusterError as error:
        remedy, paste = str(error), ""
    yield Finding(problem, cost, remedy, paste, request.demands_plugin)
