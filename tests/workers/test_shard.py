"""A worker's rows from blocks to batches, against plain sorting, whatever the blocks, threads and memory."""

import contextlib
import gc

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

from xgb_magics.core import protocol
from xgb_magics.schema.columns import TRAIN, VALID, Feature, Schema
from xgb_magics.worker.boosting import final_metrics
from xgb_magics.worker.ingest.block import EncodedBlock
from xgb_magics.worker.matrix import shard, sorting, split, store
from xgb_magics.worker.system import buffers

SCHEMA = Schema((Feature("x", "number"), Feature("word", "text", True)), "y", "float")
WORDS = ["a", "b", "c"]
BUILD = protocol.Build([[], WORDS], ["train", "valid"], 256, "", 0, [1, 1], None, False)


@pytest.fixture(scope="module", autouse=True)
def small_sizes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard, "BATCH_BYTES", 8 * 100)
        patch.setattr(shard, "WINDOW_BYTES", 8 * 30)
        patch.setattr(shard, "STRETCH_BYTES", 1)
        patch.setattr(sorting, "RANGE_ROWS", 70)
        yield


def drawn(count, keys=0, seed=0):
    """With ``keys``, one of them has most of the rows."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"hash": random.integers(0, 2**64, count, np.uint64), "x": np.arange(count, dtype=np.float32)})
    if keys:
        rows["key"] = random.integers(0, 2**64, keys, np.uint64)[random.zipf(2, count) % keys]
    return rows.assign(label=rows["x"] / 2.0, word=random.integers(-1, 3, count), role=random.random(count) < 0.1)


def blocks_of(rows, size):
    """Each has the words in an order of its own."""
    for start in range(0, len(rows), size):
        part, order = rows[start : start + size], np.roll(range(3), start)
        codes = np.append(np.argsort(order), np.nan)[part["word"]]
        columns = {name: part[name].to_numpy() for name in ("hash", "key", "label") if name in part}
        columns["role"] = part["role"].to_numpy(np.int8)
        features = np.column_stack([part["x"], codes]).astype(np.float32)
        yield EncodedBlock(features, columns, {"1": [WORDS[index] for index in order]}, {}).to_bytes()


@contextlib.contextmanager
def divided(rows, size=50, threads=1, memory_bytes=None):
    with contextlib.closing(shard.Shard(SCHEMA, threads, memory_bytes)) as own:
        own.load(blocks_of(rows, size))
        own.split(protocol.Split([], 0, 0, 0, []))
        yield own


@settings(max_examples=40)
@given(
    st.integers(0, 900),
    st.sampled_from([0, 1, 3, 200]),
    st.integers(1, 300),
    st.sampled_from([1, 3]),
    st.sampled_from([0, 2000, 10**6]),
)
def test_batches_hold_each_sets_rows_in_canonical_order(count, keys, size, threads, memory_bytes):
    rows = drawn(count, keys, seed=size)
    ordered = rows.sort_values(["key", "hash"] if keys else "hash")
    with divided(rows, size, threads, memory_bytes) as own:
        for role in (TRAIN, VALID):
            batches, wanted = list(own.batches(role, BUILD)), ordered[ordered["role"] == role]
            features = np.concatenate([batch.read() for batch in batches])
            np.testing.assert_array_equal(features, wanted[["x", "word"]].replace({"word": {-1: np.nan}}))
            np.testing.assert_array_equal(np.concatenate([each.info["label"] for each in batches]), wanted["label"])
            assert [len(batch.read()) for batch in batches[:-1]] == [100] * (max(len(wanted) - 1, 0) // 100)


@pytest.mark.parametrize("keys", [0, 2])
def test_rows_are_written_once_and_read_once_a_pass(monkeypatch, keys):
    read, read_into = [], store._read_into
    with divided(drawn(5000, keys), memory_bytes=0) as own:
        monkeypatch.setattr(store, "_read_into", lambda rows, *at: (read.append(rows.nbytes), read_into(rows, *at)))
        rows = sum(len(batch.read()) for batch in own.batches(TRAIN, BUILD))
        assert sum(file.tell() for file in own.store._files.values()) == 5000 * 8
    assert rows * 8 <= sum(read) <= 5000 * 8


def test_rows_in_memory_can_be_spilled_later():
    with divided(drawn(500), memory_bytes=10**6) as own:
        batches = list(own.batches(TRAIN, BUILD))
        before = [batch.read() for batch in batches]
        assert (own.store.held_bytes, own.store._files) == (500 * 8, {})
        own.store.spill()
        assert own.store.held_bytes == 0
        np.testing.assert_equal([batch.read() for batch in batches], before)


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), max_size=20), max_size=6), st.integers(1, 5))
def test_the_lowest_draws_are_exact_however_the_rows_are_cut(parts, size):
    lowest = split.LowestOfClasses(3, size)
    for part in parts:
        strata, draws = np.array(part, np.uint64).reshape(-1, 2).T
        lowest.add(*lowest.among(strata.astype(np.int16), draws))
    pairs = {pair for part in parts for pair in part}
    assert lowest.by_class() == [sorted(draw for own, draw in pairs if own == index)[:size] for index in range(3)]


def test_a_buffer_is_used_again_only_when_no_view_of_it_is_left():
    buffers.release()
    first = buffers.empty_matrix(2**18, 2)
    address, view = first.ctypes.data, first[5:][:, 0]
    del first
    gc.collect()
    second = buffers.empty_matrix(2**18, 2)
    assert not np.shares_memory(second, view)
    del view
    assert buffers.empty_matrix(2**18, 2).ctypes.data == address


def test_final_metrics_over_blocks_do_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr(final_metrics, "BLOCK_VALUES", 64)
    values, label, weight = np.random.default_rng(0).random((3, 1000), np.float32)
    matrix, params = xgboost.DMatrix(values[:, None], label, weight=weight), {"objective": "reg:squarederror"}
    booster = xgboost.train(params, matrix, 2)
    one, three = (final_metrics.Judge(params, 0, threads=n).judge(booster, matrix, False).metrics for n in (1, 3))
    assert one == three
    assert one["mae"] == pytest.approx(np.average(np.abs(booster.predict(matrix) - label), weights=weight))
