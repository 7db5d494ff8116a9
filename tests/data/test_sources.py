"""The other forms that data comes in."""

import pandas as pd
import pytest

from xgb_magics import DataError
from xgb_magics.api.predict import predict
from xgb_magics.data.selection import DataRequest, select
from xgb_magics.data.sources import open_source
from xgb_magics.storage import files

from support.quick import quick


def features(spark, data, **options):
    return [feature.name for feature in select(spark, DataRequest.of(data, **options)).schema.features]


def test_a_query(spark, frame):
    frame.createOrReplaceTempView("shop")
    run = quick(
        "SELECT a, city, bought FROM shop WHERE id < 2000; ",
        "bought",
        valid="-- the rest\nwith rest as (select * from shop where id / 1000 >= 2) select * from rest",
    )
    assert run.rows == {"train": 2000, "valid": 1000}
    assert predict(run, "select a, city from shop limit 7").count() == 7
    with pytest.raises(DataError, match=r"The query .* cannot be run"):
        quick("WITH one AS (SELECT 1) INSERT INTO shop SELECT * FROM shop", "bought")


def test_patterns_of_names(spark):
    data = pd.DataFrame(0, range(2), ["bureau_b", "Bureau_a", "bureau_y", "x[1]", "a*", "ab"])
    assert features(spark, data, label="bureau_y", features=["bureau_*", "x[*"]) == ["bureau_b", "Bureau_a", "x[1]"]
    assert features(spark, data, label="ab", exclude="bureau*,x*") == features(spark, data, label="ab", features="a*")
    with pytest.raises(DataError, match=r"no column 'credit_\*'"):
        features(spark, data, label="ab", features="credit_*")


def test_sparse_pandas_columns(spark, table):
    data = pd.get_dummies(table[["city", "bought"]], sparse=True)
    rows = select(spark, DataRequest.of(data, label="bought", features="city_Oslo")).frame.collect()
    assert sum(row.numbers[0] for row in rows) == (table["city"] == "Oslo").sum()


@pytest.mark.slow
def test_libsvm_in_a_folder_with_a_colon(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "run 12:30").mkdir()
    (folder / "all.libsvm").write_text("0 1:1 9:2\n1 2:1\n" * 20)
    (tmp_path / "narrow.svm").write_text("1 2:1\n0 1:1\n")
    run = quick("run 12:30", "label", test="narrow.svm")
    assert run.metrics["test"]["accuracy"] == 1
    assert [row.prediction for row in predict(run, "narrow.svm").collect()] == [1, 0]
    predict(run, "narrow.svm", to_path="run 12:30/scored 12:31")
    assert len(pd.read_parquet(folder / "scored 12:31")) == 2
    pd.DataFrame({"x": [1], "y": [2]}).to_csv(folder / "at 12:30.csv", index=False)
    pd.DataFrame({"x": [1], "y": [2]}).to_parquet(folder / "rows.parquet")
    for name in ("run 12:30/rows.parquet", folder / "rows.parquet"):
        assert select(spark, DataRequest.of(name, label="y")).frame.count() == 1
    with pytest.raises(DataError, match="a colon in its own name"):
        select(spark, DataRequest.of(folder / "at 12:30.csv", label="y"))


def test_a_stream_is_refused(spark, frame):
    stream = spark.readStream.format("rate").load()
    with pytest.raises(DataError, match="the data is a stream"):
        quick(stream, "value")
    with pytest.raises(DataError, match="the --valid data is a stream"):
        quick(frame, "bought", valid=stream)


@pytest.mark.slow
def test_sparks_reader_is_asked_where_hadoop_may_not_look(spark, table, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError("No credentials")

    monkeypatch.setattr("xgb_magics.storage.hadoop.HadoopFiles.__init__", refuse)
    (tmp_path / "rows").mkdir()
    table.to_parquet(tmp_path / "rows" / "part.parquet")
    assert open_source(spark, tmp_path / "rows").frame.count() == len(table)
    (tmp_path / "rows" / "_delta_log").mkdir()
    (tmp_path / "rows" / "_delta_log" / "0.json").write_text("{}")
    assert files.locate(spark, str(tmp_path / "rows"), None)[1] == "delta"
