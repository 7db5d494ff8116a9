"""Every call into the parts of Spark that PySpark does not make public.

They are known to work on Spark 3.5, 4.0, 4.2 and 4.3, which CI runs. Where such a part is missing, a function that is
marked ``_needed`` raises a ClusterError, and one that can do without it says how. The rest use only what PySpark
itself depends on.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import operator
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from ..core.errors import ClusterError, Unverifiable, shorten
from ..core.log import swallowed
from .facts import EXECUTOR_GPUS, Executor, is_local
from .rapids.conf import ENABLED

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark import RDD, SparkContext
    from pyspark.sql import DataFrame, SparkSession

    from ..schema.columns import DataSource

# Each costs several calls into the JVM. The shuffles beyond them are left to its garbage collection.
MOST_CLEANED_RDDS = 200
# Leaves whose rows are in the plan itself, and RDDs whose rows cannot change.
_SELF_CONTAINED = ("Range", "LocalRelation", "OneRowRelation", "CTERelationRef", "EmptyRelation")
_FROZEN_RDDS = ("ParallelCollectionRDD", "ReliableCheckpointRDD", "LocalCheckpointRDD")
_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"


@contextlib.contextmanager
def _needed(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # What a method raises in Java comes as a subclass of Py4JError.
        if not (isinstance(error, AttributeError | TypeError) or type(error).__name__ == "Py4JError"):
            raise
        raise ClusterError(
            f"{purpose} needs a part of Spark that this one lacks or hides ({shorten(str(error), 150)}). Use Spark "
            "3.5 to 4.3; on Databricks, a cluster in Dedicated access mode."
        ) from error


def _scala_items(collection: Any) -> Iterator[Any]:
    iterator = collection.iterator()
    while iterator.hasNext():
        yield iterator.next()


def classes(spark: SparkSession) -> Any:
    """The root of the JVM's packages."""
    return spark._jvm


def array_text(spark: SparkSession, array: Any) -> str:
    """A Java array as text, in one call. A py4j call for each of many thousand files would take seconds."""
    return str(classes(spark).org.apache.commons.lang3.ArrayUtils.toString(array))


def scala_version(spark: SparkSession) -> str:
    return str(classes(spark).scala.util.Properties.versionNumberString()).rpartition(".")[0]


def find_spark_home() -> str:
    from pyspark.find_spark_home import _find_spark_home

    return str(_find_spark_home())


def start_context(settings: Mapping[str, str], log: IO[bytes]) -> None:
    """Starts a JVM that prints to ``log``, and a SparkContext in it. A kernel would show its output in the cell."""
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    conf = SparkConf(loadDefaults=False).setAll(list(settings.items()))
    SparkContext(conf=conf, gateway=launch_gateway(conf, {"stdout": log, "stderr": log}))


def has_context() -> bool:
    from pyspark import SparkContext

    return SparkContext._active_spark_context is not None


def is_launched() -> bool:
    from pyspark import SparkContext

    return SparkContext._gateway is not None


def is_stopped(context: SparkContext) -> bool:
    return context._jsc is None or bool(context._jsc.sc().isStopped())


def local_properties() -> Callable[[], None]:
    """Copies this thread's Spark properties, and returns a function that sets them on another thread."""
    from py4j.clientserver import ClientServer
    from pyspark import SparkContext

    # Only that kind of gateway gives each Python thread one of its own in the JVM.
    if SparkContext._active_spark_context is None or not isinstance(SparkContext._gateway, ClientServer):
        return lambda: None
    context = SparkContext._active_spark_context._jsc.sc()
    properties = context.getLocalProperties().clone()
    return lambda: context.setLocalProperties(properties)


def next_shuffle_id(context: SparkContext) -> int | None:
    """None if Spark does not tell. Shuffle files then stay until the JVM collects its garbage."""
    with swallowed("Asking for Spark's next shuffle"):
        return int(context._jsc.sc().newShuffleId())
    return None


def remove_shuffles(rdd: RDD[Any], first_id: int) -> None:
    """Deletes the shuffle files of the RDD's lineage from ``first_id`` on, except those behind a cached RDD."""
    with swallowed("Removing the run's shuffle files"):
        cleaner, pending = rdd.context._jsc.sc().cleaner().get(), [rdd._jrdd.rdd()]
        seen: set[int] = set()
        while pending and len(seen) < MOST_CLEANED_RDDS:
            if (number := (ancestor := pending.pop()).id()) in seen or ancestor.getStorageLevel().isValid():
                continue
            seen.add(number)
            for dependency in _scala_items(ancestor.dependencies()):
                pending.append(dependency.rdd())
                if dependency.toString().partition("@")[0].endswith("ShuffleDependency") and (
                    (shuffle := dependency.shuffleId()) >= first_id
                ):
                    cleaner.doCleanupShuffle(shuffle, False)


