import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xgb_magics import ParameterError, choice, loguniform, randint, tune, uniform
from xgb_magics.api.cells import template_of
from xgb_magics.data.selection import DataRequest
from xgb_magics.magics.body import read_body
from xgb_magics.magics.line import parse
from xgb_magics.magics.parsers import PARSERS
from xgb_magics.tuning.space import check_space
from xgb_magics.views.search.knobs import knobs_for


def space_of(space, params=None):
    return check_space(space, params, has_candidates=False)[0]


def test_ranges_and_fixed_values_come_in_any_spelling():
    space = space_of(
        {"learning_rate": uniform(0.1, 0.2), "maxDepth": [3, 5]}, {"eta": 0.5, "numRound": 7, "numWorkers": 2}
    )
    assert space.ranges == {"eta": uniform(0.1, 0.2), "max_depth": choice(3, 5)}
    assert space.fixed == {"num_boost_round": 7, "seed": 0}


def test_a_slider_starts_at_a_short_number_inside_its_range():
    space = space_of({"min_child_weight": loguniform(5, 300), "subsample": uniform(0.50001, 0.50003)})
    assert [space.starting_value(name) for name in ("min_child_weight", "subsample")] == [38.7, 0.50001]


def test_with_no_range_the_usual_space_goes_round_what_is_fixed():
    space = space_of({"max_depth": 4})
    assert "max_depth" not in space.ranges
    assert space.ranges["eta"].log
    assert check_space({}, None, has_candidates=False)[1].rounds == 500, "pruning starts by these"
    assert (space.fixed["max_depth"], space.fixed["early_stopping_rounds"]) == (4, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"space": {"max_depth": uniform(3, 9)}}, "use randint"),
        (lambda: {"space": {"subsample": uniform(0.5, 1.5)}}, "reaches 1.5"),
        (lambda: {"space": {"max_depth": randint(9, 3)}}, "backwards"),
        (lambda: {"space": {"max_depth": (3, 9)}}, "a range or two values"),
        (lambda: {"space": {"max_dept": randint(3, 9)}}, "Did you mean 'max_depth'"),
        (lambda: {"space": {"eta": uniform(0.1, 0.2), "learning_rate": 0.1}}, "same parameter"),
        (lambda: {"space": {"objective": choice("a", "b")}}, "cannot differ"),
        (lambda: {"space": {"eta": choice()}}, "from 1 to"),
        (lambda: {"metric": "AUC"}, "Did you mean 'auc'"),
        (lambda: {"trials": 0}, "from 1 to 10,000"),
        (lambda: {"timeout": -1}, "positive"),
        (lambda: {"folds": 3}, "Keep one"),
        (lambda: {"trials": None}, "needs a notebook"),
        (lambda: {"candidates": [{"eta": 0.1}]}, "nothing to search"),
        (lambda: {"storage": __file__}, "--storage cannot be opened"),
    ],
)
def test_a_mistake_is_refused_before_spark_starts(options, message):
    with pytest.raises(ParameterError, match=message):
        tune("loans.parquet", "y", **{"valid": 0.2, "trials": 2, **options()})


@given(st.text(max_size=8), st.text(max_size=8), st.floats(allow_nan=False))
def test_a_generated_cell_holds_the_users_text_as_it_was(name, condition, value):
    frame, params = object(), {"lambda": value, "grow_policy": name}
    request = DataRequest.of(frame, label=name, exclude=(name, "id"), valid=f"a = '{condition}'")
    cell = template_of(request, {"device": "auto"}, {"loans": frame}).cell(params | {"seed": 4}, 2)
    if cell.startswith("%%"):
        line, _, body = cell.partition("\n")
        found = vars(parse(PARSERS["xgb_train"], line.partition(" ")[2], {}))
        assert read_body(body, {}) == {"lambda_": value, "grow_policy": name}
    else:
        call = ast.parse(cell).body[1].value
        found = {word.arg: ast.literal_eval(word.value) for word in call.keywords[:-1]} | {"data": call.args[0].id}
    wanted = {"data": "loans", "label": name, "exclude": [name, "id"], "valid": request.valid, "seed": 4, "workers": 2}
    assert {key: found[key] for key in wanted} == wanted


def test_controls_keep_a_loaded_value_exact_and_give_their_ranges():
    space = space_of(
        {"eta": loguniform(0.011, 0.5), "gamma": 0.25, "booster": choice("gbtree", "dart"), "alpha": uniform(2, 2)}
    )
    knobs = {knob.name: knob for knob in knobs_for(space, bool)}
    assert {name: knob.wish for name, knob in knobs.items()} == {**space.ranges, "num_boost_round": 100, "gamma": 0.25}
    for value in (0.123456789, 0.9, 0.0):
        knobs["eta"].load(value)
        assert knobs["eta"].value == value
    knobs["num_boost_round"]._value.value = 33.3
    assert repr(knobs["num_boost_round"].value) == "33"


def test_a_metric_function_may_be_all_that_early_stopping_follows():
    params = {"custom_metric": lambda *_: ("mine", 0.0), "disable_default_eval_metric": 1, "early_stopping_rounds": 5}
    assert space_of({"eta": uniform(0.1, 0.2)}, params | {"maximize": False}).ranges == {"eta": uniform(0.1, 0.2)}
