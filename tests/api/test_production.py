"""Scheduled jobs, pipelines and retraining, on Spark."""

import json

import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import SQLTransformer, VectorAssembler

import xgb_magics
from xgb_magics import ParameterError, XGBEstimator, load_model
from xgb_magics.api.predict import predict
from xgb_magics.cli import main
from xgb_magics.model.model import with_metadata

from support.quick import quick
from support.tables import FEATURES

pytestmark = pytest.mark.slow


def test_commands_tune_gate_and_report_as_json(spark, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_parquet("shop.parquet")
    table.assign(a=table["a"] + 2).to_parquet("june.parquet")

    def command(line):
        return main([*line.split(), "--json", "out.json"]), json.loads((tmp_path / "out.json").read_text())

    flags = "--label bought --features a b city --valid 0.3 --progress none -p num_boost_round=5"
    status, said = command(f"tune shop.parquet {flags} --trials 2 -p max_depth=randint(2,4) -o model")
    assert (status, said["status"], len(said["trials"])) == (0, "ok", 2)
    status, again = command("train shop.parquet --like model --progress none -o again")
    assert load_model("again").booster.get_dump() == load_model("model").booster.get_dump()
    assert again["rows"] == said["rows"]

    spark.range(3).write.saveAsTable("gated")
    for target in ("-o scored", "--to-table gated --table-mode overwrite"):
        status, said = command(f"predict model june.parquet --fail-on drift {target}")
        assert (status, said["status"], said["drift"][0]["feature"]) == (3, "check failed", "a")
        assert "drifted" in said["warnings"][0]
    assert (spark.table("gated").count(), list(tmp_path.glob("scored*"))) == (3, [])
    spark.sql("DROP TABLE gated")
    with pytest.warns(UserWarning, match="scores drifted"):
        assert command("predict model june.parquet --fail-on drift --ignore-drift a -o scored")[0] == 0
    status, said = command(
        "evaluate model june.parquet --baseline again --cluster-by code --fail-on drift -o page.html"
    )
    assert (status, said["comparison"][0]["difference"], (tmp_path / "page.html").exists()) == (3, 0, False)
    assert command("evaluate model nowhere.parquet")[1]["status"] == "failed"


def test_a_recipe_gives_the_same_trees_and_says_what_it_lacks(spark, table, tmp_path):
    table.to_parquet(path := tmp_path / "shop.parquet")
    whole = spark.read.parquet(str(path))
    rows, params = whole.where("id >= 500"), {"early_stopping_rounds": 2, "subsample": 0.7, "num_boost_round": 30}
    options = {"features": FEATURES, "categorical": "code", "split_by": "id", "folds": 2, "seed": 7, "workers": 1}
    first = quick(rows, "bought", params, test=whole.where("id < 500"), **options).model
    first.calibrated(table).save(tmp_path / "model")
    again = xgb_magics.train(rows, like=tmp_path / "model", progress=False)
    assert again.model.booster.get_dump() == first.booster.get_dump()
    assert "--like cannot carry the model's --test rows; calibration." in again.warnings[0]
    other = xgb_magics.train(whole, like=first, params={"eta": 0.1}, valid=0.2, exclude="b", progress=False)
    assert (other.params["eta"], other.params["subsample"], len(other.folds)) == (0.1, 0.7, 0)
    assert other.model.features == [name for name in FEATURES if name != "b"]
    timed = quick(whole, "bought", features=FEATURES, time="id", valid=0.2, workers=1).model
    changed = quick(whole, None, {"numWorkers": 2}, like=timed, valid="id > 2500")
    assert (len(changed.workers), changed.rows["valid"]) == (2, 499)
    assert "code" not in quick(whole, None, like=timed, split_by="code").model.features
    assert (first.sources.derivation, other.model.sources.derivation) == ("filtered", "")
    facts = xgb_magics.evaluate(first, whole.withColumn("a", whole["a"] * 1), shap=False)._report.facts
    assert facts["Data"] == f"3,000 rows of file:{path}, derived"
    assert facts["Trained on"] == f"2,500 rows of file:{path}, filtered"
    older = with_metadata(first, type(data := first.predictor.metadata)(**vars(data) | {"recipe": None}))
    assert "which it does not store" in xgb_magics.train(rows, like=older, progress=False).warnings[0]
    with pytest.raises(ParameterError, match="--label names no column"):
        xgb_magics.train(rows)


def test_a_pipeline_is_evaluated_and_scores_with_the_datas_own_columns(frame, table, tmp_path):
    def fitted(*inputs):
        vectors = VectorAssembler(inputCols=list(inputs), outputCol="features", handleInvalid="keep")
        return Pipeline(stages=[vectors, XGBEstimator(label="bought", num_boost_round=5, workers=1)]).fit(frame)

    pipeline = fitted("a", "b")
    pipeline.save(str(tmp_path / "pipeline"))
    result = xgb_magics.evaluate(tmp_path / "pipeline", frame, baseline=fitted("code", "id"), shap=False)
    assert result.metrics["auc"] == pytest.approx(pipeline.stages[-1].run.metrics["train"]["auc"])
    assert "is better" in result.verdict
    scored = predict(pipeline, frame)
    assert scored.columns == [*frame.columns, "prediction", "probability"]
    assert np.mean([row[0][1] for row in scored.select("probability").collect()]) == pytest.approx(
        result.metrics["mean_prediction"]
    )


def test_a_baseline_pipeline_reads_the_calendar_of_a_column_that_it_makes(frame):
    rows = frame.selectExpr("id", "a", "int(id % 7 < 2) AS weekend")
    days = SQLTransformer(statement="SELECT *, date_add(DATE '2024-01-06', int(id)) AS day FROM __THIS__")
    stage = XGBEstimator(label="weekend", features=["day"], calendar="day", num_boost_round=5, workers=1)
    pipeline = Pipeline(stages=[days, stage]).fit(rows)
    compared = xgb_magics.evaluate(pipeline, rows, baseline=pipeline, shap=False).comparison.set_index("metric")
    assert compared.loc["auc", "baseline"] == 1
