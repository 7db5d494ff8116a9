"""Parquet as pandas writes it over the years, read by Spark and streamed from the driver."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xgb_magics import DataError
from xgb_magics.data import sources
from xgb_magics.data.request import DataRequest
from xgb_magics.data.selection import select
from xgb_magics.schema.column_use import ColumnUse
from xgb_magics.storage.listings import listing_of

pytestmark = pytest.mark.old_spark


@pytest.fixture(params=["by Spark", "streamed"])
def opened(request, spark, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(
            sources, "files_on_driver", lambda _, name: [f.path for f in listing_of(spark, name).files()]
        )
    return lambda path, **use: sources.open_source(spark, str(path), use=ColumnUse(**use))


def write(folder, name, **columns):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name)


def values(source, *names):
    return sorted(map(tuple, source.frame.select(*names).collect()), key=str)


def test_columns_come_go_and_widen(opened, tmp_path):
    write(tmp_path, "year=2023/a.parquet", n=pa.array([1], pa.int32()), old=[1.5], note=[None], shop=[2**60 + 1], w=[1])
    write(tmp_path, "year=2024/a.parquet", n=[2**40], new=["x"], note=["late"], shop=[7.0], w=[2.5])
    for path in (tmp_path, tmp_path / "*" / "*.parquet"):
        assert values(opened(path, keys=["shop"]), "n", "old", "new", "note", "shop", "w", "year") == [
            (1, 1.5, None, None, 2**60 + 1, 1.0, 2023),
            (2**40, None, "x", "late", 7, 2.5, 2024),
        ]


def test_a_column_that_is_null_in_a_whole_file_takes_the_type_of_the_others(opened, tmp_path):
    write(tmp_path, "a.parquet", n=[1], note=[None])
    write(tmp_path, "b.parquet", n=[2], note=["late"])
    assert values(opened(tmp_path), "n", "note") == [(1, None), (2, "late")]


def test_types_that_do_not_fit_together_name_the_column_and_both_files(opened, tmp_path):
    write(tmp_path, "a.parquet", zip=[1])
    write(tmp_path, "b.parquet", zip=["01"])
    with pytest.raises(DataError, match=r"'zip' is of type int64 in .*a\.parquet.*string in .*b\.parquet"):
        opened(tmp_path).trust("zip", "")


def test_folders_are_hidden_as_in_spark_and_a_key_keeps_its_zeros(opened, tmp_path):
    for branch in ("01", "001"):
        write(tmp_path, f"_day=2024-01-01/branch={branch}/a.parquet", x=[1])
    (tmp_path / "_day=2024-01-01/branch=01/b.parquet._COPYING_").write_text("half")
    day = datetime.date(2024, 1, 1)
    assert values(opened(tmp_path, keys=["branch"]), "_day", "branch") == [(day, "001"), (day, "01")]
    assert values(opened(tmp_path), "branch") == [(1,), (1,)]


def test_what_spark_cannot_read_is_refused_only_where_it_is_used(spark, tmp_path):
    odd = {"at": pa.array([1], pa.timestamp("ns")), "half": np.ones(1, np.float16), "clock": [datetime.time(9)]}
    write(tmp_path, "a.parquet", x=[1.5], y=[2.5], **odd)
    if spark.version.startswith("3."):
        with pytest.raises(DataError, match="'half' is of type float16"):
            sources.open_source(spark, str(tmp_path))
        del odd["half"]
        write(tmp_path, "a.parquet", x=[1.5], y=[2.5], **odd)
    rows = select(spark, DataRequest.of(str(tmp_path), label="y", exclude=list(odd))).frame
    assert rows.first()["label"] == 2.5
    for options in ({}, {"categorical": "at"}, {"features": "x", "time": "at"}, {"features": "x", "split_by": "at"},
                    {"features": "x", "valid": "at > '2024-01-01'"}):  # fmt: skip
        with pytest.raises(DataError, match=r"'at' has times in nanoseconds.*coerce_timestamps"):
            select(spark, DataRequest.of(str(tmp_path), label="y", **options))


def test_pandas_index_is_a_feature_only_where_it_is_named(spark, tmp_path):
    rows = pd.DataFrame({"id": [5, 3], "x": [1.0, 2.0], "y": [0.5, 1.5]}, index=[9, 4]).set_index("id", append=True)
    rows.to_parquet(path := str(tmp_path / "rows.parquet"))
    for named, features in ((None, ["x"]), ("*", ["x"]), (["x", "id"], ["x", "id"])):
        selection = select(spark, DataRequest.of(path, label="y", features=named))
        assert [own.name for own in selection.schema.features] == features
        assert len(selection.notes) == ("id" not in features)


def test_structs_and_long_numbers_are_never_changed_to_fit(spark, tmp_path):
    write(tmp_path, "a.parquet", id=[2**53 + 1], x=[1], pair=[{"a": 1, "b": 2}], wait=pa.array([5], pa.duration("ns")))
    write(
        tmp_path,
        "b.parquet",
        id=[7.0],
        x=[2.5],
        pair=[{"b": 2, "a": 1}],
        v=pa.array([[1.0]], pa.list_(pa.float64(), 1)),
    )
    source = sources.open_source(spark, str(tmp_path))
    assert (source.unreadable, values(source, "x", "wait", "v")) == (("pair",), [(1.0, 5, None), (2.5, None, [1.0])])
    with pytest.raises(Exception, match="too long for a float"):
        values(source, "id")


def test_a_pattern_or_a_filter_reads_what_spark_alone_would(spark, tmp_path):
    write(tmp_path, "held/k=1/a.parquet", k=["001"])
    for name in ("mixed/k=1/a.parquet", "mixed/rest/a.parquet", "with [1]/k=1/a.parquet", "other/b.parquet"):
        write(tmp_path, name, x=[1])
    for name in ("other/_committed_1", "other/a.json"):
        (tmp_path / name).write_text("{}")
    for name, rows in (("held", [("001",)]), ("mixed", [(1,), (1,)]), (r"with \[1\]", [(1, 1)])):
        assert values(sources.open_source(spark, f"{tmp_path}/{name}/*/*.parquet"), "*") == rows
    assert (
        sources.open_source(
            spark, f"{tmp_path}/other", "parquet", options={"pathGlobFilter": "*.parquet"}
        ).frame.count()
        == 1
    )


def test_a_filter_with_choices_picks_files_whose_types_differ(spark, tmp_path):
    for name, value in (("a.parquet", 1), ("b.pq", 2.5), ("c.old", 3)):
        write(tmp_path, name, x=[value])
    source = sources.open_source(spark, str(tmp_path), options={"pathGlobFilter": "*.{parquet,pq}"})
    assert values(source, "x") == [(1.0,), (2.5,)]


def test_files_under_the_home_folder_are_recorded_by_their_address(opened, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, "loans/a.parquet", x=[1])
    write(tmp_path, "loans/b.parquet", x=[2.5])
    assert opened("~/loans").origin == f"file:{tmp_path}/loans"
