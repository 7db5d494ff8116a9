"""What scikit-learn, SciPy and NumPy say of scored rows."""

import numpy as np
import pytest
from sklearn import metrics


def binary_metrics(truth, chances, weight=None):
    truth, weight = np.asarray(truth, bool), np.ones(len(truth)) if weight is None else np.asarray(weight)
    weighted = {"sample_weight": weight}
    fall_out, recall, _ = metrics.roc_curve(truth, chances, **weighted)
    rate = np.average(truth, weights=weight)
    return {
        "auc": metrics.roc_auc_score(truth, chances, **weighted),
        "average_precision": metrics.average_precision_score(truth, chances, **weighted),
        "ks": np.abs(recall - fall_out).max(),
        "logloss": metrics.log_loss(truth, chances, **weighted),
        "brier": metrics.brier_score_loss(truth, chances, **weighted),
        "accuracy": metrics.accuracy_score(truth, chances > 0.5, **weighted),
        "baseline_accuracy": max(rate, 1 - rate),
        "base_rate": rate,
        "mean_prediction": np.average(chances, weights=weight),
    }


def assert_has(found, expected, tolerance=1e-7):
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=tolerance, rel=tolerance)


def assert_binary_agrees(result, rows, truth, chances, weight=None, tolerance=1e-7):
    """The metrics of all rows, and of each segment with both classes."""
    truth, weight = np.asarray(truth), np.ones(len(rows)) if weight is None else np.asarray(weight)
    assert_has(result.metrics, binary_metrics(truth, chances, weight), tolerance)
    for segment in result.segments.to_dict("records"):
        column = rows[segment["by"]]
        own = (column.isna() if segment["value"] is None else column == segment["value"]).to_numpy()
        assert segment["rows"] == own.sum()
        if len(set(truth[own])) == 2:
            assert_has(segment, binary_metrics(truth[own], chances[own], weight[own]), tolerance)
