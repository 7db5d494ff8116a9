"""Real Delta Lake, from a classic session and from a client with only pyspark-client. Run with ``pytest -m delta``.

The tests run in order: the executors get XGBoost halfway through.
"""

import json
import re
from pathlib import Path

import pytest

import xgb_magics
from xgb_magics.api.predict import predict

from support.clusters import eventually
from support.kernels import running_kernel
from support.quick import quick
from support.serverless import gateway
from support.tables import FEATURES, make_table

pytestmark = [pytest.mark.delta, pytest.mark.timeout(600)]
NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "mortgage-databricks.ipynb"
PRELUDE = """
import os, sqlite3, sys, psutil, xgb_magics
from pyspark.sql import SparkSession
from support.clusters import eventually, is_gone
from support.tables import FEATURES, make_table
spark = SparkSession.builder.getOrCreate()
params = dict(num_boost_round=8, max_depth=3)
said = lambda run: " ".join(run.notes)
"""
VOLUMES = """
from xgb_magics.core import databricks
databricks.ROOT = os.getcwd()
os.makedirs(volume := f"{databricks.ROOT}/Volumes/main/default/files")

def refuse_random_writes(event, arguments):
    if event in ("open", "sqlite3.connect") and str(arguments[0]).startswith(volume):
        if event != "open" or arguments[2] & (os.O_RDWR | os.O_APPEND):
            raise OSError(95, "Operation not supported")
sys.addaudithook(refuse_random_writes)
"""
VOLUME = "/Volumes/main/default/files"
TRAIN = "--label bought --features $FEATURES --params params -o run"


@pytest.fixture(scope="module")
def shop(lakehouse):
    """Version 1 has deleted rows through a deletion vector, and version 2 has renamed a column."""
    rows = lakehouse.createDataFrame(make_table()).withColumnRenamed("a", "earlier name").coalesce(1)
    properties = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name"}
    rows.write.format("delta").options(**properties).saveAsTable("shop")
    lakehouse.sql("DELETE FROM shop WHERE size = 'large'")
    lakehouse.sql("ALTER TABLE shop RENAME COLUMN `earlier name` TO a")
    location = lakehouse.sql("DESCRIBE DETAIL shop").first().location.removeprefix("file:")
    assert list(Path(location).rglob("deletion_vector*"))
    return location


@pytest.fixture(scope="module")
def serverless(lakehouse, client_python, tmp_path_factory):
    with gateway(lakehouse.port) as port:
        variables = {"SPARK_REMOTE": f"sc://127.0.0.1:{port}", "DATABRICKS_RUNTIME_VERSION": "client.5.1"}
        with running_kernel(tmp_path_factory.mktemp("serverless"), client_python, **variables) as kernel:
            kernel.run(PRELUDE + VOLUMES)
            yield kernel


@pytest.fixture(scope="module")
def plain(lakehouse, client_python, tmp_path_factory):
    remote = f"sc://127.0.0.1:{lakehouse.port}"
    with running_kernel(tmp_path_factory.mktemp("plain"), client_python, SPARK_REMOTE=remote) as kernel:
        kernel.run(PRELUDE)
        yield kernel


def test_one_line_installs_all_but_pyspark_and_every_module_imports(plain):
    plain.run(
        "import importlib, importlib.metadata, pkgutil\n"
        "for module in pkgutil.walk_packages(xgb_magics.__path__, 'xgb_magics.'):\n"
        "    if not module.name.endswith(('__main__', 'onnx_graph')): importlib.import_module(module.name)"
    )
    installed = plain.value("{each.name.replace('_', '-') for each in importlib.metadata.distributions()}")
    assert {"xgb-magics-skinny", "plotly", "pyspark-client"} <= installed
    assert not {"pyspark", "py4j"} & installed


def test_auto_finds_that_the_executors_lack_xgboost_and_scoring_says_what_to_install(plain, shop):
    plain.run(f"%xgb_train shop {TRAIN}")
    assert re.search("Trains on the driver.*cannot import xgboost", plain.value("said(run)"))
    refused = plain.run("%xgb_predict run shop", check=False).stderr
    assert re.search(r"cannot import xgboost.* pip install .*xgboost==3\.2\.0", refused)


def test_more_rows_than_spark_hands_over_at_once(plain, serverless):
    make = "tall = spark.range(0, 800_000, 1, 1).selectExpr('id % 977 AS a', 'sin(id) AS b', 'id % 977 > 400 AS y')"
    for kernel in (plain, serverless):
        kernel.run(f"{make}\n%xgb_train tall --label y --params params --train-on driver -o run")
        assert kernel.value("run.rows") == {"train": 800_000}
    assert plain.value("run._state.fingerprint") == serverless.value("run._state.fingerprint")
    assert "was computed" in serverless.value("said(run)")
    assert "was computed" not in plain.value("said(run)")


