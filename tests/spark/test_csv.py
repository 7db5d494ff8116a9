"""CSV files as people save them: the same rows, or a message that names the cause."""

import datetime

import pytest

from xgb_magics import DataError, ParameterError
from xgb_magics.data.selection import DataRequest, select
from xgb_magics.data.sources import open_source

CLEAN = "n,x,day,city,y\n1,0.5,2024-01-31,Köln,a\n2,,2024-02-01,Lima,b\n3,1e3,,,a\n"
ROWS = [
    (1, 0.5, datetime.date(2024, 1, 31), "Köln", "a"),
    (2, None, datetime.date(2024, 2, 1), "Lima", "b"),
    (3, 1000.0, None, None, "a"),
]
SAME = {
    "from a spreadsheet": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n") + ";;;;\r\n",
    "typed by hand": "\n" + CLEAN.replace(",,", ",NA,").replace(",", " , ").replace("\n2", "\n\n2"),
    "tabs and quotes": "".join('"' + line.replace(",", '"\t"') + '"\n' for line in CLEAN.splitlines()),
    "with an index": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "question marks": CLEAN.replace("2,,", "2,?,"),
}
REFUSED = {
    "Sales 2024\n" + CLEAN: "starts with 'Sales 2024', which is not a header",
    CLEAN.partition("\n")[2]: "add a header line",
    CLEAN.replace(",", ";").replace("0.5", "0,5"): "'x' looks like numbers.* such as '0,5'. That is a decimal comma",
    CLEAN.replace("\n3,", "\nthree,"): "'n' looks like numbers or dates, but has 1 value such as 'three'",
    CLEAN.replace("2024-01-31", "31/01/2024"): "'day' looks like numbers or dates",
    CLEAN.replace("2024-01-31", "31 Jan 2024"): "such as '31 Jan 2024'",
    CLEAN + "4,1,2024-03-01,Washington, DC,b\n": "1 row without the header's 5 fields",
    "": "is empty",
}


def saved(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "rows [1].csv"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("text", [CLEAN, *SAME.values()], ids=["clean", *SAME])
def test_the_same_rows(spark, tmp_path, text):
    source = open_source(spark, saved(tmp_path, text))
    assert source.frame.columns == ["n", "x", "day", "city", "y"]
    assert source.frame.collect() == ROWS
    assert not source.doubts


def test_a_quoted_value_may_span_lines(spark, tmp_path):
    text = CLEAN.replace("Lima", '"Lima,\n""Peru"""')
    assert open_source(spark, saved(tmp_path, text)).frame.collect()[1]["city"] == 'Lima,\n"Peru"'


@pytest.mark.parametrize(("text", "message"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_message_names_the_cause(spark, tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        select(spark, DataRequest.of(saved(tmp_path, text), label="y"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_refused(spark, tmp_path, encoding):
    with pytest.raises(DataError, match="UTF-8"):
        open_source(spark, saved(tmp_path, CLEAN, encoding))


def test_a_doubt_yields_to_the_users_word(spark, tmp_path):
    path = saved(tmp_path, CLEAN.replace("\n3,", "\n3+,"))
    assert select(spark, DataRequest.of(path, label="y", categorical=["n"])).schema.features[0].categorical
    assert select(spark, DataRequest.of(path, label="y", exclude=["n"])).schema.features[0].name == "x"


def test_read_options_beat_what_we_find(spark, tmp_path):
    text = "% by hand\n" + CLEAN.replace(",,", ",nil,").replace(",", "::").replace("2024-01-31", "31/01/2024")
    options = {"delimiter": "::", "encoding": "ISO-8859-1", "comment": "%", "nullValue": "nil", "dateFormat": "d/M/y"}
    assert open_source(spark, saved(tmp_path, text, "cp1252"), options=options).frame.collect() == ROWS
    bare = open_source(spark, saved(tmp_path, CLEAN.partition("\n")[2]), options={"header": "false"}).frame
    assert (bare.columns[0], bare.collect()) == ("_c0", ROWS)
    with pytest.raises(ParameterError, match=r"no option 'encodng'\. Did you mean 'encoding'"):
        open_source(spark, saved(tmp_path, CLEAN), options={"encodng": "UTF-8"})
