"""Writes reference.md from the options' declarations and the docstrings: ``python docs/make_reference.py``."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import xgb_magics
from xgb_magics import ml, mortgage
from xgb_magics.cli import clusters, demo, saved_models, train
from xgb_magics.core.settings import PREFIX
from xgb_magics.magics.config import SettingsConfig
from xgb_magics.magics.parsers import PARSERS
from xgb_magics.options import SECTIONS, options_of
from xgb_magics.training.workers.deadlines import Deadlines

PAGE = Path(__file__).with_name("reference.md")
HEAD = """# Reference

<!-- page not run: docs/make_reference.py writes it, so edit the declarations and the docstrings -->
Every magic and command also explains itself, with `--help`.
A flag such as `--split-by` is the keyword `split_by=` in Python.

[Magics](#magics) · [Commands](#commands) · [Settings](#settings) · [Python](#xgb_magics) · [Spark ML](#xgb_magicsml) ·
[The mortgage example](#xgb_magicsmortgage)"""
# The functions whose keywords are a magic's flags.
MAGIC_OF = {"spark_session": "spark", "transform": "predict"} | {
    name: name for name in SECTIONS if name not in ("transform", "predict")
}


def prose(text: str) -> str:
    return re.sub(r"\s+", " ", text.replace("``", "`")).strip()


def sentence(text: str) -> str:
    """Markdown must not read a flag's help as markup."""
    return prose(text).replace("|", r"\|").replace("*", r"\*").replace("<", "&lt;")


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", f"|{'---|' * len(header)}", *lines]) if lines else ""


def flags_of(parser: argparse.ArgumentParser) -> list[tuple[str, str]]:
    def spelt(action: argparse.Action) -> str:
        value = (
            ""
            if action.nargs == 0
            else r"\|".join(action.choices or str(action.metavar or action.dest.upper()).split("|"))
        )
        more = " ..." if action.nargs in ("+", "*") else ""
        flags = [flag for flag in action.option_strings if not (value and flag.startswith("--no-"))]
        off = "".join(f", {flag}" for flag in action.option_strings if flag not in flags)
        return f"`{' '.join(filter(None, [', '.join(flags), value]))}{more}{off}`"

    actions = sorted(
        (each for each in parser._actions if each.dest != "help"), key=lambda each: bool(each.option_strings)
    )
    return [
        (spelt(action), sentence((action.help or "").removesuffix(" (default: %(default)s)"))) for action in actions
    ]


def description(parser: argparse.ArgumentParser) -> str:
    parts = str(parser.description).split("\n\n")
    return "\n\n".join(
        f"```python\n{inspect.cleandoc(chr(10) + p)}\n```" if p.startswith("  ") else sentence(p) for p in parts
    )


def magics() -> Iterator[str]:
    yield "## Magics"
    for name, parser in PARSERS.items():
        yield from (f"### %{name}", description(parser), table(("Argument", "Meaning"), flags_of(parser)))


def commands() -> Iterator[str]:
    yield "## Commands"
    parsers = (
        train.train_parser(), saved_models.predict_parser(), train.tune_parser(), saved_models.evaluate_parser(),
        saved_models.register_parser(), clusters.check_parser(), clusters.conf_parser(), clusters.databricks_parser(),
        demo.demo_parser(),
    )  # fmt: skip
    for parser in parsers:
        name, rows = parser.prog.split()[1], flags_of(parser)
        shared = flags_of(PARSERS[f"xgb_{name}"]) if f"xgb_{name}" in PARSERS else []
        yield from (f"### {parser.prog}", description(parser))
        if shared:
            absent = [
                flag
                for flag, _ in shared
                if flag.startswith("`--") and flag not in dict(rows) and "--params" not in flag
            ]
            but = f" except {', '.join(absent)}" if absent else ""
            yield f"It takes the flags of [`%xgb_{name}`](#xgb_{name}){but}."
        yield table(("Argument", "Meaning"), (row for row in rows if row not in shared))


def settings() -> Iterator[str]:
    yield "## Settings"
    yield (
        "Set one in Spark, or with `%config XGBMagics.NAME = VALUE`, which overrides Spark's value and also works on "
        "serverless compute. `None` unsets it. Without IPython, `spark_session(conf=...)` keeps those that Spark "
        "refuses."
    )
    defaults = {f"{name}_seconds": f"{value:g}" for name, value in vars(Deadlines()).items()} | {"read_parquet": "true"}
    traits = SettingsConfig.class_own_traits(config=True).items()
    rows = [(f"`{name}`", f"`{PREFIX}{own.metadata['key']}`", defaults.get(name, ""), own.help) for name, own in traits]
    yield table(("In `%config`", "In Spark", "Default", "Meaning"), rows)


def signature(name: str, function: Any) -> str:
    shown = []
    for each in inspect.signature(function).parameters.values():
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        shown += [f"{stars}{each.name}{'' if each.default is each.empty else f'={each.default!r}'}"] * (
            each.name != "self"
        )
    return f"`{name}({', '.join(shown)})`"


def summary(name: str, value: Any) -> str:
    """The docstring without its example, and without the arguments that are a magic's flags."""
    text, _, arguments = (inspect.getdoc(value) or "").partition("\n\nExample:")[0].partition("\n\nArgs:\n")
    magic = MAGIC_OF.get(name) if inspect.isroutine(value) else None
    flagged = {option.name for option in options_of(magic)} if magic else set()
    pairs = re.findall(r"^    ([*\w]+): (.*?)(?=\n    \S|\Z)", arguments, re.MULTILINE | re.DOTALL)
    own = [f"`{argument}`: {prose(meaning)}" for argument, meaning in pairs if argument not in flagged]
    rest = [f"The other keywords are the flags of [`%xgb_{magic}`](#xgb_{magic})."] * bool(magic)
    return " ".join([prose(text), *own, *rest]).replace("|", r"\|")


def members(kind: type, told: set[Any]) -> Iterator[tuple[str, str]]:
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if name.startswith("_") or not (getattr(function, "__module__", None) or "").startswith("xgb_magics"):
            continue
        if inspect.isfunction(function) and function not in told:
            told |= {function} if kind.__module__ == ml.__name__ else set()
            yield f"`{name}`" if isinstance(member, property) else signature(name, member), summary(name, member)


def python(module: ModuleType) -> Iterator[str]:
    yield f"## {module.__name__}"
    values = {name: getattr(module, name) for name in module.__all__}
    functions = [(signature(name, own), summary(name, own)) for name, own in values.items() if inspect.isfunction(own)]
    yield table(("Function", "What it does"), functions)
    classes = {
        name: own for name, own in values.items() if inspect.isclass(own) and (module is ml or name not in ml.__all__)
    }
    errors = {name: own for name, own in classes.items() if issubclass(own, Exception)}
    yield table(("Error", "When it is raised"), ((f"`{name}`", summary(name, own)) for name, own in errors.items()))
    told: set[Any] = set()
    if module is ml:
        yield "A method that several of these classes share is listed under the first."
    for name, own in classes.items():
        if name not in errors:
            yield from (f"### {name}", summary(name, own), table(("Member", "What it is"), members(own, told)))
    if constants := [f"`{name}`" for name, own in values.items() if not callable(own)]:
        yield f"The names of its columns are in {', '.join(constants)}."


def reference() -> str:
    parts = [HEAD, *magics(), *commands(), *settings(), *python(xgb_magics), *python(ml), *python(mortgage)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
