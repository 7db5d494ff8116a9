"""Writes synthetic raw files, so that the example runs with no download."""

from __future__ import annotations

import functools
import math
import numbers
import os

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from ..core.errors import DataError, ParameterError
from ..storage import files
from . import simulation

MOST_ROWS = 10**10
CHUNKS_A_FILE = 5

cloudpickle.register_pickle_by_value(simulation)


def generate(spark: SparkSession, folder: str | os.PathLike[str], rows: int = 1_000_000, seed: int = 0) -> str:
    """Writes synthetic loans in Fannie Mae's layout of today, and returns their path, for ``read``.

    Args:
        spark: the session.
        folder: they go into a subfolder of it, named after the rows and the seed. If that is already there, it is
            kept. Nothing else is touched.
        rows: the least number of monthly rows. There are a few more, so that every loan is whole.
        seed: the same one gives the same loans.

    Example:
        >>> path = mortgage.generate(spark, "loans", rows=100_000)
    """
    for name, value, least, most in (("rows", rows, 1, MOST_ROWS), ("seed", seed, 0, 2**63)):
        if not isinstance(value, numbers.Real) or value % 1 or not least <= value <= most:
            raise ParameterError(f"{name} must be a whole number from {least} to {most:,}, but is {value!r}.")
    if not os.fspath(folder):
        raise DataError("The folder's name is empty. Give one, such as data.")
    rows, seed = int(rows), int(seed)
    path = f"{os.fspath(folder).rstrip('/')}/synthetic-{rows}-rows-seed-{seed}"
    if not files.exists(spark, path):
        chunks = math.ceil(rows / simulation.CHUNK_ROWS)
        numbered = spark.range(0, chunks, 1, max(math.ceil(chunks / CHUNKS_A_FILE), min(chunks, 4)))
        lines = numbered.mapInArrow(functools.partial(simulation.simulate, rows=rows, seed=seed), "line string")
        files.write(lines, path, "text")
    return path
