import datetime
import gzip
import re
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xgb_magics import DataError, mortgage, runs
from xgb_magics.mortgage import demo, reader
from xgb_magics.mortgage.simulation import chunk_lines

from support.guides import ACQUIRED, PERFORMED
from support.quick import at_round

LINES = chunk_lines(0, 300, 0).to_pylist()


def line(loan, month, status, balance, score):
    fields = LINES[0].split("|")
    fields[1:3] = str(loan), f"{month % 12 + 1:02}{2000 + month // 12}"
    fields[39], fields[11], fields[23] = status, balance, str(score)
    return "|".join(fields)


def etl(spark, path):
    return sorted(mortgage.read_features(spark, path).collect(), key=lambda row: row[:2])


@pytest.mark.parametrize(("folder", "counts"), [("raw-108", (704, 8, 111)), ("raw-2007Q3", (8950, 176, 797))])
@pytest.mark.slow
def test_the_reference_counts(spark, real_data, folder, counts):
    rows = etl(spark, real_data / "mortgage" / folder)
    assert list(rows[0].asDict()) == ["loan_id", "month", *mortgage.FEATURES, "delinquency_12"]
    assert (len(rows), len({row.loan_id for row in rows}), sum(row.delinquency_12 for row in rows)) == counts


MONTH = st.tuples(
    st.sampled_from(["00", "01", "03", "04", "12", "XX", "", "-1"]), st.sampled_from(["9.50", "9.50", "0.00", ""])
)
HISTORIES = st.lists(st.dictionaries(st.integers(0, 40), MONTH, min_size=1, max_size=12), min_size=40, max_size=40)


