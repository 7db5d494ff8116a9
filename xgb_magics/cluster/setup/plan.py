"""Plans a new session's Spark settings from the user's request and the host. Each setting carries its reason."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from ...core.errors import ClusterError, ParameterError, plural
from ..facts import (
    EXECUTOR_GPUS,
    TASK_GPUS,
    UNIX_SOCKETS,
    Cluster,
    Executor,
    gpu_share,
    is_local,
    mebibytes,
    platform_of,
    profile_obstacle,
)
from ..host import DISCOVERY_SCRIPT, Host
from .request import Request, check_heap, count_in

CONTAINER_CORES = 4
HEAP_MIB_A_CORE = 2048
# The share of a GPU that leaves the cores as the only limit, however many they are.
SLIVER = "0.001"
IMAGE_SCRIPT = f"/opt/xgb_magics/{DISCOVERY_SCRIPT}"
YOURS = "As you asked."
_SITE = "From this site's Spark defaults."


@dataclass(frozen=True)
class Setting:
    value: str
    reason: str


@dataclass
class SetupPlan:
    """The settings that are planned so far. ``executors`` and ``cores`` are None where the cluster manager decides."""

    request: Request
    host: Host
    settings: dict[str, Setting] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # What the user must have set up on the cluster. They no longer matter once executors have joined.
    prerequisites: list[str] = field(default_factory=list)
    on_gpu: bool = False
    executors: int | None = None
    cores: int | None = None

    @property
    def conf(self) -> dict[str, str]:
        return {key: setting.value for key, setting in self.settings.items()}

    @property
    def given(self) -> dict[str, str]:
        """The site's settings, overridden by the user's."""
        return {**self.host.site, **self.request.as_conf}

    @property
    def master(self) -> str:
        return self.settings["spark.master"].value

    @property
    def platform(self) -> str:
        return platform_of(self.master) or self.master

    @property
    def is_here(self) -> bool:
        return self.platform in ("local", "local-cluster")

    def set(self, key: str, value: object, reason: str) -> str:
        """Plans a value, which only the user's --conf overrides. Returns the value that holds."""
        asked = self.request.conf.get(key)
        self.settings[key] = Setting(str(value), reason) if asked is None else Setting(asked, YOURS)
        return self.settings[key].value

    def default(self, key: str, value: object, reason: str) -> str:
        """Like ``set``, but the user's flags and the site's defaults override it too."""
        if key in self.given:
            value, reason = self.given[key], YOURS if key in self.request.as_conf else _SITE
        return self.set(key, value, reason)

    def add(self, key: str, item: str, reason: str, separator: str = ",") -> None:
        """Appends to a setting that is a list, such as the jars. The user's and the site's items stay."""
        had = self.given.get(key, "")
        self.settings[key] = Setting(
            had if item in had.split(separator) else separator.join(filter(None, [had, item])), reason
        )

    def size_overhead(self, pinned_mib: int = 0) -> None:
        """Sets a container's memory outside the JVM's heap, unless the site's default is enough."""
        has_factor = any("memoryOverheadFactor" in key for key in self.request.conf)
        if self.platform not in ("YARN", "Kubernetes") or has_factor:
            return
        key, heap = "spark.executor.memoryOverhead", mebibytes(self.conf["spark.executor.memory"]) or 0
        # With a GPU, the matrix is in the GPU's memory.
        needed = max(heap // (2 if self.on_gpu else 1), 4096) + pinned_mib
        if (mebibytes(self.host.site.get(key, "")) or 0) >= needed:
            self.set(key, self.host.site[key], _SITE)
        else:
            users = "Training and the pinned pool live" if pinned_mib else "Training lives"
            reason = f"{users} outside the heap. A container past its limit is killed."
            self.set(key, f"{math.ceil(needed / 1024)}g", reason)

    def cluster(self) -> Cluster:
        """The cluster that these settings would give, with one executor. An unknown number of cores counts as one."""
        conf = {**self.host.site, **self.conf}
        gpus = 0 if is_local(self.master) else count_in(conf, EXECUTOR_GPUS) or 0
        executor = Executor("0", "described", self.cores or 1, tuple(map(str, range(gpus))))
        visible = (self.host.gpus.count if is_local(self.master) else max(gpus, 1)) if self.on_gpu else 0
        return Cluster(self.master, self.host.spark, conf, (executor,), visible)


def plan_resources(request: Request, host: Host) -> SetupPlan:
    """Plans everything but the RAPIDS plugin, which ``rapids.settings`` adds."""
    plan = SetupPlan(request, host)
    master = plan.given.get("spark.master")
    if master is None or is_local(master):
        _this_machine(plan, master)
    elif platform_of(master) == "local-cluster":
        _local_cluster(plan, master)
    else:
        _remote(plan, master)
    plan.default("spark.app.name", "xgb_magics", "Its name in Spark's UI.")
    plan.default("spark.ui.showConsoleProgress", "false", "Runs show their own progress.")
    plan.default("spark.sql.execution.arrow.pyspark.enabled", "true", "Faster conversion to and from pandas.")
    reason = "Or a small cached DataFrame keeps 200 partitions, and pays for a Python task in each."
    plan.default("spark.sql.optimizer.canChangeCachedPlanOutputPartitioning", "true", reason)
    for key, value in request.conf.items():
        plan.settings.setdefault(key, Setting(value, YOURS))
    return plan


def _gpus_here(plan: SetupPlan) -> int:
    """Decides whether the session uses this machine's GPUs, and returns how many it uses."""
    device, found = plan.request.device, plan.host.gpus
    if device == "cuda" and not found.uuids:
        raise ClusterError(
            f"--device cuda needs a GPU, but {found.reason}. Use --device cpu, or name a cluster with --master."
        )
    if device == "auto" and not found.uuids:
        plan.notes.append(f"This machine has no usable GPU ({found.reason}), so this is a CPU session.")
    plan.on_gpu = device != "cpu" and bool(found.uuids)
    return found.count if plan.on_gpu else 0


def _this_machine(plan: SetupPlan, master: str | None) -> None:
    gpus, given, host = _gpus_here(plan), plan.given, plan.host
    executors = count_in(plan.request.as_conf if master else given, "spark.executor.instances")
    cores = count_in(given, "spark.executor.cores")
    if master is not None and (executors or 1) > 1:
        raise ParameterError(f"The master {master} has one executor. Leave --master out to get {executors} here.")
    executors = 1 if master else executors or max(gpus, 1)
    if gpus and executors > gpus:
        raise ClusterError(
            f"{plural(executors, 'executor')} requested, but this machine has {plural(gpus, 'GPU')}. "
            f"Use --executors {gpus}, or --device cpu."
        )
    # Training happens in Python processes, outside the JVM, and needs the rest.
    heap, rest = host.memory_mib // 4, "training needs the rest, outside the JVM."
    if executors == 1 and not (gpus > 1 and master is None):
        plan.default("spark.master", f"local[{cores or '*'}]", "One JVM with this machine's cores.")
        threads = re.match(r"local(?:\[\s*(\d+|\*))?", plan.master)[1] or "1"  # type: ignore[index]
        plan.executors, plan.cores = 1, host.cores if threads == "*" else int(threads)
        if (asked := plan.request.executor_memory) is not None:
            plan.set("spark.driver.memory", asked, "As you asked: in local mode the driver is the executor.")
        else:
            plan.default("spark.driver.memory", f"{max(heap, 1024)}m", f"A quarter of the memory: {rest}")
    else:
        cores = cores or max(host.cores // executors, 1)
        size = given.get("spark.executor.memory", f"{max(heap // executors, 1024)}m")
        # One worker for all: each worker would list the same GPUs, and hand every executor the first.
        master = f"local-cluster[1,{executors * cores},{executors * check_heap(size, 'spark.executor.memory')}]"
        plan.set("spark.master", master, f"{plural(executors, 'executor')} here{', one for each GPU' if gpus else ''}.")
        plan.default("spark.executor.memory", size, f"Together a quarter of the memory: {rest}")
        plan.default("spark.driver.memory", f"{min(max(heap // 2, 1024), 8192)}m", "For broadcasts and results.")
        _executors_here(plan, executors, cores)
    _loopback(plan)


def _local_cluster(plan: SetupPlan, master: str) -> None:
    workers, cores, _ = map(int, re.findall(r"\d+", master))
    plan.default("spark.master", master, YOURS)
    gpus = _gpus_here(plan)
    if gpus and workers > 1:
        raise ParameterError(f"The workers of {master} would all take the same GPU. Leave --master out to use all.")
    each = count_in(plan.given, "spark.executor.cores") or max(cores // max(gpus, 1), 1)
    if each > cores:
        raise ParameterError(f"An executor of {each} cores fits no worker of {master}. Ask for at most {cores}.")
    if "spark.executor.memory" in plan.given:
        plan.default("spark.executor.memory", "", YOURS)
    _executors_here(plan, workers * (cores // each), each)
    _loopback(plan)


def _executors_here(plan: SetupPlan, executors: int, cores: int) -> None:
    plan.executors, plan.cores = executors, cores
    plan.default("spark.executor.cores", cores, "The machine's cores, shared out.")
    if plan.on_gpu:
        plan.default("spark.worker.resource.gpu.amount", executors, "The GPUs to share out.")
        plan.default("spark.worker.resource.gpu.discoveryScript", plan.host.discovery_script, "Lists them for Spark.")
    _tasks(plan)


def _loopback(plan: SetupPlan) -> None:
    for key in ("spark.driver.host", "spark.driver.bindAddress"):
        plan.default(key, "127.0.0.1", "Nothing outside this machine needs to reach it.")
    if plan.host.spark.release >= (4, 1):
        plan.default(UNIX_SOCKETS, "true", "Over TCP, Spark and Python can stall for good when both buffers are full.")


def _remote(plan: SetupPlan, master: str) -> None:
    plan.default("spark.master", master, YOURS)
    request, given = plan.request, plan.given
    hinted = request.demands_plugin or bool(plan.host.gpus.uuids) or given.get(EXECUTOR_GPUS, "0") != "0"
    plan.on_gpu = request.device == "cuda" or (request.device == "auto" and hinted)
    if request.device == "auto" and not plan.on_gpu:
        plan.notes.append(
            "This is a CPU session, as nothing here shows that the cluster has GPUs. If it has, add --device cuda."
        )
    plan.executors = count_in(given, "spark.executor.instances")
    plan.cores = count_in(given, "spark.executor.cores")
    if plan.platform == "standalone":
        _standalone(plan)
    else:
        reason = "Spark's default. Change it with --executors."
        plan.executors = int(plan.default("spark.executor.instances", 2, reason))
        plan.cores = int(plan.default("spark.executor.cores", CONTAINER_CORES, "Change it with --executor-cores."))
    heap = HEAP_MIB_A_CORE * (plan.cores or 2) // 1024
    size = plan.default("spark.executor.memory", f"{heap}g", "The ETL's heap. Change it with --executor-memory.")
    check_heap(size, "spark.executor.memory")
    plan.size_overhead()
    plan.default("spark.driver.memory", "4g", "For broadcasts and results.")
    plan.set("spark.dynamicAllocation.enabled", "false", "Stage-level scheduling and barrier stages need it off.")
    if plan.on_gpu:
        _discovery(plan)
    _tasks(plan)


def _standalone(plan: SetupPlan) -> None:
    if plan.cores is not None or plan.executors is not None:
        plan.cores = int(plan.default("spark.executor.cores", CONTAINER_CORES, "Change it with --executor-cores."))
        if plan.executors is not None:
            reason = f"{plural(plan.executors, 'executor')}: a standalone master hands out cores."
            plan.set("spark.cores.max", plan.executors * plan.cores, reason)
    elif plan.on_gpu:
        plan.notes.append(
            "Each worker gives one executor all its cores and one GPU. If workers have several GPUs, add "
            "--executor-cores with a worker's cores divided by its GPUs."
        )


def _discovery(plan: SetupPlan) -> None:
    key, script = "spark.executor.resource.gpu.discoveryScript", plan.host.discovery_script
    if plan.platform == "standalone":
        plan.prerequisites.append(
            "Each worker needs spark.worker.resource.gpu.amount, and spark.worker.resource.gpu.discoveryScript "
            f"pointing at a copy of {script}."
        )
    elif plan.platform == "Kubernetes":
        plan.default(key, IMAGE_SCRIPT, f"Lists a pod's GPUs. Copy {script} there in your image.")
        plan.default("spark.executor.resource.gpu.vendor", "nvidia.com", "The name that pods ask for GPUs under.")
    elif plan.default(key, f"./{DISCOVERY_SCRIPT}", "Lists a container's GPUs.") == f"./{DISCOVERY_SCRIPT}":
        plan.add("spark.files", script, "Ships that script.")


def _tasks(plan: SetupPlan) -> None:
    plan.set("spark.task.cpus", 1, "An ETL task takes one core, so all cores work.")
    cpus = count_in(plan.conf, "spark.task.cpus") or 1
    if plan.cores and cpus > plan.cores:
        raise ParameterError(f"spark.task.cpus is {cpus}, and an executor has {plural(plan.cores, 'core')}. Lower it.")
    if plan.on_gpu:
        plan.set(EXECUTOR_GPUS, 1, "One GPU for each executor, which is all that the plugin takes.")
        if obstacle := profile_obstacle(plan.cluster()):
            plan.set(TASK_GPUS, 1, f"One task at a time, as there is no stage-level scheduling: {obstacle}.")
        elif plan.cores is None:
            plan.set(TASK_GPUS, SLIVER, "ETL tasks share the GPU, and only the cores limit them.")
        else:
            slots = plan.cores // cpus
            plan.set(TASK_GPUS, gpu_share(slots), f"{plural(slots, 'ETL task')} to a GPU. Training takes a whole one.")
    if profile_obstacle(plan.cluster()):
        plan.set("spark.shuffle.reduceLocality.enabled", "false", "Or training tasks may crowd onto one executor.")
