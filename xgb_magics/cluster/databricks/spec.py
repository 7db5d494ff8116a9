"""A Databricks cluster's specification, as the JSON that the CLI's ``clusters create`` takes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ...core.errors import ClusterError, ParameterError
from ..facts import TASK_GPUS, gpu_share
from ..rapids import support
from ..rapids.jar import Artifact
from ..setup.plan import SLIVER
from ..setup.request import MOST_EXECUTORS

RUNTIME = "17.3"
VOLUME = "/Volumes/main/default/xgb_magics"
PACKAGE_SCRIPT, RAPIDS_SCRIPT = "install_xgb_magics.sh", "install_rapids.sh"


@dataclass(frozen=True)
class Nodes:
    """A cloud's node types. A worker has one GPU: Databricks gives all to one executor, and the plugin takes one."""

    worker: str
    cores: int
    heap: str
    cpu_driver: str
    on_demand: str


CLOUDS = {
    "aws": Nodes("g5.4xlarge", 16, "24g", "m5d.2xlarge", "ON_DEMAND"),
    "azure": Nodes("Standard_NC16as_T4_v3", 16, "40g", "Standard_D8ds_v5", "ON_DEMAND_AZURE"),
    "gcp": Nodes("g2-standard-16", 16, "24g", "n2-standard-8", "ON_DEMAND_GCP"),
}


@dataclass(frozen=True)
class ClusterOptions:
    """The flags of ``xgb-magics databricks``. ``workers=0`` is a single node."""

    cloud: str
    workers: int = 2
    runtime: str = RUNTIME
    volume: str = VOLUME
    node_type: str | None = None
    cpu_driver: bool = False
    user: str | None = None
    rapids: str = "auto"
    rapids_version: str | None = None
    rapids_jar: str | None = None
    repository: str | None = None
    stage_jar: bool = False
    cudf: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.workers <= MOST_EXECUTORS:
            raise ParameterError(f"--workers must be from 0 to {MOST_EXECUTORS:,}, but is {self.workers}.")
        if self.cpu_driver and not self.workers:
            raise ParameterError("A single node is its own driver, and needs the GPU. Drop --cpu-driver.")
        if not re.fullmatch(r"\d\d\.\d|1[89]|[2-9]\d", self.runtime) or float(self.runtime) < 14.3:
            raise ParameterError(f"--runtime is a version from 14.3 on, such as {RUNTIME}, but is {self.runtime!r}.")
        # Databricks writes environment variables into a shell script.
        if not re.fullmatch(r"/Volumes(/[\w.-]+){3,}/?", self.volume):
            raise ParameterError(f"--volume is a path such as {VOLUME}, with no spaces, but is {self.volume!r}.")
        if self.repository and not re.fullmatch(r"https?://[\w.:/%~-]+", self.repository):
            raise ParameterError(
                "--repository must be a plain http(s) address. For one with a login, use --rapids-jar."
            )
        if self.rapids == "off" and self.demands_plugin:
            raise ParameterError("--rapids off contradicts the flags for the plugin's jar. Drop one or the other.")

    @property
    def stages(self) -> bool:
        """Whether the plugin's jar is uploaded to the volume, so that the nodes do not download it."""
        return self.stage_jar or self.rapids_jar is not None

    @property
    def demands_plugin(self) -> bool:
        return self.rapids == "on" or self.stages or self.rapids_version is not None

    @property
    def scala(self) -> str:
        return "2.13" if float(self.runtime) >= 17 else "2.12"


def choose_artifact(options: ClusterOptions, version: str | None) -> tuple[Artifact | None, list[str]]:
    """The plugin's jar, or a note on why there is none."""
    if options.rapids == "off":
        return None, []
    if options.cloud == "gcp" and not options.demands_plugin:
        return None, ["This cluster has no plugin, which NVIDIA supports on AWS and Azure only. --rapids on adds it."]
    try:
        return Artifact(options.scala, support.choose_for_runtime(options.runtime, version)), []
    except ClusterError as error:
        if options.demands_plugin:
            raise
        return None, [f"This cluster has no plugin. {error}"]


def cluster_spec(options: ClusterOptions, wheel: str, artifact: Artifact | None) -> dict[str, Any]:
    nodes, volume = CLOUDS[options.cloud], options.volume.rstrip("/")
    worker = options.node_type or nodes.worker
    variables = {"XGB_MAGICS_PACKAGE": f"{volume}/{wheel}"} | ({"XGB_MAGICS_CUDF": "true"} if options.cudf else {})
    if not options.workers:
        conf = {"spark.databricks.cluster.profile": "singleNode", "spark.master": "local[*]"}
    elif worker == nodes.worker:
        # Databricks would give the heap most of a node's memory, and training lives outside it.
        conf = {TASK_GPUS: gpu_share(nodes.cores), "spark.executor.memory": nodes.heap}
    else:
        conf = {TASK_GPUS: SLIVER}
    scripts = [PACKAGE_SCRIPT]
    if artifact is not None:
        scripts.append(RAPIDS_SCRIPT)
        conf["spark.plugins"] = support.PLUGIN
        conf |= {key: value for key, (value, _) in support.memory_settings(artifact.version).items()}
        variables["XGB_MAGICS_RAPIDS_VERSION"] = artifact.version
        if options.stages:
            variables["XGB_MAGICS_RAPIDS_JAR"] = f"{volume}/{artifact.file_name}"
        elif options.repository:
            variables["XGB_MAGICS_MAVEN_REPOSITORY"] = options.repository
    spec: dict[str, Any] = {
        "cluster_name": "xgb-magics",
        "spark_version": f"{options.runtime}.x-gpu-ml-scala{options.scala}",
        "node_type_id": worker,
        "driver_node_type_id": nodes.cpu_driver if options.cpu_driver else worker,
        "num_workers": options.workers,
        "autotermination_minutes": 60,
        "data_security_mode": "SINGLE_USER",
        "runtime_engine": "STANDARD",
        "spark_conf": conf,
        "spark_env_vars": variables,
        "init_scripts": [{"volumes": {"destination": f"{volume}/{script}"}} for script in scripts],
        # A barrier stage fails when any one node is taken back.
        f"{options.cloud}_attributes": {"availability": nodes.on_demand},
    }
    if not options.workers:
        spec["custom_tags"] = {"ResourceClass": "SingleNode"}
    if options.user:
        spec["single_user_name"] = options.user
    return spec
