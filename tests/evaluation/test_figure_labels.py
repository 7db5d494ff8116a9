"""A figure says which class, threshold and segments it is of."""

import numpy as np
import pandas as pd
import pytest

from xgb_magics import ParameterError, evaluate
from xgb_magics.core.text.names import abbreviated
from xgb_magics.views import palette
from xgb_magics.views.evaluation import text

from support.processes import train_on_processes
from support.tables import make_table

ROWS = make_table()


def titles(figure):
    return [each.text.replace("<br>", " ")[3:-4] for each in figure.layout.annotations]


@pytest.fixture(scope="module")
def model():
    return train_on_processes(ROWS, "bought").model


@pytest.mark.parametrize("threshold", [None, 0.15])
def test_the_confusion_matrix_and_the_accuracy_name_their_threshold(model, threshold):
    result = evaluate(model if threshold is None else model.with_threshold(threshold), ROWS)
    assert titles(result.plot(["roc", "confusion"])) == [
        "ROC curve",
        f"Confusion matrix at the threshold {threshold or 0.5}",
    ]
    assert f"at the model's threshold, {threshold or 0.5}. Quote average_precision" in repr(result)
    with pytest.raises(ParameterError, match="There is no figure 3"):
        result.plot(3)


@pytest.mark.parametrize(
    ("label", "params", "headline", "named", "shap"),
    [
        ("size", {}, "Class 'medium', the commonest", "for class 'medium'", "medium"),
        (
            "amount",
            {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]},
            "predicted 0.5 quantile",
            " 0.5",
            "0.5",
        ),
    ],
)
def test_all_figures_of_several_outputs_are_of_one_which_they_name(label, params, headline, named, shap):
    result = evaluate(train_on_processes(ROWS, label, params).model, ROWS, by="city")
    assert headline in repr(result)
    assert named in repr(result).partition("By city")[2]
    assert named in titles(result.plot("segments"))[0]
    assert f"SHAP value for {shap}" in result.plot("shap").layout.xaxis2.title.text


def test_segments_say_what_they_leave_out_and_hours_have_different_ticks(model):
    hours = pd.Timestamp("2024-03-01") + pd.to_timedelta(ROWS.id % 12, unit="h")
    result = evaluate(model, ROWS.assign(shop=(ROWS.id % 41).map("s{}".format), hour=hours), by=["shop", "hour"])
    assert titles(result.plot("segments"))[0] == "Mean by shop: the largest 20 of 41"
    assert all(f">03-01 {hour}:00</span>" in result._repr_html_() for hour in ("02", "09"))


def test_a_numbers_lowest_values_are_blue_and_only_categories_and_missing_values_are_grey(model):
    result = evaluate(model, ROWS)
    row = result.shap.feature.tolist().index("a")
    ranked, grey = result.plot("shap").data[1 + 2 * row : 3 + 2 * row]
    assert (ranked.marker.color[0], ranked.marker.colorscale[0][1], grey.x) == (0, palette.BLUE, ())


def test_long_names_that_begin_alike_get_different_labels():
    start, end = "customer_transactions_rolling_window_", "_of_amount_in_euros_by_merchant"
    names = [f"{start}{middle}{end}" for middle in ("7d_mean", "7d_sum", "30d_mean")] + [
        start + own for own in ("mean", "mode")
    ]
    labels = abbreviated(names)
    assert len(set(labels)) == len(names)
    assert max(map(len, labels)) <= 40


def test_a_quantile_is_judged_by_its_coverage_in_bands_and_segments():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.uniform(size=8000), "shop": random.choice(["a", "b"], 8000)})
    rows["y"] = 5 * rows["x"] + random.normal(size=8000)
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.9, "max_depth": 2, "num_boost_round": 40}
    model = train_on_processes(rows, "y", params, features=["x"]).model
    result, predicted = evaluate(model, rows, by="shop"), model.predict(rows)
    covered, bands = rows["y"] <= predicted, result.calibration
    by_band = covered.groupby(bands["lowest"].searchsorted(predicted, "right")).mean()
    assert list(bands["coverage"]) == pytest.approx(list(by_band))
    figure = result.plot("calibration", "segments", "residuals")
    assert titles(figure) == [
        "Coverage of the 0.9 quantile",
        "Coverage of the 0.9 quantile by shop",
        "Residuals for the level 0.9",
    ]
    assert list(figure.data[0].y) == list(result.plot("segments").data[-1].x) == [0.9, 0.9]
    assert next(iter(result.metrics)) == "quantile"
    assert list(figure.data[2].x) == pytest.approx(list(covered.groupby(rows["shop"]).mean()))
    assert "observed" not in repr(result) + result._repr_html_()


def test_the_bands_of_three_classes_say_what_they_are_of(tmp_path):
    model = train_on_processes(ROWS, "size").model
    assert titles(evaluate(model, ROWS.drop(columns="size")).plot("scores")) == [
        "Scores, each row's highest probability"
    ]
    evaluate(model, ROWS).to_html(tmp_path / "page.html")
    assert "<th>highest probability</th><th>accuracy</th>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_comparison_leads_with_its_verdict_names_the_baseline_and_counts_all_segments(model, tmp_path):
    train_on_processes(ROWS, "bought", {"num_boost_round": 1}).model.save(tmp_path / "old")
    rows = make_table(seed=1).assign(part=lambda rows: rows["id"].clip(upper=3))
    result = evaluate(model, rows, baseline=tmp_path / "old", by="part")
    assert repr(result).splitlines()[1] == result.verdict
    assert f"Baseline: {tmp_path / 'old'} (Model of 'bought': binary:logistic, 1 round," in repr(result)
    assert "Of 4 values of 'part', it is better in 1 ('3') and worse in 0. In 3, there are too few" in repr(result)
    assert "baseline_accuracy" not in repr(result) + result._repr_html_()
    assert "baseline_accuracy (commonest class)" in repr(evaluate(model, rows))


def test_a_cost_with_no_label_is_remarked_on(model):
    assert "--cost cannot choose a threshold" in repr(evaluate(model, ROWS.drop(columns="bought"), cost="fn=9,fp=1"))


def test_a_feature_that_drifts_alone_also_drifts_among_many_and_is_marked():
    def made(seed):
        rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(8000, 14))).add_prefix("x")
        return rows.assign(y=rows.iloc[:, :9].sum(axis=1) > 0)

    model, fresh = train_on_processes(made(0), "y", features=list(made(0))[:-1], valid=0.2).model, made(1)
    alone = fresh.assign(x0=fresh["x0"] + 0.3)
    among_many = alone.assign(**{f"x{at}": fresh[f"x{at}"] + (-1) ** at for at in range(1, 9)})
    assert evaluate(model, alone)._report.drifted == ["x0"]
    report = evaluate(model, among_many)._report
    table = text.marked_drift(report)
    assert sorted(table["feature"][table["drifted"] == "yes"]) == [f"x{at}" for at in range(9)]
