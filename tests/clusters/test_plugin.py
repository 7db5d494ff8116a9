"""The real RAPIDS plugin, with no GPU. Its jar stays in the user's cache."""

import pytest

from xgb_magics import ClusterError
from xgb_magics.cluster.host import installed_spark, spark_home
from xgb_magics.cluster.rapids import jar, support

from support.guides import ACQUIRED, PERFORMED
from support.kernels import running_kernel
from support.nodes import Node

pytestmark = [pytest.mark.rapids, pytest.mark.timeout(900)]
ETL = """
from pyspark.sql import Window, functions as F
rows = spark.range(4000).selectExpr("id % 50 loan", "id month", "sin(id) a", "sin(id) > 0 late")
rows.write.mode("overwrite").parquet("loans")
loans = spark.read.parquet("loans").withColumn("most", F.max("a").over(Window.partitionBy("loan").orderBy("month")))
slow = loans.withColumn("twice", F.udf(lambda value: 2 * value, "double", useArrow=False)("a"))
"""


@pytest.fixture(scope="module")
def real_jar():
    spark, scala = installed_spark()
    try:
        return jar.fetch(jar.Artifact(scala, support.choose(spark)), None, spark_home(), print)
    except ClusterError as error:
        pytest.skip(str(error))


def test_the_table_is_what_the_jar_holds(real_jar):
    version, builds = jar.read_jar(real_jar)
    release = next(release for release in support.RELEASES if release.version == version)
    listed = {f"spark{spark.major}{spark.minor}{spark.micro}" for spark in release.sparks}
    if "_2.12" in real_jar.name:
        listed = {build for build in listed if build < "spark4"}
    assert {build for build in builds if "db" not in build and build >= "spark35"} == listed


def test_explain_and_train_through_the_plugin(real_jar, tmp_path):
    with running_kernel(tmp_path) as kernel:
        cell = kernel.run("%xgb_spark --rapids on --device cpu")
        assert "The RAPIDS plugin 26.08.1 only explains." in cell.text
        assert ("Warning" not in cell.text, cell.stderr) == (True, "")
        kernel.run(f"{ETL}\n%xgb_explain loans -o good\n%xgb_train slow --label late --valid 0.2 -o run")
        assert kernel.value("(bool(good.operators.on_gpu.all()), 'WindowExec' in list(good.operators.operator))") == (
            True,
            True,
        )
        assert kernel.value("run.metrics['valid']['auc']") > 0.99
        assert "no GPU version of BatchEvalPythonExec" in kernel.run("%xgb_explain slow").text

        kernel.run("from xgb_magics import mortgage\npath = mortgage.generate(spark, 'new', 1000)")
        shown = kernel.run("months = mortgage.read_features(spark, path)\n%xgb_explain months -o found").text
        assert kernel.value("(len(found.operators) > 5, len(found.causes))") == (True, 0), shown

        # What the dashboard does where the plugin runs the ETL, which takes a GPU.
        kernel.run("from xgb_magics.training.sources import classic\nclassic.runs_queries = bool")
        kernel.run("%xgb_train slow --label late -o run")
        assert kernel.value("run._state.fallbacks[0].operators") == {"BatchEvalPythonExec": 1}


OUR_QUERIES = """
import xgb_magics
from xgb_magics.cluster import jvm
from xgb_magics.cluster.jvm import rapids_report
from xgb_magics.cluster.rapids.report import read_report
from xgb_magics.training.sources import classic, hand_off

Frame, packed, shuffled = type(loans), [], []
map_in_arrow, raw_bytes = Frame.mapInArrow, jvm.raw_bytes
Frame.mapInArrow = lambda frame, *arguments: packed.append(map_in_arrow(frame, *arguments)) or packed[-1]
jvm.raw_bytes = lambda frame: shuffled.append(frame) or raw_bytes(frame)

def off_gpu(frame):
    return [each.name for each in read_report(rapids_report(frame)) if not each.on_gpu or each.bridged]

def is_kept_from_plugin(frame):
    return frame._jdf.sparkSession().conf().get("spark.rapids.sql.enabled", "true") == "false"

def trees(data, **options):
    run = xgb_magics.train(data, "late", {"num_boost_round": 3}, workers=2, progress=False, **options)
    return run.model, run.model.booster.get_dump()

rich = loans.selectExpr(
    "*", "CAST(loan % 5 AS string) word", "date_add(DATE '2020-01-01', CAST(month AS int)) day", "array(a, most) pair",
    "timestamp_seconds(month) time", "IF(loan = 3, NULL, a) gappy",
)
held_out = {"valid": "month > 3000", "test": 0.1, "split_by": "loan"}
"""


