"""Finds rows that XGBoost would take without an error, and that would give a poor model or a false metric."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...core import protocol
from ...core.errors import DataError, listing
from ...core.notes import WarningNote
from ...schema import rounding
from ...schema.columns import Feature, Schema, Value, input_names, input_starts

# A label is spoiled where float32 is off by this share of its range.
LABEL_ERROR = 1 / 500
# With fewer rows, the classes that must be in every set decide its size.
LEAST_JUDGED_ROWS = 100
_MOST_NAMED = 3


# A feature's place and, in a vector, an entry's; and two of its values that float32 merges.
Merged = list[tuple[tuple[int, ...], tuple[float, float]]]


def find_merged(loaded: Sequence[protocol.Loaded]) -> Merged:
    evidence: rounding.Evidence = {}
    for reply in loaded:
        rounding.merge(evidence, reply.rounding)
    pairs = {tuple(map(int, key.split(":"))): rounding.merged_pair(values) for key, values in evidence.items()}
    return sorted((place, pair) for place, pair in pairs.items() if pair)


def merged_features(features: Sequence[Feature], spoiled: Merged) -> Iterator[str]:
    if not spoiled:
        return
    inputs, starts = input_names(features), input_starts(features)
    names = [inputs[starts[index] + sum(entry)] for (index, *entry), _ in spoiled]
    for name, ((index, *_), (low, high)) in zip(names[:_MOST_NAMED], spoiled, strict=False):
        values = f"such as {low:.16g} and {high:.16g}"
        remedy = f"Subtract an offset, such as {low:.16g}"
        if features[index].kind == "number":
            remedy = f"If they are codes, name it in --categorical. If amounts, {remedy.lower()}"
        elif features[index].kind == "timestamp":
            values, remedy = "that lie within two minutes", "Give it as the seconds since a start of your choice"
        yield WarningNote(f"XGBoost reads float32, which merges distinct values of {name!r}, {values}. {remedy}.")
    if others := names[_MOST_NAMED:]:
        yield WarningNote(f"float32 merges distinct values of {listing(others)} too.")


def check_label_precision(schema: Schema, loaded: Sequence[protocol.Loaded]) -> None:
    """Refuses a regression label that loses too much of its range in float32."""
    measured = zip(*(reply.label_ranges for reply in loaded if reply.label_ranges), strict=True)
    for name, ranges in zip(schema.labels, measured, strict=False):
        lows, highs, errors = zip(*ranges, strict=True)
        low, high, error = min(lows), max(highs), max(errors)
        if 0 < LABEL_ERROR * (high - low) < error:
            raise DataError(
                f"XGBoost reads and predicts float32, which is off by up to {error:.3g} in the label {name!r}, whose "
                f"range is only {high - low:.3g}. Subtract an offset, such as {low:.16g}, and add it to "
                "the predictions."
            )


def common_positive(schema: Schema, classes: Sequence[Value], rows: Sequence[int]) -> Iterator[str]:
    """Suggests --positive where the commoner class is the positive one only because its name sorts last."""
    if schema.label_type == "text" and schema.positive is None and len(classes) == 2 and rows[1] > 2 * rows[0]:
        yield (
            f"{classes[1]!r} is the positive class, as it sorts last. For scores, thresholds and costs of the rarer "
            f"{classes[0]!r}, add --positive {shlex.quote(str(classes[0]))}."
        )


def uneven_split(
    fractions: Mapping[str, float], rows: Mapping[str, int], schema: Schema, divided: Sequence[protocol.Divided]
) -> Iterator[str]:
    """Warns where large keys, groups or times have put the sets far from the ``fractions`` that were asked for."""
    keys: Counter[int] = Counter()
    for key, count in (entry for reply in divided for entry in reply.large_keys):
        keys[key] += count
    folds = [sum(counts) for counts in zip(*(reply.fold_rows for reply in divided), strict=True)]
    if len(folds) == 1:
        # Under --refit, the one fold has the validation rows.
        rows, folds = {**rows, "train": rows["train"] - folds[0], "valid": folds[0]}, []
    # Under --per, a group may have no test rows.
    drawn = rows["train"] + sum(rows.get(name, 0) for name, fraction in fractions.items() if fraction)
    if not (keys or schema.time) or drawn < LEAST_JUDGED_ROWS:
        return
    unit = f"group of {schema.group!r}" if schema.group else "--split-by key"
    largest = max(keys.values(), default=0) / sum(rows.values())
    cause = (
        f"The largest {unit} holds {largest:.0%} of all rows, and is never cut. "
        "Use a finer one, filter it out, or hold out rows by a condition."
    )
    if schema.time:
        cause = f"Rows with one {schema.time.name!r} stay together. Use a finer time, or hold out rows by a condition."
    for name, fraction in fractions.items():
        if fraction and _is_far(share := rows.get(name, 0) / drawn, fraction):
            yield WarningNote(f"--{name} asks for {fraction:.0%} of the rows, and got {share:.1%}. {cause}")
    shares = [count / rows["train"] for count in folds]
    if any(_is_far(share, 1 / (len(folds) + bool(schema.time))) for share in shares):
        yield WarningNote(
            f"The {len(folds)} folds hold from {min(shares):.1%} to {max(shares):.1%} of the rows. {cause}"
        )


def _is_far(share: float, asked: float) -> bool:
    return not asked / 2 <= share <= min(2 * asked, (1 + asked) / 2)