@settings(max_examples=5)
@given(HISTORIES)
@pytest.mark.slow
def test_the_label_equals_a_naive_one(spark, tmp_path_factory, histories):
    path = tmp_path_factory.mktemp("histories") / "loans.csv"
    path.write_text(
        "\n".join(line(n, m, *facts, 600 + m) for n, months in enumerate(histories) for m, facts in months.items())
    )
    expected = []
    for loan, months in enumerate(histories):
        kept = {month: status for month, (status, balance) in months.items() if balance == "9.50"}
        for month in sorted(kept):
            bad = any(kept.get(month + ahead) in ("04", "12") for ahead in range(12))
            expected.append((loan, datetime.date(2000 + month // 12, month % 12 + 1, 1), 600 + min(months), int(bad)))
    assert [(r.loan_id, r.month, r.borrower_credit_score, r.delinquency_12) for r in etl(spark, path)] == expected


def test_for_training_leaves_out_open_labels_and_loans_already_behind(spark, tmp_path):
    statuses = ["00", "04", "XX", *["00"] * 12]
    (tmp_path / "loans.csv").write_text("\n".join(line(1, m, status, "5", 700) for m, status in enumerate(statuses)))
    loans = mortgage.for_training(mortgage.features(mortgage.read(spark, tmp_path)))
    assert sorted((row.month.month, row.delinquency_12) for row in loans.collect()) == [(1, 1), (3, 0), (4, 0)]


@pytest.mark.slow
def test_files_as_people_keep_them_give_the_same_rows(spark, tmp_path):
    text = "\n".join(LINES) + "\n"
    # The second part is past what is checked.
    start, rest = text[:20_000], text[20_000:]
    saved = {
        "clean.csv": text.encode(),
        "windows [1].csv": text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "newer.csv.gz": gzip.compress(text.replace("\n", "|7|8\n").encode()),
        "header.csv": ("|".join(f"Field {index}" for index in range(108)) + "\n" + text).encode(),
        "edited.csv": (text.replace("|FRM|", "| FRM |") + "Total" + "|" * 11 + "9.5" + "|" * 96).encode(),
        "spreadsheet.csv": "\n".join(each[:14] + each[14:].removeprefix("0") for each in LINES).encode(),
        "quoted.csv": "\n".join('"' + each.replace("|", '"|"') + '"' for each in LINES).encode(),
        "joined.csv": (start + re.sub(r"(Synthetic Lender .)", r'"\1"', rest).replace("\n", "\r\n")).encode(),
        "stray quote.csv": (start + rest.replace("|\n", '|"\n', 1)).encode(),
        "older/acq/Acquisition_2007Q3.txt": ACQUIRED.replace("\n", "|200703\n").encode(),
        "older/perf/Performance_2007Q3.txt_0": PERFORMED.encode(),
        "empty.csv": b"",
    }
    for name, content in saved.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    clean, every = (mortgage.read(spark, path).collect() for path in (f"{tmp_path}/cl*.csv", tmp_path))
    assert len(clean) == len(LINES)
    assert sorted(map(str, (row for row in every if row.loan_id != 7))) == sorted(map(str, clean * 9))
    # Each loan is there seven times, and must still be read alike from each.
    plain = mortgage.read_features(spark, f"{tmp_path}/{{clean,windows,newer,edited,spreadsheet,joined,stray}}*")
    expected = etl(spark, tmp_path / "clean.csv")
    assert sorted(map(str, plain.collect())) == sorted(map(str, expected * 7))
    others = mortgage.read_features(spark, f"{tmp_path}/{{header,quoted}}*")
    assert sorted(map(str, others.collect())) == sorted(map(str, expected * 2))
    older = [(row.month.month, row.seller_name, row.zip, row.delinquency_12) for row in etl(spark, tmp_path / "older")]
    assert older == [(8, "A BANK, N.A.", 974, 1), (9, "A BANK, N.A.", 974, 1)]


@pytest.mark.slow
def test_damage_past_the_checked_start_makes_its_field_null(spark, tmp_path):
    damaged = [
        line(1, 0, "00", "9.50", 700).replace("|Other|", "|Crédit|"),
        line(2, 0, "late", "9.50", "n/a"),
        line(3, 0, "04", "lost", 700),
        line(3, 1, "00", "9.50", 710),
        # A download that broke off.
        "|".join(line(4, 0, "04", "9.50", 700).split("|")[:24]),
    ]
    (tmp_path / "loans.csv").write_text("\n".join([*LINES, *damaged]), "latin-1")
    rows = [row for row in etl(spark, tmp_path) if row.loan_id < 5]
    found = [(r.loan_id, r.borrower_credit_score, r.current_loan_delinquency_status, r.delinquency_12) for r in rows]
    assert found == [(1, 700, 0, 0), (2, None, None, 0), (3, 700, 0, 0), (4, 700, None, 0)]


@pytest.mark.slow
def test_a_month_that_is_none_is_an_error_or_without_ansi_mode_left_out(spark, tmp_path):
    rows = [*LINES, line(1, 0, "00", "5", 700), line(1, 0, "04", "5", 500).replace("|012000|", "|132000|")]
    (tmp_path / "loans.csv").write_text("\n".join(rows))
    try:
        spark.conf.set("spark.sql.ansi.enabled", "true")
        with pytest.raises(Exception, match="CANNOT_PARSE_TIMESTAMP"):
            mortgage.read_features(spark, tmp_path).collect()
        spark.conf.set("spark.sql.ansi.enabled", "false")
        found = [(row.borrower_credit_score, row.delinquency_12) for row in etl(spark, tmp_path) if row.loan_id == 1]
    finally:
        spark.conf.unset("spark.sql.ansi.enabled")
    assert found == [(700, 0)]


def test_a_file_too_large_for_one_task_is_split(spark, tmp_path, monkeypatch):
    (tmp_path / "loans.csv").write_text("\n".join(LINES))
    spark.conf.set("spark.sql.files.maxPartitionBytes", "20000")
    try:
        whole = mortgage.read(spark, tmp_path).rdd.glom().collect()
        monkeypatch.setattr(reader, "TASK_BYTES", 20_000)
        split = mortgage.read(spark, tmp_path).rdd.glom().collect()
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert len(split) > 1
    assert [[row for part in split for row in part]] == whole


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c\n1,2,3\n", "starts with 'a,b,c': 3 fields between ','"),
        (LINES[0].replace("|", ";"), "108 fields between ';'"),
        (LINES[0].replace(".", ","), "Field 8 .* should be orig_interest_rate"),
        (f"{LINES[0]}\n{LINES[1][:40]}", "rows of 108 fields, and one of"),
        (PERFORMED, "no Acquisition file"),
        (LINES[0].encode("utf-16"), "not text in UTF-8"),
        (zipfile.stringFileHeader, "Unzip it"),
        ("\n", "no file with rows"),
    ],
)
def test_another_file_gets_a_message_saying_what_was_found(spark, tmp_path, content, message):
    (tmp_path / "2017Q1.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    for function in (mortgage.read, mortgage.read_features):
        with pytest.raises(DataError, match=message):
            function(spark, tmp_path / "2017Q1.csv")


@pytest.mark.parametrize(
    ("other", "content", "message"),
    [
        ("Performance_2007Q4.txt", PERFORMED, "no Acquisition file for '2007Q4'"),
        ("2007Q3.csv", LINES[0], "in both layouts"),
        ("synthetic-9-rows-seed-0/part-0.txt", LINES[0], "synthetic files beside"),
    ],
)
def test_files_that_would_lose_or_double_loans_between_them(spark, tmp_path, other, content, message):
    # Earlier releases end two fields sooner.
    (tmp_path / "Acquisition_2007Q3.txt").write_text(ACQUIRED.removesuffix("||N\n"))
    (tmp_path / "Performance_2007Q3.txt").write_text(PERFORMED)
    raw = mortgage.read(spark, tmp_path)
    assert (raw.first().relocation_mortgage_indicator, mortgage.is_synthetic(raw)) == (None, False)
    (tmp_path / other).parent.mkdir(exist_ok=True)
    (tmp_path / other).write_text(content)
    with pytest.raises(DataError, match=message):
        mortgage.read(spark, tmp_path)


@pytest.mark.slow
def test_the_generator_runs_on_executors_that_lack_the_package(spark, tmp_path):
    path = mortgage.generate(spark, tmp_path, 101_000, seed=3)
    expected = [*chunk_lines(0, 100_000, 3).to_pylist(), *chunk_lines(1, 1000, 3).to_pylist()]
    assert sorted(row.value for row in spark.read.text(path).collect()) == sorted(expected)
    assert mortgage.generate(spark, tmp_path, 101_000, seed=3) == path
    assert mortgage.is_synthetic(mortgage.read(spark, tmp_path))
    cached = mortgage.read_features(spark, tmp_path).cache()
    assert mortgage.is_synthetic(mortgage.for_training(cached, datetime.date(2021, 12, 1)))
    cached.unpersist()
    assert [entry.name for entry in tmp_path.iterdir()] == ["synthetic-101000-rows-seed-3"]


@pytest.mark.slow
def test_the_demo_ends_without_a_report_after_a_forced_stop(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "PARAMS", {"num_boost_round": 100_000})
    at_round(monkeypatch, 20, lambda _: runs()[-1].stop(force=True))
    assert demo.run_demo(tmp_path, None, 50_000, "cpu") is False
    assert runs()[-1].model.rounds > 0
    assert not (tmp_path / "report.html").exists()