def test_our_own_queries_stay_on_the_gpu(real_jar, tmp_path):
    with running_kernel(tmp_path) as kernel:
        kernel.run(f"%xgb_spark --rapids on --device cpu\n{ETL}{OUR_QUERIES}model, first = trees(rich, **held_out)")
        assert kernel.value("off_gpu(packed[-1])") == []
        assert "*Exec <MapInArrowExec>" in kernel.value("rapids_report(packed[-1])")
        assert kernel.value("(shuffled, is_kept_from_plugin(packed[-1]))") == ([], False)
        kernel.run("classic.why_shuffle = lambda *_: 'a test asks for it'")
        assert kernel.value("(trees(rich, **held_out)[1] == first, off_gpu(packed[-1]))") == (True, [])
        assert kernel.value("list(map(is_kept_from_plugin, [shuffled[-1], packed[-1]]))") == [True, False]
        assert kernel.value("off_gpu(model.transform(rich, shap=True))") == []
        assert "xgb_predict_pandas" in kernel.value("rapids_report(model.transform(rich))")
        kernel.run("auc = xgb_magics.evaluate(model, rich, by='word').metrics['auc']")
        assert kernel.value("off_gpu(packed[-1])") == []
        assert kernel.value("rapids_report(packed[-1])").count("*Exec <MapInArrowExec>") == 2
        assert kernel.value("auc") > 0.99

        # With no array among the columns, the plugin turns them into rows on the GPU.
        kernel.run("_, plain = trees(loans)")
        assert "numbers#" not in kernel.value("rapids_report(packed[-1])")

        kernel.run("_, direct = trees('loans')")
        assert "Range (0," in kernel.value("packed[-1]._jdf.queryExecution().toString()")
        assert kernel.value("is_kept_from_plugin(shuffled[-1])")

        kernel.run("classic.why_shuffle = hand_off.why_shuffle")
        assert kernel.value("trees('loans')[1] == direct")
        kernel.run("spark.conf.set('spark.rapids.sql.enabled', 'false')")
        again = "trees(rich, **held_out)[1], trees(loans)[1], trees('loans')[1]"
        assert kernel.value(f"({again}) == (first, plain, direct)")


@pytest.mark.full
def test_the_check_runs_a_query_under_the_plugin(real_jar, tmp_path):
    with running_kernel(tmp_path) as kernel:
        kernel.run(
            "%xgb_spark --rapids on --device cpu\nfrom xgb_magics.checking import run\nrun.CASES = run.CASES[-1:]"
        )
        assert "passed   RAPIDS plugin  A window and a join would run on the GPU" in kernel.run("%xgb_check").text
        shown = kernel.run("spark.conf.set('spark.rapids.sql.exec.WindowExec', 'false')\n%xgb_check").text
        assert "FAILED   RAPIDS plugin  WindowExec left the GPU." in shown
        assert 'spark.conf.set("spark.rapids.sql.exec.WindowExec", "true")' in shown


@pytest.mark.full
def test_explain_in_a_session_without_the_plugin(real_jar, tmp_path):
    with running_kernel(tmp_path) as kernel:
        assert "would run on the GPU" in kernel.run(f"%xgb_spark --rapids off\n{ETL}\n%xgb_explain slow").text
        assert kernel.value("slow.count()") == 4000


def test_the_init_script_fetches_it_by_its_coordinates(real_jar, tmp_path):
    node = Node(tmp_path)
    (node.jars / "org.apache.ivy__ivy.jar").symlink_to(next(spark_home().glob("jars/ivy-*.jar")))
    node.install_rapids(DATABRICKS_RUNTIME_VERSION="17.3" if "_2.13" in real_jar.name else "14.3")
    assert (node.jars / real_jar.name).stat().st_size == real_jar.stat().st_size
    (node.jars / real_jar.name).unlink()


@pytest.mark.full
def test_the_mortgage_etl_runs_wholly_on_the_gpu(real_jar, tmp_path):
    (tmp_path / "Acquisition.txt").write_text(ACQUIRED)
    (tmp_path / "Performance.txt").write_text(PERFORMED)
    with running_kernel(tmp_path) as kernel:
        kernel.run("%xgb_spark --rapids off\nfrom xgb_magics import mortgage\nmortgage.generate(spark, 'new', 1000)")
        for path in ("new", "*.txt"):
            kernel.run(f"loans = mortgage.for_training(mortgage.features(mortgage.read(spark, {path!r})))")
            shown = kernel.run("%xgb_explain loans -o found").text
            assert kernel.value("(len(found.operators) > 5, len(found.causes))") == (True, 0), shown
