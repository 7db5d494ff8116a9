"""Data and models at an address that only Hadoop reaches. Its viewfs stands for HDFS and the object stores."""

import gzip
import uuid
import zlib

import pytest

from xgb_magics import DataError, ModelError, load_model
from xgb_magics.data.sources import open_source
from xgb_magics.storage import files
from xgb_magics.storage.listings import listing_of

from support.processes import train_on_processes

pytestmark = pytest.mark.old_spark


@pytest.fixture
def lake(spark, tmp_path):
    """The address of ``tmp_path``."""
    name = f"lake{uuid.uuid4().hex[:8]}"
    spark.conf.set(key := f"fs.viewfs.mounttable.{name}.link./data", tmp_path.as_uri())
    yield f"viewfs://{name}/data"
    spark.conf.unset(key)


def test_a_model_is_saved_replaced_and_loaded(lake, table, tmp_path):
    model = train_on_processes(table, "bought", workers=1).model
    for _ in range(2):
        model.save(f"{lake}/models/shop")
    assert sorted(path.name for path in (tmp_path / "models/shop").glob("[!.]*")) == ["metadata.json", "model.ubj"]
    assert load_model(f"{lake}/models/shop").booster.save_raw() == model.booster.save_raw()
    with pytest.raises(ModelError, match=r"cannot be saved.*mount"):
        model.save(f"{lake}-unmounted/shop")


@pytest.mark.parametrize(("ending", "compress"), [("", bytes), (".gz", gzip.compress), (".deflate", zlib.compress)])
def test_the_start_of_a_file_is_decompressed(spark, lake, tmp_path, ending, compress):
    (tmp_path / f"rows.csv{ending}").write_bytes(compress(b"a,b\n" + b"1,2\n" * 100_000))
    assert list(listing_of(spark, lake).beginnings(6)) == [(f"{lake}/rows.csv{ending}", b"a,b\n1,")]


@pytest.mark.parametrize("is_local", [True, False])
def test_a_pattern_matches_the_files_that_spark_reads(spark, lake, tmp_path, is_local):
    for name in ("2023/a.csv", "2024/b.csv", "2024/c [1].csv", "2024/_SUCCESS", "2024/_temporary/d.csv", "2025/e.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text("" if name.endswith("SUCCESS") else name)
    root = tmp_path if is_local else lake
    for pattern in ("202{3,4}", "*/[^a].csv", "20?[4-5]/*.csv", "{2023/a,2025/*}.csv", r"*/c \[1\].csv"):
        read = sorted(row.value for row in spark.read.text(f"{root}/{pattern}").collect())
        found = listing_of(spark, f"{root}/{pattern}").walk()
        assert ["/".join(address.split("/")[-2:]) for address, size in found if size] == read
    assert not listing_of(spark, f"{root}/2026/*.csv").has_matches()
    assert not listing_of(spark, f"{root}/2023/a.csv/*").has_matches()


def test_a_result_is_written_once_and_read_back(spark, lake, tmp_path):
    files.write(spark.range(5), f"{lake}/scores.csv")
    assert (tmp_path / "scores.csv").read_text().split() == ["id", "0", "1", "2", "3", "4"]
    assert open_source(spark, f"{lake}/scores.csv").frame.count() == 5
    with pytest.raises(DataError, match="already exists"):
        files.write(spark.range(5), f"{lake}/scores.csv")


def test_a_changed_file_changes_the_fingerprint(spark, lake, tmp_path):
    (tmp_path / "rows.csv").write_text("a\n1\n")
    before = listing_of(spark, lake).fingerprint()
    assert listing_of(spark, lake).fingerprint() == before
    (tmp_path / "rows.csv").write_text("a\n12\n")
    assert listing_of(spark, lake).fingerprint() != before


def test_footers_are_read_through_hadoop(spark, lake, table, tmp_path):
    for name, kind in (("a", "int64"), ("b", "float64")):
        table[["id"]].head(2).astype(kind).to_parquet(tmp_path / f"{name}.parquet")
    assert sorted(row.id for row in open_source(spark, lake).frame.collect()) == [0.0, 0.0, 1.0, 1.0]


def test_only_the_files_own_endings_choose_its_separator_and_compression(spark, tmp_path):
    files.write(spark.range(1).selectExpr("id", "id AS same"), str(path := tmp_path / "from.tsv" / "SCORES.CSV.GZ"))
    assert gzip.decompress(path.read_bytes()).split() == [b"id,same", b"0,0"]
