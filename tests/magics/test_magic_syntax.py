"""A magic's line and body."""

import re
import shlex
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xgb_magics import ParameterError
from xgb_magics.magics.body import check_none_below, read_body
from xgb_magics.magics.line import lookup, parse
from xgb_magics.magics.magics import PARSERS

pytestmark = pytest.mark.old_spark

TRAIN = PARSERS["xgb_train"]


def test_quotes_variables_and_comments():
    line = """df --label $target --valid "month >= '2019-01-01'" --features {cols} '#1' a#b --workers {n} # why"""
    arguments = parse(TRAIN, line, {"target": "it's {n}", "cols": ["a b", "c"], "n": 2})
    assert (arguments.label, arguments.valid, arguments.workers) == ("it's {n}", "month >= '2019-01-01'", 2)
    assert arguments.features == ["a b", "c", "#1", "a#b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("df --lable y", "Unknown flag --lable. Did you mean '--label'"),
        ("df --label y --test a --test b", "--test takes one value, and is given both 'a' and 'b'"),
        ("df --label y --mlflow --no-mlflow", "contradict each other"),
        ("df --label y --valid=0.2 --no-valid", "contradict each other"),
        ("df --label Body Mass (g) --seed 1", re.escape('quote it: "Body Mass (g)"')),
        ("df --label y --max_depth 4", "go in the body of a %%xgb_train cell, as max_depth = VALUE"),
        ("df --label 'y", "not closed"),
        ("df --label $nope", "no variable 'nope'"),
        ("df --label y --workers two", "--workers"),
        ("df --label y -o my-run", "-o takes a variable's name"),
    ],
)
def test_a_wrong_line(line, message):
    with pytest.raises(ParameterError, match=message):
        parse(TRAIN, line, {})


@given(st.text(min_size=1))
def test_any_quoted_text_stays_text(text):
    assert parse(TRAIN, f"df --label={shlex.quote('x' + text)}", {}).label == "x" + text


def test_a_word_is_a_variable_only_where_that_makes_sense():
    frame, run = pd.DataFrame({"csv": [1]}), SimpleNamespace(model="the model")
    variables = {"loans": frame, "run": run}
    assert lookup("loans", variables) is frame
    assert [lookup(word, variables) for word in ("run.model", "loans.csv", "db.t")] == [
        "the model",
        "loans.csv",
        "db.t",
    ]


@pytest.mark.parametrize(
    "body",
    [
        "eta = rate  # comment\nmax_depth = 2 * 2",
        "  {'eta': rate,\n   'max_depth': 4}",
        "params = dict(eta=rate, max_depth=4)",
        "base\nmax_depth = 4",
        "import math\n_depths = [n * rate for n in (40,)]\nif True:\n  max_depth = math.floor(_depths[0])\neta = rate",
    ],
)
def test_bodies(body):
    variables = {"rate": 0.1, "base": {"eta": 0.1}, "eta": "mine"}
    assert read_body(body, variables) == {"eta": 0.1, "max_depth": 4}
    assert variables == {"rate": 0.1, "base": {"eta": 0.1}, "eta": "mine"}


def test_lambda_may_be_assigned():
    assert read_body("lambda = 2", {}) == {"lambda_": 2}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("eta = 1\nmax_depth = = 3", "Line 2 of the parameters is not Python"),
        ("grow_policy = lossguide", "NameError.*put quotes around text"),
        ("max_depth: 3", "Write max_depth = value"),
        ("0.1", "sets nothing"),
    ],
)
def test_a_wrong_body(body, message):
    with pytest.raises(ParameterError, match=message):
        read_body(body, {})


@pytest.mark.parametrize("name", PARSERS)
@given(data=st.data())
def test_any_line_gives_arguments_or_our_own_error(name, data):
    odd = ["df", "$n", "{cols}", "$df", "'", '"', "#", "=", "--", "-", "1e999", "-1", "--label=", "--label y", "٣"]
    words = st.sampled_from([*PARSERS[name].flags, *odd]) | st.text(max_size=5)
    line = "".join(data.draw(st.lists(st.tuples(words, st.sampled_from([" ", " ", "=", ""])).map("".join), max_size=8)))
    try:
        arguments = parse(PARSERS[name], line, {"n": 2, "cols": [], "df": object()})
    except ParameterError as error:
        message = str(error)
    else:
        assert arguments is None or vars(arguments).keys() >= {action.dest for action in PARSERS[name]._actions} - {
            "help"
        }
        return
    assert re.fullmatch(r".+[.?]", message)


def test_a_word_that_only_starts_like_help_is_an_unknown_flag():
    with pytest.raises(ParameterError, match="Unknown flag -hx"):
        parse(PARSERS["xgb_train"], "-hx", {})


def test_parameters_below_a_line_magic():
    line = "df --label y"
    for below in ("max_depth = 8\neta = 0.1", "# deep\nparams = {\n  'max_depth': 8}"):
        with pytest.raises(ParameterError, match=r"max_depth would be ignored\. Start the cell with %%xgb_train"):
            check_none_below("xgb_train", line, f"%xgb_train {line}\n{below}")
    for below in ("", "auc = run.metrics", "seed = 1\nprint(seed)"):
        assert check_none_below("xgb_train", line, f"%xgb_train {line}\n{below}") is None
