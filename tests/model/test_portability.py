"""Boosters from elsewhere, contributions, and saving to other file systems."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from xgb_magics import Model, ModelError, ParameterError, load_model
from xgb_magics.storage.filesystems import FileSystem

from support.processes import train_on_processes
from support.tables import FEATURES, NUMERIC, make_table, plain_matrix

pytestmark = pytest.mark.old_xgboost

XGBOOST = tuple(map(int, xgboost.__version__.split(".")[:2]))


@pytest.fixture(scope="module")
def model():
    return train_on_processes(make_table(), "bought").model


def test_a_booster_from_elsewhere(table, tmp_path):
    cities, classes = sorted(table["city"].dropna().unique()), ["large", "medium", "small"]
    matrix = plain_matrix(table, table["size"].map(classes.index))
    booster = xgboost.train({"objective": "multi:softmax", "num_class": 3}, matrix)
    expected = [classes[int(index)] for index in booster.predict(matrix)]
    known = {} if XGBOOST >= (3, 4) else {"categories": {"city": cities}}
    wrapped = Model.from_booster(booster, classes=classes, **known)
    wrapped.save(tmp_path)
    for model in (wrapped, load_model(tmp_path)):
        assert list(model.predict(table)) == expected
    assert booster.predict(matrix).ndim == 1
    assert train_on_processes(table, "size", start=wrapped).model.rounds == 20


@pytest.mark.skipif(XGBOOST < (3, 1), reason="this XGBoost stores no categories")
@pytest.mark.parametrize("kind", ["json", "ubj"])
@pytest.mark.parametrize(("name", "cities"), [("shifted", ["Köln", "Lima"]), ("cut", ["Oslo", "東京"])])
def test_categories_that_an_older_xgboost_damaged_are_asked_for(kind, name, cities):
    """Each file is one tree that gives the first city 0 and the second 1. "cut" ends inside a character."""
    file = Path(__file__).parents[1] / "fixtures" / "xgboost-3.2.0" / f"{name}.{kind}"
    with pytest.raises(ModelError, match=r"outside ASCII, and 'city' has some.*as categories"):
        load_model(file)
    mended = Model.from_booster(file, categories={"city": cities})
    np.testing.assert_allclose(mended.predict(pd.DataFrame({"city": cities})), [0, 1], atol=1e-6)


@pytest.mark.skipif(XGBOOST < (3, 1), reason="this XGBoost stores no categories")
@pytest.mark.parametrize("kind", ["json", "ubj"])
def test_whole_categories_come_from_the_file(tmp_path, kind):
    rows = pd.DataFrame({"city": ["Köln" if XGBOOST >= (3, 4) else "Bern", "Lima"] * 20})
    matrix = xgboost.DMatrix(rows.astype("category"), [0, 1] * 20, enable_categorical=True)
    booster = xgboost.train({}, matrix)
    booster.save_model(file := tmp_path / f"plain.{kind}")
    np.testing.assert_array_equal(load_model(file).predict(rows), booster.predict(matrix))


def test_an_estimator_and_its_file_end_at_the_best_round(table, tmp_path):
    rows, held = table[NUMERIC], [(table[NUMERIC][:500], table["amount"][:500])]
    estimator = xgboost.XGBRegressor(early_stopping_rounds=3)
    estimator.fit(rows[500:], table["amount"][500:], eval_set=held, verbose=False).save_model(tmp_path / "plain.json")
    for model in (Model.from_booster(estimator), load_model(tmp_path / "plain.json")):
        np.testing.assert_array_equal(model.predict(table), estimator.predict(rows))


def test_an_estimators_parameters_carry_over_and_its_order_is_kept(table):
    given = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], "max_depth": 2}
    estimator = xgboost.XGBRegressor(n_estimators=2, learning_rate=0.01, monotone_constraints={"a": 1}, **given)
    wrapped = Model.from_booster(estimator.fit(table[NUMERIC], table["amount"]))
    continued = train_on_processes(table, "amount", features=NUMERIC, start=wrapped).model
    assert continued.params.items() >= (given | {"eta": 0.01, "monotone_constraints": [1, 0, 0]}).items()
    with pytest.raises(ModelError, match="in the order 'a', 'b', 'code'"):
        Model.from_booster(estimator, NUMERIC[::-1])
    with pytest.raises(ModelError, match="has no order"):
        Model.from_booster(estimator, categories={"code": {1, 2}})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"classes": ["no", "no"]}, "Among classes, 'no' stands more than once"),
        ({"classes": pd.to_datetime(["2024", "2025"])}, "Among classes is a datetime64"),
        ({"features": ["a", "a"]}, "Among features, 'a' stands more than once"),
        ({"categories": {"a": pd.to_datetime(["2024"])}}, "categories of 'a' is a Timestamp"),
        ({"categories": {"a": ["x", "y", "x"]}}, "'x' stands more than once"),
    ],
)
def test_names_and_values_that_a_model_cannot_hold_are_refused(table, given, message):
    estimator = xgboost.XGBClassifier(n_estimators=1).fit(table[["a", "b"]], table["a"] > 0)
    with pytest.raises(ModelError, match=message):
        Model.from_booster(estimator, **given)


def test_a_linear_booster_is_refused_also_after_early_stopping(table):
    rows = table[["a", "b"]], table["amount"]
    linear = xgboost.XGBRegressor(booster="gblinear", early_stopping_rounds=2).fit(*rows, eval_set=[rows], verbose=0)
    with pytest.raises(ModelError, match="linear"):
        Model.from_booster(linear)


def test_what_a_booster_does_not_hold_is_asked_for(table, tmp_path):
    rows = table[NUMERIC].to_numpy()
    booster = xgboost.train({}, xgboost.DMatrix(rows, table["amount"], missing=0))
    with pytest.raises(ModelError, match="reads 3 features, and 0 are named"):
        Model.from_booster(booster)
    for features, data in ((NUMERIC, table), ("v", pd.DataFrame({"v": list(rows)}))):
        predicted = Model.from_booster(booster, features, missing=0).predict(data)
        np.testing.assert_array_equal(predicted, booster.inplace_predict(rows, missing=0))
    coded = xgboost.DMatrix(rows, table["amount"], feature_types=["q", "q", "c"], enable_categorical=True)
    with pytest.raises(ModelError, match="codes of 'code'"):
        Model.from_booster(xgboost.train({}, coded), NUMERIC)
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(ModelError, match="cannot read this as a trained model"):
        load_model(tmp_path / "notes.json")


@pytest.mark.parametrize("label", ["bought", "size", ["amount", "weight"]], ids=str)
def test_contributions_have_real_names_and_sum_to_the_margin(table, label):
    table = table.rename(columns={"a": "p<5", "b": "bias"}).set_axis(table.index * 2)
    model = train_on_processes(table, label, features=["p<5", "bias", "city"]).model
    parts = model.transform(table, shap=True).filter(like="shap_")
    assert list(parts.columns) == ["shap_p<5", "shap_bias", "shap_city", "shap_bias_"]
    margins = model.booster.predict(model.to_dmatrix(table), output_margin=True)
    np.testing.assert_allclose(sum(np.stack(parts[name]) for name in parts), margins, atol=1e-4)
    assert model.transform(table.head(0), shap=True).shape[0] == 0


def test_a_threshold_moves_the_prediction(model, table):
    chances = model.predict_proba(table)[:, 1]
    assert list(model.transform(table, threshold=0.9)["prediction"]) == list((chances >= 0.9) * 1)
    with pytest.raises(ParameterError, match="from 0 to 1"):
        model.predict(table, threshold=90)


@pytest.mark.parametrize("fails_at", range(4))
def test_a_save_that_is_cut_short_leaves_a_whole_model(model, table, tmp_path, monkeypatch, fails_at):
    newer = Model(bytes(model.booster[:3].save_raw("ubj")), model.predictor.metadata)
    model.save(tmp_path)
    steps = iter(range(4))

    def dying(method):
        def call(self, file, other):
            if next(steps) == fails_at:
                monkeypatch.setattr(FileSystem, "remove", lambda *_: None)
                if isinstance(other, bytes):
                    method(self, file, other[:20])
                raise KeyboardInterrupt
            method(self, file, other)

        return call

    for name in ("write", "move"):
        monkeypatch.setattr(FileSystem, name, dying(getattr(FileSystem, name)))
    with pytest.raises(KeyboardInterrupt):
        newer.save(tmp_path)
    monkeypatch.undo()
    assert load_model(tmp_path).rounds == (10 if fails_at < 2 else 3)
    model.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metadata.json", "model.ubj"]
    assert load_model(tmp_path).features == FEATURES


@pytest.mark.slow
def test_s3_through_pyarrow(model, table, monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.start()
    try:
        host, port = server.get_host_and_port()
        where = f"endpoint_override={host}:{port}&scheme=http&region=us-east-1"
        keys = {"aws_access_key_id": "key", "aws_secret_access_key": "hush", "region_name": "us-east-1"}
        pytest.importorskip("boto3").client("s3", endpoint_url=f"http://{host}:{port}", **keys).create_bucket(
            Bucket="team"
        )
        for _ in range(2):
            model.save(f"s3://key:hush@team/models/one?{where}")
        loaded = load_model(f"s3://key:hush@team/models/one?{where}")
        np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
        with pytest.raises(ModelError, match="no model in 's3://team/other'") as caught:
            load_model(f"s3://key:hush@team/other?{where}")
        assert "hush" not in str(caught.value)
    finally:
        server.stop()
