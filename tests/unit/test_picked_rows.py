"""Rows that Spark has picked by their place in Parquet files, as pyarrow fetches them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xgb_magics import DataError
from xgb_magics.worker.ingest import parquet

ROWS = 60


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("picks") / name for name in ("one 50%.parquet", "two.parquet")]
    for number, path in enumerate(paths):
        pq.write_table(pa.table({"value": np.arange(ROWS) + 100 * number}), path, row_group_size=25)
    return [path.as_uri() for path in paths]


def fetched(files, picks, batch_rows=7):
    columns = {"file": [files[file] for file, _ in picks], "row": [row for _, row in picks], "key": range(len(picks))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "CHUNK_BYTES", 4 * 28)
        batches = parquet._fetch(pa.table(columns).to_batches(batch_rows), parquet._Cursor({"f0": "value"}))
        return [row for batch in batches for row in batch.to_pylist()]


@given(st.lists(st.tuples(st.integers(0, 1), st.sets(st.integers(0, ROWS - 1)))), st.integers(1, 50))
def test_any_stretches_of_any_files(files, stretches, batch_rows):
    picks = [(file, row) for file, rows in stretches for row in sorted(rows)]
    expected = [{"f0": 100 * file + row, "key": key} for key, (file, row) in enumerate(picks)]
    assert fetched(files, picks, batch_rows) == expected


def test_a_file_that_has_shrunk_is_named(files):
    with pytest.raises(DataError, match=r"two\.parquet' cannot be read"):
        fetched(files, [(1, ROWS)])