def test_serverless_is_set_up_and_configured_without_sparks_settings(serverless, shop):
    assert "this machine trains" in serverless.run("%xgb_spark --conf spark.xgb_magics.idleSeconds=600").text
    serverless.run("%config XGBMagics.silence_seconds = 1")
    assert "silenceSeconds must be" in serverless.run(f"%xgb_train shop {TRAIN}", check=False).stderr
    serverless.run("%config XGBMagics.silence_seconds = None")


def test_serverless_keeps_workers_until_a_deletion_vector_changes_the_table(serverless, lakehouse, shop):
    lakehouse.sql("CREATE TABLE kept SHALLOW CLONE shop")
    line = f"rows = spark.table('kept').where('b IS NULL OR b < 99')\n%xgb_train rows {TRAIN} --keep"
    serverless.run(line)
    assert "Serverless compute" in serverless.value("said(run)")
    before = serverless.value("run.rows['train']")
    serverless.run(line)
    assert "Reused the data" in serverless.value("said(run)")
    lakehouse.sql("DELETE FROM kept WHERE a > 1")
    serverless.run(line)
    assert serverless.value("run.rows['train']") == lakehouse.table("kept").count() < before
    assert serverless.value("dict(run.model.sources)") == {"kept": 1}
    serverless.run("xgb_magics.release()")


def test_serverless_survives_a_killed_worker_and_stops_on_request(serverless, shop):
    serverless.run(
        f"options = dict(features=FEATURES, workers=2, background=True, checkpoint='{VOLUME}/run')\n"
        "run = xgb_magics.train('shop', 'bought', {'num_boost_round': 10**5, 'eta': 0.01}, **options)\n"
        "eventually(lambda: len(run._state.rounds) > 40)\n"
        "psutil.Process(run._state.workers[1].pid).kill()\n"
        "eventually(lambda: run._state.resumed_at and len(run._state.rounds) > run._state.resumed_at + 5)\n"
        "workers = [psutil.Process(worker.pid) for worker in run._state.workers]\n"
        "run.stop(); run.wait()"
    )
    assert serverless.value("(run.status, all(map(is_gone, workers)))") == ("stopped", True)
    assert "Restarted after round" in serverless.value("said(run)")
    assert serverless.value("[file for file in os.listdir(f'{volume}/run') if file.endswith('.zip')]")


def test_an_interrupt_ends_a_slow_etl(serverless, lakehouse):
    slow = "slow = spark.range(10**12).where('sin(id) > 2').selectExpr('id', 'id / 2 AS y')"
    serverless.run(f"{slow}\nrun = xgb_magics.train(slow, 'y', background=True)")
    tracker = lakehouse.sparkContext.statusTracker()
    eventually(tracker.getActiveJobsIds)
    serverless.run("run.stop(); run.wait()")
    assert serverless.value("run.status") == "stopped"
    eventually(lambda: not tracker.getActiveJobsIds())


def test_a_volume_takes_a_study_a_model_and_a_csv_under_either_name(serverless):
    serverless.run("make_table().to_csv(f'{volume}/shop.csv', index=False, sep=';', decimal=',')")
    line = "--label bought --features $FEATURES --valid 0.2 --params params --trials 2 -o search"
    serverless.run(f"%xgb_tune {VOLUME}/shop.csv {line} --checkpoint {VOLUME}/study")
    serverless.run("from xgb_magics.tuning import study_copy; study_copy._copies.clear()")
    serverless.run(f"%xgb_tune dbfs:{VOLUME}/shop.csv {line} --checkpoint dbfs:{VOLUME}/study")
    assert serverless.value("len(search.trials)") == 4
    serverless.run(f"search.model.save('dbfs:{VOLUME}/model')")
    assert serverless.value(f"xgb_magics.load_model('{VOLUME}/model').features == search.model.features")


