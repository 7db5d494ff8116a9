"""--refit, spans of time, --fallback, and turning a flag of --like off."""

import datetime
import html

import numpy as np
import pytest
from scipy.sparse import csr_matrix

import xgb_magics
from xgb_magics import DataError, ParameterError
from xgb_magics.cli import main
from xgb_magics.schema.columns import Feature
from xgb_magics.training.recovery import checkpoint
from xgb_magics.worker.matrix.fold_categories import unseen_codes

from support.quick import quick
from support.tables import trees

EARLY = {"num_boost_round": 60, "early_stopping_rounds": 3, "eta": 0.8}
BY_TIME = {"time": "day", "features": "store,x"}


@pytest.fixture(scope="module")
def sales(spark):
    """Ten rows on each of 200 days. One store opens 20 days before the end."""
    rows = spark.range(0, 2000, 1, 2).selectExpr(
        "date_add(DATE '2024-01-01', int(id DIV 10)) AS day",
        "IF(id >= 1800 AND id % 10 = 0, 'new', concat('s', id % 2)) AS store",
        "sin(id) AS x",
        "id DIV 10 AS week",
        "sin(id) + cos(id * id) + IF(id >= 1800 AND id % 10 = 0, 9, id % 2) AS units",
    )
    return rows.cache()


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"valid": "28d"}, {"train": 1720, "valid": 280}),
        ({"valid": datetime.timedelta(weeks=4), "test": "2w", "gap": "7d"}, {"train": 1510, "valid": 280, "test": 140}),
        ({"valid": 0.1, "test": "1mo"}, {"train": 1500, "valid": 200, "test": 300}),
        ({"valid": "3", "test": 0.1, "time": "week"}, {"train": 1770, "valid": 30, "test": 200}),
    ],
)
def test_a_span_holds_out_the_latest_rows(sales, options, rows):
    assert quick(sales, "units", **BY_TIME | options).rows == rows


def test_the_final_model_is_that_of_all_rows_and_the_validation_that_of_the_others(sales):
    old = sales.where("store != 'new'")
    plain = quick(old, "units", EARLY, valid="28d", test="1w", **BY_TIME)
    run = quick(old, "units", EARLY, valid="28d", test="1w", refit=True, **BY_TIME)
    assert run.metrics["valid"] == pytest.approx(plain.metrics["valid"])
    assert run.rows == {"train": plain.rows["train"] + plain.rows["valid"], "test": plain.rows["test"]}
    assert trees(run.model) == trees(
        quick(old, "units", {"eta": 0.8, "num_boost_round": plain.model.rounds}, test="1w", **BY_TIME).model
    )
    assert "Validated on 267 rows" in repr(run)
    assert "±" not in repr(run)


@pytest.mark.parametrize("valid", [0.2, "x > 0.8"])
def test_any_validation_rows_can_be_refitted_on(sales, valid):
    plain, run = (quick(sales, "units", valid=valid, features="x", refit=refit) for refit in (False, True))
    assert (run.metrics["valid"], run.rows) == (pytest.approx(plain.metrics["valid"]), {"train": 2000})


def test_the_gap_before_the_validation_rows_is_learnt_and_that_before_the_test_rows_is_not(sales):
    run = quick(sales, "units", valid="28d", test="2w", gap="7d", refit=True, **BY_TIME)
    assert (run.rows, run.folds[["train_rows", "rows"]].values.tolist()) == (
        {"train": 1790, "test": 140},
        [[1510, 210]],
    )


def test_a_new_store_is_warned_of_or_learnt(sales):
    plain, run = (quick(sales, "units", valid="28d", refit=refit, **BY_TIME) for refit in (False, True))
    assert "Only held-out rows have 'new' in 'store': 20 of 280" in " ".join(plain.warnings)
    assert (run.model.categories["store"], run.warnings) == (["new", "s0", "s1"], [])
    assert run.model.predict({"store": "new", "x": 0})[0] > 5


def test_a_category_that_only_the_validation_rows_have_is_missing_to_their_model(sales):
    known = "IF(x < -0.9, NULL, string(int(4 * x + 4)))"
    rows = sales.selectExpr("day", f"IF(store = 'new', 'new', {known}) AS store", "store = 'new' OR x < -0.9 AS lacks")
    rows = rows.selectExpr("day", "store", "IF(lacks, 3.5, 10.0 * try_cast(store AS int) % 7) AS units")
    options = {"valid": "28d", "time": "day", "features": "store"}
    for params in ({"eta": 1, "max_depth": depth, "num_boost_round": 2} for depth in (1, 4)):
        plain, run = (quick(rows, "units", params, refit=refit, **options) for refit in (False, True))
        assert run.metrics["valid"] == pytest.approx(plain.metrics["valid"], abs=1e-4)


