"""Runs and searches in a real local MLflow store."""

import json
import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest

import xgb_magics
from xgb_magics import ModelError, ParameterError, load_model, randint
from xgb_magics.checking import reference
from xgb_magics.checking.data import Job, make_table

from support.quick import at_round, quick
from support.tables import FEATURES

# A process that can import neither Spark nor this package.
SERVE = """
import sys
sys.modules["pyspark"] = sys.modules["xgb_magics"] = None
import mlflow
from mlflow.pyfunc import scoring_server
model = mlflow.pyfunc.load_model(sys.argv[1])
answer = scoring_server.invocations(sys.stdin.read(), "application/json", model, model.metadata.get_input_schema())
print(answer.response)
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/store.db")
        mlflow.set_experiment(experiment_id=mlflow.create_experiment("shop", (folder / "files").as_uri()))
        yield mlflow.MlflowClient()


def test_an_active_run_gets_everything_and_its_model_serves_without_spark(client, frame, table):
    data = frame.selectExpr("*", "date_add(DATE '2024-01-01', int(code)) AS day", "array(a, 1) AS v", "a > 0 AS up")
    with mlflow.start_run() as active:
        mlflow.log_param("seed", "mine")
        features = [*FEATURES, "day", "v", "up"]
        run = quick(data, "size", {"eta": 0.2}, features=features, valid=0.2, register="main.shop.size")
        assert mlflow.active_run().info.run_id == run.mlflow_run_id == active.info.run_id
    assert "Registered as models:/main.shop.size/1." in run.notes
    assert not [note for note in run.notes if "did not take" in note]
    logged = client.get_run(run.mlflow_run_id).data
    assert (logged.params["eta"], logged.params["label"], logged.params["seed"]) == ("0.2", "size", "mine")
    assert logged.metrics["final-valid-accuracy"] == run.metrics["valid"]["accuracy"]
    assert 0 < logged.metrics["seconds-boosting"] < logged.metrics["seconds"]
    curve = client.get_metric_history(run.mlflow_run_id, "valid-mlogloss")
    assert [(point.step, point.value) for point in curve] == list(enumerate(run.history["valid-mlogloss"], 1))
    assert {file.path for file in client.list_artifacts(run.mlflow_run_id)} == {"report.html", "timings.csv"}

    rows = table.head(40).assign(
        day=lambda t: pd.Timestamp("2024-01-01") + pd.to_timedelta(t["code"], "D"),
        v=lambda t: [[a, 1.0] for a in t["a"]],
        up=lambda t: t["a"] > 0,
    )
    client.set_registered_model_alias("main.shop.size", "champion", "1")
    assert list(load_model("models:/main.shop.size@champion").predict(rows)) == list(run.model.predict(rows))
    rows = rows.astype({"code": "Int64", "up": "boolean"})
    rows.loc[0, ["code", "up", "day", "a", "city"]] = None
    inputs = mlflow.models.get_model_info("models:/main.shop.size/1").signature.inputs.input_dict()
    assert [str(inputs[name].type) for name in ("a", "city", "code")] == ["Any"] * 3
    in_process = mlflow.pyfunc.load_model("models:/main.shop.size/1").predict(rows)
    np.testing.assert_allclose(np.stack(in_process["probability"]), run.model.predict_proba(rows))
    request = f'{{"dataframe_split": {rows[features].to_json(orient="split", date_format="iso")}}}'
    command = [sys.executable, "-c", SERVE, "models:/main.shop.size/1"]
    served = subprocess.run(command, input=request, capture_output=True, text=True)
    assert served.returncode == 0, served.stderr
    answers = pd.DataFrame(json.loads(served.stdout.splitlines()[-1])["predictions"])
    np.testing.assert_allclose(np.stack(answers["probability"]), run.model.predict_proba(rows))
    with pytest.raises(ModelError, match="MLflow cannot fetch"):
        load_model("models:/main.shop.size/7")


@pytest.mark.slow
def test_trials_are_child_runs_and_a_failure_to_register_hands_the_model_over(client, frame, monkeypatch):
    monkeypatch.setattr(mlflow, "register_model", lambda *_, **__: 1 / 0)
    space = {"max_depth": randint(2, 4), "num_boost_round": 5}
    options = {"features": FEATURES, "valid": 0.2, "trials": 2, "progress": False, "register": "bought"}
    with pytest.raises(ModelError, match="did not register it as 'bought': division by zero") as caught:
        xgb_magics.tune(frame, "bought", space, **options)
    search = caught.value.run
    assert mlflow.active_run() is None
    parent = client.get_run(search.mlflow_run_id)
    assert (parent.info.status, parent.data.params["max_depth"]) == ("FINISHED", str(search.best_params["max_depth"]))
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert sorted(child.data.metrics["value"] for child in children) == sorted(search.trials["value"])
    assert load_model(f"runs:/{search.mlflow_run_id}/model").booster.get_dump() == search.model.booster.get_dump()


@pytest.mark.slow
def test_a_stopped_run_is_logged_with_its_warnings_and_not_registered(client, frame, monkeypatch):
    at_round(monkeypatch, 2, lambda _: xgb_magics.runs()[-1].stop())
    run = quick(frame, "bought", {"num_boost_round": 100_000, "gamma": 1e9}, features=FEATURES, register="partial")
    assert "The model is logged and not registered, as the run was stopped before its end." in run.notes
    assert not client.search_registered_models("name = 'partial'")
    assert load_model(f"runs:/{run.mlflow_run_id}/model").rounds == run.model.rounds
    tags = client.get_run(run.mlflow_run_id).data.tags
    assert tags["xgb_magics.warnings"] == tags["mlflow.note.content"].strip() == f"Warning: {run.warnings[0]}"


@pytest.mark.parametrize(
    ("label", "kind", "theirs", "ours"),
    [
        ("bought", "classifier", "accuracy_score", "accuracy"),
        ("size", "classifier", "accuracy_score", "accuracy"),
        ("amount", "regressor", "root_mean_squared_error", "rmse"),
    ],
)
@pytest.mark.slow
def test_mlflow_evaluates_a_registered_model(client, frame, table, label, kind, theirs, ours):
    pytest.importorskip("matplotlib")
    run = quick(frame, label, features=FEATURES, register=f"judged_{label}")
    with mlflow.start_run():
        result = mlflow.models.evaluate(
            f"models:/judged_{label}/1",
            table[[*FEATURES, label]],
            targets=label,
            model_type=kind,
            model_config={"output": "prediction"},
        )
    assert result.metrics[theirs] == pytest.approx(run.metrics["train"][ours], rel=1e-5)


def test_evaluations_go_to_the_active_run_and_a_pyfunc_keeps_its_calibration(client, frame, table, tmp_path):
    model = quick(frame, "bought", features=FEATURES).model.calibrated(table).with_threshold(0.2)
    assert xgb_magics.evaluate(model, table).mlflow_run_id is None
    with mlflow.start_run():
        first, second = (xgb_magics.evaluate(model, rows) for rows in (table, table.head(500)))
    logged = client.get_run(first.mlflow_run_id).data.metrics
    assert (logged["evaluation-ks"], logged["evaluation2-ks"]) == (first.metrics["ks"], second.metrics["ks"])
    assert {file.path for file in client.list_artifacts(first.mlflow_run_id)} == {"evaluation.html", "evaluation2.html"}
    assert model.log(register="shop", alias="challenger") == "models:/shop/1"
    loaded = load_model("models:/shop@challenger")
    assert (loaded.threshold, loaded.calibration, loaded.recipe) == (0.2, model.calibration, model.recipe)
    later = xgb_magics.evaluate(loaded, table.head(70), mlflow=True)
    linked = client.get_logged_model(model.mlflow_id).metrics
    assert {own.value for own in linked if own.key.endswith("-rows")} == {len(table), 500, later.rows}
    served = mlflow.pyfunc.load_model("models:/shop@challenger").predict(table[FEATURES])
    assert list(served["prediction"]) == list(model.predict(table))
    np.testing.assert_array_equal(np.stack(served["probability"]), model.predict_proba(table))


def test_an_old_mlflow_is_refused_before_training_and_nothing_is_autologged(client, frame, table, monkeypatch):
    model = quick(frame, "amount", {"eval_metric": "mape"}, features=FEATURES).model
    monkeypatch.setattr("xgboost.train", lambda *_, **__: 1 / 0)
    assert xgb_magics.evaluate(model, table).metrics["mape"] > 0
    assert reference.train(Job(make_table(1))).num_boosted_rounds()
    monkeypatch.setattr(mlflow, "__version__", "2.9.2")
    with mlflow.start_run(), pytest.raises(ParameterError, match="needs MLflow 3"):
        quick(frame.where("raise_error('The ETL ran') IS NULL"), "bought")


def test_an_estimator_whose_register_is_none_logs_nothing_to_the_active_run(client, frame):
    estimator = xgb_magics.XGBEstimator(labelCol="bought", features=FEATURES, n_estimators=2, register=None)
    with mlflow.start_run() as active:
        assert estimator.fit(frame).run.mlflow_run_id is None
    assert not client.get_run(active.info.run_id).data.params