def test_paths_through_connect(plain, shop, tmp_path):
    (folder := tmp_path / "files [1]").mkdir()
    for part, rows in enumerate((make_table()[:1000], make_table()[1000:])):
        (folder / f"{part}.csv").write_text(f"A title\n{rows.to_csv(index=False)}")
    plain.run(f"%xgb_train '{folder}' {TRAIN} --train-on driver --read-option encoding=UTF-8")
    assert plain.value("run.rows['train']") == len(make_table())
    assert (
        "Did you mean 'encoding'"
        in plain.run(f"%xgb_train '{folder}' {TRAIN} --read-option encodng=x", check=False).stderr
    )
    assert "no DataFrame, table or path" in plain.run(f"%xgb_train {tmp_path}/none {TRAIN}", check=False).stderr
    # Read as Parquet, it would have the deleted rows and other names.
    plain.run(f"%xgb_train {shop} {TRAIN} --train-on driver")
    assert plain.value("(run.rows['train'], dict(run.model.sources))") == (
        (make_table()["size"] != "large").sum(),
        {shop: 2},
    )


def test_versions_of_a_table_and_of_a_path(lakehouse, plain, shop):
    lakehouse.stub.unlink()
    for name in ("shop@v0", f"{shop}@v0"):
        run = quick(name, "bought", features=["earlier name", "b"])
        plain.run(f"%xgb_train {name} --label bought --features 'earlier name' b --train-on driver -o run")
        assert run.rows == plain.value("run.rows") == {"train": len(make_table())}
        assert list(run.model.sources.values()) == plain.value("list(run.model.sources.values())") == [0]
    with pytest.raises(xgb_magics.DataError, match="version 9"):
        quick("shop@v9", "bought")
    for name in ("shop@v0", f"{shop}@v0"):
        with pytest.raises(xgb_magics.ParameterError, match="--read-option versionAsOf choose a version"):
            quick(name, "bought", read_option="versionAsOf=1")
    lakehouse.range(3).write.saveAsTable("plain")
    with pytest.raises(xgb_magics.DataError, match="not a Delta table"):
        quick("plain@v0", "id")


def test_a_classic_session_keeps_workers_and_records_the_version(lakehouse, shop, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    lakehouse.sql("CREATE TABLE warm SHALLOW CLONE shop")
    first, second = (quick("warm", "bought", features=FEATURES, keep=True) for _ in range(2))
    assert "Reused the data" in " ".join(second.notes)
    lakehouse.sql("DELETE FROM warm WHERE a > 1")
    third = quick("warm", "bought", features=FEATURES, keep=True, mlflow=True)
    xgb_magics.release()
    assert third.rows["train"] == lakehouse.table("warm").count() < first.rows["train"]
    third.model.save(tmp_path / "model")
    assert xgb_magics.load_model(tmp_path / "model").sources == {"spark_catalog.default.warm": 1}
    (logged,) = mlflow.get_run(third.mlflow_run_id).inputs.dataset_inputs
    lakehouse.sql("DELETE FROM warm")
    assert mlflow.data.get_source(logged).load().count() == third.rows["train"]


@pytest.mark.parametrize("session", ["classic", "serverless"])
def test_scores_are_appended_to_a_table_and_overwrite_it_with_new_columns(lakehouse, serverless, shop, session):
    lakehouse.sql(
        f"CREATE TABLE {session} (other int, city string) USING delta PARTITIONED BY (city) TBLPROPERTIES (mine = 1)"
    )
    serverless.run(f"%xgb_train shop {TRAIN}")
    model = quick("shop", "bought", features=FEATURES).model
    for mode in ("overwrite", "append"):
        if session == "classic":
            predict(model, "shop", to_table=session, table_mode=mode)
        else:
            serverless.run(f"%xgb_predict run shop --to-table {session} --table-mode {mode}")
    assert lakehouse.table(session).where("prediction IS NOT NULL").count() == 2 * lakehouse.table("shop").count()
    detail = lakehouse.sql(f"DESCRIBE DETAIL {session}").first()
    assert (detail.partitionColumns, detail.properties["mine"]) == (["city"], "1")


def test_the_check_passes_on_serverless(serverless):
    assert "On the driver" in serverless.run("%xgb_check -o result").text
    assert serverless.value("result.ok"), serverless.value("repr(result)")


def test_the_databricks_notebook_runs_through_connect(serverless):
    # The last cell registers the model, which needs a tracking server.
    for cell in json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"][:-1]:
        tags = cell["metadata"].get("tags", ())
        if cell["cell_type"] == "code" and "install" not in tags:
            assert not serverless.run("".join(cell["source"])).stderr
        if "parameters" in tags:
            serverless.run(f"FOLDER, ROWS, TRIALS = '{VOLUME}/mortgage', 100_000, 2")
    assert serverless.value("(kind, test['auc'] > 0.7)") == ("synthetic", True)
    assert serverless.value("xgb_magics.load_model(f'{FOLDER}/model').features == list(mortgage.FEATURES)")
