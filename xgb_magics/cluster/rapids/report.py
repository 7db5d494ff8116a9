"""Parses the plugin's report on a query plan into operators, and the causes that keep them off the GPU."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

# The markers that we use: * is on the GPU, ! cannot be, ^ is bridged to the CPU, $ costs too much, and # is removed.
_ENTRY = re.compile(r"^((?:  )*)([*!@#$^])(\w*) <([\w$.]+)> ", re.MULTILINE)
# The last verdict, since the expression before it may quote anything.
_REASONS = re.compile(r".*(?:on (?:the )?GPU|CPU bridge|be removed|acceleration) because (.*)", re.DOTALL)
_UNSUPPORTED = re.compile(r"GPU does not currently support the operator class (?:[\w$]+\.)*([\w$]+)")
# These only repeat that a part of the operator, or its neighbour, has a cause.
_KNOCK_ON = re.compile(r"not all .* can be replaced|without columnar|this feeds is not on|must be on the GPU too")
_FOLLOWS = "They follow a neighbour that falls back"
_REMEDIES = {
    r"EvalPython|PythonUDF|ScalaUDF": "Write the UDF with Spark SQL's own functions.",
    r"RDDScanExec|LocalTableScanExec": "It reads data made in Python. If that is large, read it from Parquet.",
    r"VectorUDT": "Leave the features as columns: training needs no vector.",
}


@dataclass(frozen=True)
class Operator:
    """A node of the physical plan. ``bridged`` says why expressions of an operator on the GPU run on the CPU."""

    name: str
    depth: int
    on_gpu: bool
    causes: list[str] = field(default_factory=list)
    bridged: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cause:
    """A reason to leave the GPU, with a count of each operator that it affects, and a line to ``paste`` as a fix.

    ``partial`` means that only an expression leaves the GPU, and not its operator.
    """

    text: str
    operators: dict[str, int]
    partial: bool
    remedy: str
    paste: str


def read_report(text: str) -> list[Operator]:
    entries = list(_ENTRY.finditer(text))
    operators: list[Operator] = []
    parents: list[Operator] = []
    for entry, following in zip(entries, [*entries[1:], None], strict=False):
        indent, marker, kind, name = entry.groups()
        depth, reasons = len(indent) // 2, _reasons(text[entry.end() : following.start() if following else None])
        parents = [parent for parent in parents if parent.depth < depth]
        if kind == "Exec" or (not kind and "Exec" in name):
            if marker == "#":
                continue
            cost = ["The plugin judges the move to the GPU not worth its cost"] if marker == "$" else []
            operators.append(Operator(name, depth, marker == "*", [] if marker == "*" else cost or reasons))
            parents.append(operators[-1])
        elif parents and marker in "!^":
            named = [reason if name in reason else f"{name}: {reason}" for reason in reasons]
            (parents[-1].causes if marker == "!" else parents[-1].bridged).extend(named)
    return operators


def _reasons(verdict: str) -> list[str]:
    found = _REASONS.match(verdict)
    reasons = re.split(r"; ", " ".join(found[1].split())) if found else []
    plain = (_UNSUPPORTED.sub(r"The plugin has no GPU version of \1", reason) for reason in reasons)
    # Without the numbers that tell one column's uses apart, so that one cause is one text.
    return [re.sub(r"#\d+L?", "", reason).rstrip(".") for reason in plain if not _KNOCK_ON.search(reason)]


def causes_of(operators: list[Operator]) -> list[Cause]:
    """Groups the operators by cause. Causes that move whole operators come first, and then the commonest."""
    groups: dict[tuple[bool, str], Counter[str]] = {}
    for operator in operators:
        found = [(False, text) for text in ([] if operator.on_gpu else operator.causes or [_FOLLOWS])]
        for key in dict.fromkeys([*found, *((True, text) for text in operator.bridged)]):
            groups.setdefault(key, Counter())[operator.name] += 1
    causes = []
    for (partial, text), names in groups.items():
        remedy = next((remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, text)), "")
        switch = re.search(r"(spark\.rapids\.[\w.]*\w)'? (?:to|=) ?true", text)
        paste = f'spark.conf.set("{switch[1]}", "true")' if switch else ""
        causes.append(Cause(text, dict(names), partial, remedy, paste))
    return sorted(causes, key=lambda cause: (cause.partial, cause.text == _FOLLOWS, -sum(cause.operators.values())))
