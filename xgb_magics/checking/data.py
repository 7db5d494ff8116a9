"""The check's data, and the runs that are made on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..model.model import Model
from ..schema.columns import Array
from ..worker.matrix import upload

CITIES = ["Accra", "Köln", "Lima", "Oslo", "Pune", "Quito"]
# A split on 50 categories needs more than one word of bits, and the bins of 20,000 fit in no GPU's shared memory.
CATEGORIES = {
    "city": CITIES,
    "band": [f"b{code:02}" for code in range(50)],
    "zip": [f"z{code:05}" for code in range(20_000)],
}
NUMBERS = ("a", "b")
VALID = "held_out"
ROWS_A_WORKER, MOST_ROWS, QUERY_ROWS, VECTOR_WIDTH = 2000, 400_000, 20, 24
# XGBoost 3.5 changed how categories are split by default, so the check names the way that is harder on a GPU.
PARAMS = {"max_depth": 4, "eta": 0.3, "max_cat_to_onehot": 1, "num_boost_round": 12}


@dataclass(frozen=True)
class Job:
    """One training run of the check. It validates on the rows that the column ``VALID`` marks.

    ``changes`` override the usual parameters.
    """

    table: pd.DataFrame
    label: str = "bought"
    features: tuple[str, ...] = NUMBERS
    changes: Mapping[str, Any] = field(default_factory=dict)
    group: str | None = None
    objective: Callable[[Array, Any], tuple[Array, Array]] | None = None
    init_model: Model | None = None
    external_memory: bool | None = None

    @property
    def params(self) -> dict[str, Any]:
        objective, metric = {
            "bought": ("binary:logistic", "logloss"),
            "amount": ("reg:squarederror", "rmse"),
            "grade": ("rank:ndcg", "ndcg@5"),
        }[self.label]
        return {**PARAMS, "objective": objective, "eval_metric": metric, **self.changes}

    @property
    def columns(self) -> pd.DataFrame:
        """The table's columns that the run reads."""
        return self.table[[*self.features, self.label, VALID, *filter(None, [self.group])]]


def make_table(workers: int, seed: int = 0) -> pd.DataFrame:
    """Every feature bears on the labels, and so does its being missing. All but ``fine`` have few distinct values."""
    rows, random = min(ROWS_A_WORKER * max(workers, 2), MOST_ROWS), np.random.default_rng(seed)
    a, b = random.integers(-20, 20, rows) / 10, random.integers(0, 30, rows).astype(float)
    city, fine = random.choice(CITIES, rows).astype(object), a + random.uniform(0, 0.1, rows)
    lacks_b, lacks_city = random.random((2, rows)) < 0.15
    b[lacks_b], city[lacks_city] = np.nan, None
    by_city = np.where(lacks_city, -1.5, 2.0 * np.isin(city, ["Lima", "Pune"]))
    amount = a + np.where(lacks_b, 2.0, np.sin(b / 4)) + by_city - 0.8 + random.normal(0, 0.5, rows)
    vectors = random.integers(1, 5, (rows, VECTOR_WIDTH)) * (random.random((rows, VECTOR_WIDTH)) < 0.1)
    vectors[:, 3], vectors[:, -1] = np.maximum(np.round(a * 10), 0), by_city > 0
    query = np.arange(rows) // QUERY_ROWS
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "a": a,
            "b": b,
            "fine": fine,
            "city": pd.Series(city, dtype=object),
            "band": pd.Series(np.array(CATEGORIES["band"])[((fine + 2) * 12.5).astype(int).clip(0, 49)], dtype=object),
            "vector": list(vectors.astype(float)),
            "query": query,
            "amount": amount,
            "bought": (amount > 0).astype(np.int64),
            "grade": np.digitize(amount, [-1, 0.5, 2]).astype(np.int64),
            VALID: query % 4 == 0,
        }
    )


def table_with_zip_codes() -> pd.DataFrame:
    """A table whose training rows have all 20,000 codes."""
    codes = np.array(CATEGORIES["zip"])
    table = make_table(2 * len(codes) // ROWS_A_WORKER)
    return table.assign(zip=pd.Series(codes[(~table[VALID]).cumsum() % len(codes)], dtype=object))


def wide_table(workers: int) -> pd.DataFrame:
    """A table with so many ``extra`` features that each worker's rows are scattered on its GPU."""
    table = make_table(4 * workers)
    count = math.ceil(1.1 * upload.LEAST_BYTES * workers / (4 * len(table)))
    extra = np.random.default_rng(0).integers(0, 2, (len(table), count)).astype(np.float32)
    return table.join(pd.DataFrame(extra).add_prefix("extra"))


def one_above_the_label(margins: Any, matrix: Any) -> tuple[Any, Any]:
    """Squared error against the label plus one, so a run that ignored it would be noticed. It uses no global name."""
    return margins - (matrix.get_label() + 1), margins * 0 + 1
