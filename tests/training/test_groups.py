"""--per: a model for each group, trained inside Spark's tasks."""

import datetime
import pickle
import threading
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import xgb_magics
from xgb_magics import DataError, GroupedModel, ModelError, ParameterError, TrainingError
from xgb_magics.api.recipes import keywords_like
from xgb_magics.cluster import jvm
from xgb_magics.cluster.errors import explained
from xgb_magics.core.text.units import number
from xgb_magics.inference import grouped_scorer, groups
from xgb_magics.model import spark_scoring
from xgb_magics.model.grouped import joined_model
from xgb_magics.training.per_group import controller

from support.quick import quick
from support.tables import FEATURES, make_table, trees

PARAMS = {"num_boost_round": 30, "early_stopping_rounds": 3, "max_depth": 3}
OPTIONS = {"features": FEATURES, "device": "cpu"}
STORES = ["north", "<b>south</b>", None, "west"]


def sales(seed=0):
    """Each store has an effect of its own, and the west has only two cities."""
    rows = make_table(2400, seed)
    place = rows.id % 4
    rows = rows.assign(store=pd.Series(np.array(STORES, object)[place], dtype=object), day=rows.id // 40)
    rows.loc[place == 3, "city"] = np.where(rows.city[place == 3] == "Pune", "Pune", "Quito")
    return rows.assign(amount=rows.amount + (place - 1.5) * rows.a)


def of(rows, store):
    return rows[rows.store.isna() if store is None else rows.store == store]


@pytest.fixture(scope="module")
def run(spark):
    rows = pd.concat([sales(), sales().head(4).assign(store="tiny")], ignore_index=True)
    return quick(rows, "amount", PARAMS, per="store", time="day", valid=0.2, **OPTIONS)


def test_a_groups_model_is_what_train_gives_on_its_rows(run):
    alone = quick(of(sales(), "west"), "amount", PARAMS, time="day", valid=0.2, workers=1, **OPTIONS)
    assert trees(run.model["west"]) == trees(alone.model)
    listed = run.groups.set_index("store").loc["west"]
    assert (listed["rows"], listed["rounds"]) == (600, alone.model.rounds)
    assert listed["valid-rmse"] == pytest.approx(alone.metrics["valid"]["rmse"])


def test_the_panel_has_the_device_and_the_last_stage_whole(run):
    assert "this run trains on CPUs" in run._repr_html_()
    last = run._state.stages[-1]
    assert (last.purpose, last.done) == ("training", last.tasks)


def test_cached_batches_are_not_counted_as_rows_in_a_run_that_ends_before_the_first_poll(spark, monkeypatch):
    monkeypatch.setattr("xgb_magics.monitor.stages.POLL_SECONDS", 600)
    cached = spark.sparkContext._jsc.getPersistentRDDs().size()
    timings = quick(sales(), "amount", per="store", **OPTIONS).timings
    assert timings.query("phase == 'training'")["rows"].isna().all()
    assert timings.query("phase == 'ETL'")["rows"].isna().any()
    assert spark.sparkContext._jsc.getPersistentRDDs().size() <= cached


def test_a_group_that_cannot_train_is_told_of_and_the_metrics_pool_the_others(run):
    assert run.status == "finished"
    assert set(run.model) == set(STORES)
    assert "1 group got no model. A small group: It has 4 rows" in run.warnings[0]
    assert "tiny" not in run._repr_html_()
    assert run.rows == {"train": 1920, "valid": 480}
    assert run.groups.error.notna().sum() == 1
    held = sales().query("day >= 48")
    errors = run.model.predict(held) - held.amount
    assert run.metrics["valid"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert "&lt;b&gt;south" in run._repr_html_()
    assert "<b>south" not in run._repr_html_()


def test_frames_and_records_are_routed_to_their_groups_with_few_boosters_open(spark, run, monkeypatch):
    for module in (grouped_scorer, spark_scoring):
        monkeypatch.setattr(module, "MOST_OPEN", 2)
    rows, model = sales(1).head(400), pickle.loads(pickle.dumps(run.model))
    expected = pd.concat([pd.Series(model[own].predict(of(rows, own)), of(rows, own).index) for own in STORES])
    expected = expected.sort_index().to_numpy()
    assert model.predict(rows) == pytest.approx(expected)
    assert model.predict(rows.head(8).to_dict("records")) == pytest.approx(expected[:8])
    assert model.transform(spark.createDataFrame(rows)).toPandas().sort_values("id").prediction.tolist() == (
        pytest.approx(expected)
    )


def test_a_group_without_a_model_is_an_error_unless_there_is_a_fallback(spark, run, tmp_path):
    rows = sales(1).head(8).assign(store=["north", "east"] * 4)
    with pytest.raises(DataError, match=r"no model for store 'east'.*with_fallback"):
        run.model.predict(rows)
    everywhere = quick(sales(), "amount", features=["a", "day"], device="cpu").model
    run.model.with_fallback(everywhere).save(tmp_path / "model")
    model = xgb_magics.load_model(tmp_path / "model")
    expected = np.where(rows.store == "east", everywhere.predict(rows), run.model["north"].predict(rows))
    assert isinstance(model, GroupedModel)
    assert len(list((tmp_path / "model").iterdir())) <= 4
    assert model.predict(rows) == pytest.approx(expected)
    scored = model.transform(spark.createDataFrame(rows).coalesce(1)).toPandas()
    assert scored.prediction.tolist() == pytest.approx(expected)
    assert model.predict(rows.to_dict("records")) == pytest.approx(expected)
    assert "cannot be compared" in xgb_magics.evaluate(run.model, sales(1), baseline=everywhere).verdict
    assert "fallback" in keywords_like(model, defaultdict(lambda: None))[1][0]
    result = xgb_magics.evaluate(run.model, sales(1).query("day >= 48"), baseline=everywhere, by="store")
    assert "better" in result.verdict
    assert set(result.segment_comparison.value) == set(STORES)


def test_trees_whose_length_looks_like_the_start_of_a_booster_are_not_taken_for_damaged(run):
    west = run.model["west"].predictor
    # The stored bytes begin with the first booster's length, and a UBJ file with "{L".
    trees = groups.packed(west.raw.ljust(int.from_bytes(b"{L\x10", "little")))
    model = joined_model(
        west.metadata, run.model.predictor.groups.columns, {("west",): (trees, west.metadata.features, 1, None)}
    )
    assert list(model) == ["west"]


def test_hinge_models_are_ranked_by_the_margins_of_their_groups_and_of_the_fallback(spark):
    rows, params = sales(), {"objective": "binary:hinge", "num_boost_round": 5}
    model = quick(rows[rows.store != "west"], "bought", params, per="store", **OPTIONS).model
    found = xgb_magics.evaluate(model.with_fallback(model[None]), rows, by="store").segments.set_index("value").auc
    for store, own in (("north", model["north"]), ("west", model[None])):
        assert found[store] == pytest.approx(xgb_magics.evaluate(own, of(rows, store), shap=False).metrics["auc"])


def test_a_fallback_reads_vectors_through_a_pandas_udf(spark, run, monkeypatch):
    rows = sales().assign(v=lambda rows: [[float(at % 7), 1.0] for at in rows.id])
    model = run.model.with_fallback(quick(rows, "amount", features=["v"], device="cpu").model)
    rows = rows.head(8).assign(store=["north", "east"] * 4)
    monkeypatch.setattr(spark_scoring, "rapids_enabled", lambda _: True)
    scored = model.transform(spark.createDataFrame(rows).coalesce(1)).toPandas()
    assert scored.prediction.tolist() == pytest.approx(model.predict(rows))


def test_a_row_with_another_groups_spelling_scores_as_in_its_own_groups_model(spark):
    rows = sales().query("store in ('north', '<b>south</b>')")
    rows = rows.assign(amount=rows.amount + 9 * (rows.city == "Oslo"))
    rows.loc[rows.store == "north", "city"] = rows.city.str.upper()
    model = quick(rows, "amount", per="store", **OPTIONS).model
    moved = rows[rows.store != "north"].assign(store="north")
    np.testing.assert_allclose(model.predict(moved), model["north"].predict(moved), rtol=1e-6)


def test_a_model_that_replaces_one_of_the_other_kind_leaves_none_of_its_trees(run, tmp_path):
    for model, trees_file in ((run.model, "models.bin"), (run.model["north"], "model.ubj"), (run.model, "models.bin")):
        model.save(tmp_path)
        assert {path.name for path in tmp_path.iterdir()} == {"metadata.json", trees_file}


def test_what_is_for_one_model_says_how_to_get_one(run, tmp_path):
    for action in (run.model.importances, lambda: run.model.booster, lambda: run.model.to_onnx(tmp_path / "m.onnx")):
        with pytest.raises(ModelError, match=r"model\[key\]"):
            action()
    with pytest.raises(ParameterError, match=r"model\[key\]"):
        quick(sales(), "amount", init_model=run.model)
    for key in ("tiny", "NORTH", [3]):
        with pytest.raises(KeyError, match="store"):
            run.model[key]
    with pytest.raises(DataError, match="no model for store 'NORTH'"):
        run.model.predict(sales().head(1).assign(store="NORTH"))
    assert trees(run.model[float("nan")]) == trees(run.model[None])
    assert len(run.model.predict([])) == 0


@pytest.mark.slow
def test_large_keys_stay_apart_and_an_undefined_metric_fails_only_its_group(spark):
    rows = sales().assign(key=lambda rows: pd.Series([2**60, 2**60 + 1, None, 5] * 600, dtype="Int64"))
    rows.loc[(rows.key == 5) & (rows.day >= 48), "bought"] = 0
    run = quick(rows, "bought", PARAMS | {"eval_metric": "auc"}, per="key", time="day", valid=0.2, **OPTIONS)
    assert "5: Early stopping follows auc, which is undefined" in run.warnings[0]
    record = {"a": 1.0, "b": 3, "code": 2, "city": "Lima"}
    found = run.model.predict_proba([record | {"key": 2**60 + 1}, record | {"key": None}])
    assert found.tolist() == [run.model[key].predict_proba(record)[0].tolist() for key in (2**60 + 1, None)]


@pytest.mark.slow
def test_keys_of_several_columns_and_dates_share_one_set_of_classes(spark, tmp_path, monkeypatch):
    import mlflow

    rows, first = sales(), datetime.date(2024, 1, 1)
    rows = rows.assign(week=[first + datetime.timedelta(7 * (at % 2)) for at in rows.id], shelf=rows.id % 3)
    rows.loc[rows.shelf == 1, "size"] = rows["size"].replace("large", "small")
    rows.loc[rows.shelf == 2, "size"] = "small"
    run = quick(rows, "size", per=["week", "shelf"], **OPTIONS)
    assert run.model.classes == run.model[first, 1].classes == ["large", "medium", "small"]
    assert run.groups.error.dropna().tolist() == ["Its training rows are all of class 'small'."] * 2
    known = rows.query("shelf < 2").head(20)
    assert run.model.predict_proba(known)[0] == pytest.approx(run.model[first, 0].predict_proba(known)[0])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    monkeypatch.chdir(tmp_path)
    address = run.model.log()
    assert list(xgb_magics.load_model(address)) == list(run.model)
    served = mlflow.pyfunc.load_model(address).predict(known.astype({"code": float, "shelf": float}))
    assert served["prediction"].tolist() == run.model.predict(known).tolist()


@pytest.mark.slow
def test_a_stop_keeps_the_groups_that_have_ended(spark):
    rows = make_table(30_000).assign(store=lambda rows: rows.id % 300)
    run = quick(rows, "amount", {"num_boost_round": 200}, per="store", background=True, **OPTIONS)
    while run.status == "running" and not len(run.groups):
        threading.Event().wait(0.1)
    run.stop()
    assert run.wait().status == "stopped"
    assert 0 < len(run.model) == len(run.groups) < 300
    assert "The run ended before" in run.warnings[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "value", "cause"), [("MOST_GROUPS", 3, "coarser key"), ("MOST_BYTES", 99, "limit")])
def test_limits_are_refused(spark, monkeypatch, limit, value, cause):
    monkeypatch.setattr(controller, limit, value)
    with pytest.raises(DataError, match=cause):
        quick(sales(), "amount", per="store", **OPTIONS)


@pytest.mark.slow
def test_it_is_an_error_if_no_group_can_train(spark):
    with pytest.raises(TrainingError, match=r"No group could be trained.*all of class"):
        quick(sales().assign(y=lambda rows: rows.store == "west"), "y", per="store", **OPTIONS)


@pytest.mark.parametrize(
    "flag", [{"folds": 3}, {"checkpoint": "c"}, {"keep": True}, {"workers": 2}, {"train_on": "driver"}], ids=str
)
def test_flags_that_cannot_work_are_refused_by_name(flag):
    with pytest.raises(ParameterError, match=f"--per .* --{next(iter(flag)).replace('_', '-')}"):
        quick(sales(), "amount", per="store", **flag)


def test_a_large_group_starts_first_with_more_threads():
    counted = [controller.Counted(at, (at,), rows) for at, rows in enumerate([900_000, *[500] * 200])]
    assert controller._large(counted, slots=8, cores=4) == {0: 4}
    assert len(controller._large(counted[1:31], slots=2, cores=2)) == 30


def test_a_group_without_test_rows_gets_its_model(spark):
    run = quick(sales().query("store != 'west' or day < 50"), "amount", per="store", test="day >= 50", **OPTIONS)
    assert (set(run.model), run.rows["test"]) == (set(STORES), 300)
    assert run.warnings == ["--test holds no rows of 1 group with a model."]
    assert run.metrics["test"]["rmse"] > 0


def test_a_group_whose_few_keys_give_no_test_rows_gets_its_model(spark):
    rows = make_table(6000).assign(store=lambda rows: rows.id % 3)
    rows["customer"] = np.where(rows.store == 0, rows.id, -rows.store - 2)
    run = quick(rows, "amount", per="store", split_by="customer", test=0.05, **OPTIONS)
    assert set(run.model) == {0, 1, 2}
    assert "--test holds no rows of 2 groups with a model." in run.warnings


def test_groups_that_change_between_two_computations_are_refused(spark, monkeypatch):
    def lacking_one(*given, count=controller._count):
        counted, task = count(*given)
        return counted[1:], task

    monkeypatch.setattr(controller, "_count", lacking_one)
    with pytest.raises(DataError, match="not deterministic"):
        quick(sales(), "amount", per="store", **OPTIONS)


def test_identifiers_are_refused_as_the_key_and_as_a_feature_before_any_group_trains(spark):
    with pytest.raises(DataError, match="No group has the 10 rows"):
        quick(sales(), "amount", per="id", **OPTIONS)
    with pytest.raises(DataError, match="'city' looks like an identifier"):
        quick(sales().assign(city=lambda rows: rows.id.astype(str)), "amount", per="store", **OPTIONS)


def test_the_list_of_runs_has_the_pooled_score_and_the_groups_rounds(spark):
    rows = spark.range(600).selectExpr("id % 3 AS shop", "sin(id) AS x", "sin(id) + cos(id * id) AS y")
    run = quick(rows, "y", {"num_boost_round": 7}, per="shop", valid=0.2)
    page = xgb_magics.runs(quick(rows, "y", valid=0.2), run)._repr_html_()
    assert f"<td>{number(run.metrics['valid']['rmse'])}</td><td>finished</td><td>7</td>" in page
    assert "workers = 0" not in page


def test_a_job_that_fails_while_its_results_arrive_names_the_cause(spark):
    failing = spark.range(3).selectExpr("raise_error(concat('no row ', id - id)) AS result")
    with pytest.raises(DataError, match=r"^Failed: .*no row 0"), explained("Failed"):
        list(jvm.arrow_batches(failing))


@pytest.mark.slow
def test_a_task_without_spare_memory_trains_small_groups_and_refuses_a_large_one(spark, monkeypatch):
    monkeypatch.setattr(controller, "databricks_runtime", lambda: "client.4.0")
    monkeypatch.setattr(controller, "SERVERLESS_BYTES", 1)
    rows = spark.range(1_000_000).selectExpr("IF(id < 500, 'small', 'large') AS store", "sin(id) AS a", "cos(id) AS y")
    run = quick(rows, "y", per="store", device="cpu")
    errors = run.groups.set_index("store")["error"]
    assert (len(run.model), run.model["small"].rounds) == (1, 5)
    assert errors["large"].startswith("Its 999,500 rows need about")