def test_a_missing_category_of_sparse_rows_is_not_taken_for_the_first():
    features = [Feature("store", "text", True, ("new", "old"))]
    only_old = csr_matrix(np.array([[1.0], [0.0]], np.float32))
    assert unseen_codes(lambda _: [only_old], features, {})[0].tolist() == [0]


@pytest.mark.parametrize("identity_lacks", [(), ("--refit", "num_boost_round")])
def test_a_checkpoint_resumes_only_with_the_same_refit_and_rounds(sales, tmp_path, monkeypatch, identity_lacks):
    def run(rounds, refit):
        return quick(sales, "units", {"num_boost_round": rounds}, valid="28d", refit=refit, **options)

    options, whole = {"checkpoint": tmp_path, **BY_TIME}, checkpoint._identity
    with monkeypatch.context() as patch:
        patch.setattr(
            checkpoint, "_identity", lambda *given: {k: v for k, v in whole(*given).items() if k not in identity_lacks}
        )
        first = run(5, True)
    with pytest.raises(ParameterError, match="--refit was 'True' and is not set"):
        run(5, False)
    with pytest.raises(ParameterError, match="num_boost_round was 5 and is 9"):
        run(9, True)
    again = run(5, True)
    assert (trees(again.model), again.metrics["valid"]) == (trees(first.model), first.metrics["valid"])


def test_the_report_has_the_recipe_and_the_periods(sales, tmp_path):
    xgb_magics.evaluate(quick(sales, "units", valid="28d", **BY_TIME), sales).to_html(tmp_path / "page.html")
    page = html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "<td>--valid</td><td>28d</td>" in page
    assert "280 rows, with 'day' from 2024-06-21 to 2024-07-18" in page


def test_the_intercept_of_an_exposure_does_not_see_the_validation_rows(sales):
    rows = sales.selectExpr("day", "x", "store", "1.5 + x AS years", "int(2 + x) * IF(week > 171, 3, 1) AS claims")
    options = {"valid": "28d", "exposure": "years", **BY_TIME}
    plain, run = (
        quick(rows, "claims", {"objective": "count:poisson"}, refit=refit, **options) for refit in (False, True)
    )
    assert run.metrics["valid"] == pytest.approx(plain.metrics["valid"], rel=1e-5)
    assert run.model.predictor.metadata.intercept > plain.model.predictor.metadata.intercept + 0.2


def test_a_search_refits_its_best_trial(sales):
    search = xgb_magics.tune(sales, "units", params=EARLY, trials=2, valid="28d", refit=True, progress=False, **BY_TIME)
    assert (search.rows, search.model.categories["store"][0]) == ({"train": 2000}, "new")
    assert "--valid 28d --time day --refit" in search.cell()


def test_a_scheduled_forecast_from_the_command_line(sales, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales.drop("week").write.parquet(data := str(tmp_path / "sales"))
    first = f"train {data} --label units --time day --valid 28d --refit -p early_stopping_rounds=3 -o overall"
    assert not main(first.split())
    assert not main(f"train {data} --like overall --per store --fallback overall -o each".split())
    assert not main(f"train {data} --like each --no-refit -o again".split())
    assert not main(f"train {data} --like each --no-per -o one".split())
    overall, each, again, one = map(xgb_magics.load_model, ("overall", "each", "again", "one"))
    # The new store has no rows before its latest 28 days.
    record = {"store": "new", "x": 0.5}
    assert (list(each), each.predict(record), again.predict(record)) == (["s0", "s1"], *[overall.predict(record)] * 2)
    alone = quick(
        sales.where("store = 's1'"), "units", each.params, valid="28d", refit=True, workers=1, time="day", features="x"
    )
    assert trees(each["s1"]) == trees(alone.model) != trees(again["s1"])
    assert ("refit" in again.recipe, type(one), one.recipe["refit"]) == (False, xgb_magics.Model, True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"refit": True}, ParameterError, "--refit .* Add --valid"),
        ({"valid": "28d"}, DataError, "add --time"),
        ({"valid": "2y", "time": "day"}, DataError, "--valid 2y leaves no rows to train on"),
        ({"valid": "2w", "time": "week"}, ParameterError, "so --valid is a plain number"),
        ({"valid": "x > 5", "refit": True}, DataError, "--valid holds no rows"),
        ({"fallback": "model"}, ParameterError, "groups of --per"),
    ],
)
def test_mistakes_are_named(sales, options, error, message):
    with pytest.raises(error, match=message):
        quick(sales, "units", features="x", **options)