def end_idle_jvm() -> None:
    """Ends the JVM of a stopped session, if we started it. No setting could change its heap or class path."""
    from pyspark import SparkContext

    gateway: Any = SparkContext._gateway
    if (process := getattr(gateway, "proc", None)) is None:
        return
    gateway.shutdown()
    # The JVM exits when its input ends.
    process.stdin.close()
    with swallowed("Waiting for the idle JVM to exit", subprocess.TimeoutExpired):
        process.wait(10)
    SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None


@_needed("Following Spark's jobs")
def status_tracker(context: SparkContext) -> Any:
    """Java's public status tracker, which knows more than Python's."""
    return context._jsc.statusTracker()


def executors(context: SparkContext) -> list[Executor]:
    """Reads the status store, which exists with the UI off too. Falls back to the status tracker and the settings."""
    on_driver = is_local(str(context.master))
    with swallowed("Reading the executors from Spark's status store"):
        stored = _scala_items(_status_store(context).executorList(True))
        return [_executor(summary) for summary in stored if on_driver or summary.id() != "driver"]
    conf, listed = context.getConf(), [(each.host(), each.port()) for each in _executor_infos(context)]
    # The list has the driver too, and no ids.
    listed = sorted(listed, key=lambda place: place[0] != conf.get("spark.driver.host"))[0 if on_driver else 1 :]
    share = max(context.defaultParallelism // max(len(listed), 1), 1)
    cores = share if on_driver else int(conf.get("spark.executor.cores", str(share)))
    gpus = tuple(map(str, range(int(conf.get(EXECUTOR_GPUS, "0")))))
    return [Executor(f"{host}:{port}", host, cores, gpus) for host, port in listed]


def count_executors(context: SparkContext) -> int:
    """Spark's list includes the driver, which counts only in local mode."""
    return max(len(_executor_infos(context)) - 1, int(is_local(str(context.master))))


def job_labels(context: SparkContext, job: int) -> tuple[str, str]:
    """A job's group and description. Without the status store, both are empty."""
    with swallowed("Reading a job from Spark's status store"):
        data = _status_store(context).job(job)
        group, described = (each.get() if each.isDefined() else "" for each in (data.jobGroup(), data.description()))
        return group, described or data.name().partition(" at ")[0]
    return "", ""


def wait_for_events(context: SparkContext, milliseconds: int) -> None:
    """Lets Spark's listener bus drain. If that fails, the last stage metrics may be a moment old."""
    with swallowed("Waiting for Spark's event bus"):
        context._jsc.sc().listenerBus().waitUntilEmpty(milliseconds)


@_needed("Counting the executors")
def _executor_infos(context: SparkContext) -> Any:
    """From Scala's tracker: on Spark 4.0 and before, Java's has none."""
    return context._jsc.sc().statusTracker().getExecutorInfos()


def _status_store(context: SparkContext) -> Any:
    return context._jsc.sc().statusStore()


def _executor(summary: Any) -> Executor:
    gpu, host = summary.resources().get("gpu"), summary.hostPort().rpartition(":")[0]
    gpus = tuple(gpu.get().addresses()) if gpu.isDefined() else ()
    return Executor(summary.id(), host, summary.totalCores(), gpus, summary.addTime().getTime() / 1000)


@_needed("Looking into a path")
def hadoop_conf(spark: SparkSession) -> Any:
    """Hadoop's configuration with the session's own settings, which may hold its credentials."""
    return spark._jsparkSession.sessionState().newHadoopConf()


@_needed("Telling one session from another")
def session_id(spark: SparkSession) -> int:
    return int(spark._jsparkSession.hashCode())


def _plan(frame: DataFrame, phase: str) -> Any:
    return getattr(frame._jdf.queryExecution(), phase)()


def _plan_with_caches(frame: DataFrame) -> Any:
    # A new frame, because a frame remembers which caches there were when it was first planned.
    return _plan(frame.alias("replanned"), "withCachedData")


@_needed("Reading a query's plan")
def plan_text(frame: DataFrame, phase: str) -> str:
    """Catalyst's plan as a printed tree. ``phase`` is a method of QueryExecution, such as ``analyzed``."""
    return str(_plan(frame, phase).treeString())


@_needed("Reading a query's plan")
def has_python_udf(frame: DataFrame) -> bool:
    patterns = classes(frame.sparkSession).org.apache.spark.sql.catalyst.trees.TreePattern
    return bool(_plan(frame, "analyzed").containsPattern(patterns.PYTHON_UDF()))


def parquet_files(frame: DataFrame, columns: set[str]) -> Sequence[str]:
    """The Parquet files that hold the columns. Raises LookupError unless the frame only chooses columns of such files.

    The result is a Java array, so check its length before reading it.
    """
    plan = _plan_with_caches(frame)
    while (name := plan.nodeName()) == "SubqueryAlias" or (
        name == "Project" and plan.projectList().equals(plan.output())
    ):
        plan = plan.child()
    if name != "LogicalRelation":
        raise LookupError(f"The query has a {name}.")
    relation = plan.relation()
    if relation.fileFormat().getClass().getName() != _PARQUET or columns & set(relation.partitionSchema().fieldNames()):
        raise LookupError("The files are not plain Parquet, or a column is a partition's.")
    return cast(Sequence[str], relation.inputFiles())


@_needed("Reading a query's plan")
def input_files_text(frame: DataFrame) -> str:
    """The addresses of all files that the query reads. Unlike ``inputFiles``, it also lists those behind a cache."""
    indexes = map(_file_index, _scala_items(_plan(frame, "analyzed").collectLeaves()))
    return " ".join(array_text(frame.sparkSession, index.inputFiles()) for index in indexes if index is not None)


def file_sources(frame: DataFrame) -> Iterator[DataSource]:
    """The file-based tables and the paths that the query reads. The caller must be ready for any error."""
    for leaf in _scala_items(_plan(frame, "analyzed").collectLeaves()):
        if (index := _file_index(leaf)) is None:
            continue
        table = leaf.catalogTable()
        version = None if (snapshot := _delta_snapshot(index)) is None else int(snapshot.version())
        if table.isDefined():
            yield "table", table.get().qualifiedName(), version
        else:
            yield from (("path", root.toString(), version) for root in _scala_items(index.rootPaths()))


@_needed("Reading a query's plan")
def input_versions(frame: DataFrame, fingerprint_folder: Callable[[str], object]) -> list[object]:
    """For each input of the query, a value that changes with its rows. Raises Unverifiable for one that has none."""
    spark, whole = frame.sparkSession, _plan_with_caches(frame)
    versions: list[object] = []
    for plan in (whole, *_scala_items(whole.subqueriesAll())):
        if plan.containsPattern(classes(spark).org.apache.spark.sql.catalyst.trees.TreePattern.CURRENT_LIKE()):
            raise Unverifiable("its query depends on the current time")
        for leaf in _scala_items(plan.collectLeaves()):
            kind = leaf.nodeName()
            if kind == "InMemoryRelation":
                versions.append(classes(spark).System.identityHashCode(leaf.cacheBuilder()))
            elif kind == "LogicalRDD" and _is_frozen(leaf.rdd()):
                versions.append(leaf.rdd().id())
            elif (index := _file_index(leaf)) is not None:
                versions.append(_files_version(spark, index, fingerprint_folder))
            elif kind not in _SELF_CONTAINED:
                name = leaf.relation().getClass().getSimpleName() if kind == "LogicalRelation" else kind
                raise Unverifiable(f"it reads a source with neither files nor a version ({name})")
    return versions


def _files_version(spark: SparkSession, index: Any, fingerprint_folder: Callable[[str], object]) -> object:
    if (snapshot := _delta_snapshot(index)) is not None:
        return snapshot.metadata().id(), snapshot.version()
    if index.getClass().getSimpleName() == "CatalogFileIndex":
        index = index.filterPartitions(classes(spark).PythonUtils.toSeq([]))
    # Both what the frame listed when it was made, and what is there now.
    listed = hashlib.sha256(array_text(spark, index.inputFiles()).encode()).hexdigest(), index.sizeInBytes()
    return listed, [fingerprint_folder(root.toString()) for root in _scala_items(index.rootPaths())]


def _is_frozen(rdd: Any) -> bool:
    parents = [dependency.rdd() for dependency in _scala_items(rdd.dependencies())]
    return all(map(_is_frozen, parents)) if parents else rdd.getClass().getSimpleName() in _FROZEN_RDDS


def _file_index(leaf: Any) -> Any:
    """The FileIndex of a plan's leaf that reads files, else None. Delta's relation is an anonymous subclass."""
    if leaf.nodeName() != "LogicalRelation":
        return None
    kind = leaf.relation().getClass()
    is_files = "HadoopFsRelation" in (kind.getSimpleName(), kind.getSuperclass().getSimpleName())
    return leaf.relation().location() if is_files else None


def _delta_snapshot(index: Any) -> Any:
    """The snapshot behind a FileIndex of Delta Lake, else None."""
    name = index.getClass().getSimpleName()
    if name == "PreparedDeltaFileIndex":
        return index.preparedScan().scannedSnapshot()
    return index.getSnapshot() if name == "TahoeLogFileIndex" else None


@_needed("Checking --read-option")
def csv_options(spark: SparkSession) -> list[str]:
    return str(classes(spark).org.apache.spark.sql.catalyst.csv.CSVOptions.getAllOptions().mkString(" ")).split()


def raw_bytes(frame: DataFrame) -> RDD[bytes]:
    """The frame's one binary column as an RDD. The fallback gives the same by way of a pickle of each value."""
    from pyspark import RDD
    from pyspark.serializers import NoOpSerializer

    with swallowed("Taking blocks from the JVM as they are", ClusterError), _needed("That"):
        dataset = getattr(frame._jdf, "as")(classes(frame.sparkSession).org.apache.spark.sql.Encoders.BINARY())
        # The frame's rdd would pickle the blocks, and Arrow would put 10,000 of them in a batch.
        return RDD(dataset.toJavaRDD(), frame.sparkSession.sparkContext, NoOpSerializer())
    # Python's own functions, since the executors may lack this package.
    return frame.rdd.map(operator.itemgetter(0)).map(bytes)


def connect_plan(frame: Any) -> Any:
    """The relation that a Spark Connect client has built for its DataFrame."""
    return frame._plan.plan(frame.sparkSession.client)


def _connect_batches(frame: Any) -> Iterator[pa.RecordBatch]:
    """The rows as they arrive. This is ``toLocalIterator`` without its last step, which makes objects of them."""
    import pyarrow as pa

    client = frame.sparkSession.client
    observations = [frame._plan.observations] if hasattr(frame._plan, "observations") else []
    for part in client.to_table_as_iterator(frame._plan.to_proto(client), *observations):
        if isinstance(part, pa.Table):
            yield from part.to_batches()


def arrow_batches(frame: DataFrame) -> Iterator[pa.RecordBatch]:
    """The rows as they arrive, in any order. This is ``toArrow`` without the list that it gathers them in."""
    import pyarrow as pa
    import pyspark

    if "connect" in type(frame).__module__:
        return (yield from _connect_batches(frame))
    with _needed("Training on the driver"):
        home: Any = pyspark.util if hasattr(pyspark.util, "_create_local_socket") else pyspark.rdd
        *address, server = frame._jdf.collectAsArrowToPython()
        opened = home._create_local_socket(address)
    # From Spark 4.2 on, the socket comes with its file.
    stream, connection = opened if isinstance(opened, tuple) else (opened, opened)
    with connection, stream:
        yield from pa.ipc.open_stream(stream)
        # Then come the batches' order, or the news of a failure.
        stream.read()
    server.getResult()


@_needed("Working beside the RAPIDS plugin")
def without_rapids(frame: DataFrame, only_later_steps: bool = False) -> DataFrame:
    """The frame in a copy of its session in which the plugin is off. With ``only_later_steps``, this may start jobs."""
    session, original = frame.sparkSession._jsparkSession.cloneSession(), frame._jdf
    session.conf().set(ENABLED, "false")
    if only_later_steps:
        return type(frame)(session.createDataFrame(original.rdd(), original.schema()), frame.sparkSession)
    dataset = functools.reduce(getattr, original.getClass().getName().split("."), classes(frame.sparkSession))
    return type(frame)(dataset.ofRows(session, _plan(frame, "analyzed")), frame.sparkSession)


def has_rapids_jar(spark: SparkSession) -> bool:
    from py4j.java_gateway import JavaPackage

    # py4j takes a class that it cannot find for a package.
    return not isinstance(classes(spark).com.nvidia.spark.rapids.ExplainPlan, JavaPackage)


def rapids_version(spark: SparkSession) -> str | None:
    """None if the plugin's jar does not tell."""
    java = classes(spark).java
    with swallowed("Reading the plugin's version"):
        loader = java.lang.Thread.currentThread().getContextClassLoader()
        properties = java.util.Properties()
        with contextlib.closing(loader.getResourceAsStream("rapids4spark-version-info.properties")) as stream:
            properties.load(stream)
        return str(properties.getProperty("version"))
    return None


def rapids_report(frame: DataFrame) -> str:
    """The plugin's own report on the query. It runs no job."""
    # The report is made from a CPU plan, so the query is planned before the plugin is switched on.
    # That happens in a copy of the session, which leaves running queries alone.
    copy = without_rapids(frame)._jdf
    copy.queryExecution().executedPlan()
    copy.sparkSession().conf().set(ENABLED, "true")
    return str(classes(frame.sparkSession).com.nvidia.spark.rapids.ExplainPlan.explainPotentialGpuPlan(copy, "ALL"))


@_needed("Explaining in a session without the plugin's jar")
def add_driver_jar(spark: SparkSession, jar: Path) -> None:
    """Loads a jar on the driver alone, and not as a plugin, so the session's queries run as before."""
    loader = classes(spark).org.apache.spark.util.Utils.getContextOrSparkClassLoader()
    loader.addURL(classes(spark).java.io.File(str(jar)).toURI().toURL())
