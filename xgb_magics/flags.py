"""The parser that the magics and the command line share, with flags made from the declared options."""

from __future__ import annotations

import argparse
import functools
from typing import Any, NoReturn

from .core.errors import ParameterError, listing, suggestion
from .options import CAN_BE_OFF, SECTIONS, options_of, pairs_of
from .training.params.aliases import is_parameter

CHECK = """\
Take this cluster through training, tuning and scoring on built-in data, in about a minute, and compare the
results with plain XGBoost's on a CPU."""


class _Once(argparse.Action):
    """Refuses a flag that is given two different values. argparse would silently keep the last."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if option_string and (earlier := getattr(namespace, self.dest)) not in (self.default, values):
            both = f"{listing([earlier])} and {listing([values])}"
            raise ParameterError(f"{option_string} takes one value, and is given both {both}. Keep one.")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """Raises ParameterError where argparse would exit. It takes no abbreviations, so a new flag breaks no old line."""

    def __init__(self, prog: str, description: str, **options: Any) -> None:
        formatter = functools.partial(argparse.RawDescriptionHelpFormatter, max_help_position=26, width=100)
        super().__init__(prog, description=description, allow_abbrev=False, formatter_class=formatter, **options)
        self.register("action", None, _Once)

    @property
    def flags(self) -> dict[str, argparse.Action]:
        return {flag: action for action in self._actions for flag in action.option_strings}

    def add_options(self, command: str, in_notebook: bool = True) -> None:
        for heading, options in SECTIONS[command].items():
            group = self.add_argument_group(heading) if heading else self
            for option in (option for option in options if in_notebook or not option.notebook_only):
                group.add_argument(option.flag, dest=option.name, help=option.help, **option.kind)
                if command == "train" and option.name in CAN_BE_OFF:
                    off = {"action": "store_const", "const": False, "help": argparse.SUPPRESS}
                    group.add_argument(f"--no-{option.flag[2:]}", dest=f"no_{option.name}", **off)  # type: ignore[arg-type]

    def read(self, words: list[str]) -> argparse.Namespace:
        # argparse would first complain of a missing argument, when the mistake is a misspelt flag.
        flags = [word.partition("=")[0] for word in words]
        for word, flag in zip(words, flags, strict=True):
            # From Python 3.13 on, argparse takes any word that starts with -h for that flag, and exits.
            is_like_help = word.startswith("-h") and word != "-h"
            if is_like_help or (flag.startswith("--") and " " not in flag and flag not in self.flags):
                raise ParameterError(f"Unknown flag {flag}.{self._remedy(flag)}")
            if flag.startswith("--no-") and (opposite := f"--{flag[5:]}") in flags:
                raise ParameterError(f"{opposite} and {flag} contradict each other. Keep one.")
        arguments, extra = self.parse_known_args(words)
        if extra and extra[0].startswith("-"):
            self.error(f"unrecognized arguments: {' '.join(extra)}")
        if extra:
            place = next((at for at in range(1, len(words)) if words[at : at + len(extra)] == extra), 0)
            example = " ".join([*words[place - 1 : place], *extra])
            self.error(f'unrecognized arguments: {" ".join(extra)}. If a value has spaces, quote it: "{example}"')
        return arguments

    def _remedy(self, flag: str) -> str:
        name = flag[2:].replace("-", "_")
        if "-p" in self.flags and is_parameter(name):
            return f" {name} is a parameter of XGBoost. Give it as -p {name}=VALUE."
        if "--params" in self.flags and is_parameter(name):
            return f" XGBoost's parameters go in the body of a %{self.prog} cell, as {name} = VALUE."
        return suggestion(flag, self.flags) or f" See {self.prog} --help."

    def error(self, message: str) -> NoReturn:
        raise ParameterError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def keywords(arguments: argparse.Namespace, command: str) -> dict[str, Any]:
    """The options that the user gave, as keywords for the command's API function."""
    given = {option.name: getattr(arguments, option.name, None) for option in options_of(command)}
    # A switch that is not given must not turn off what --like has stored.
    given |= {name: None for name in CAN_BE_OFF if given.get(name) is False}
    given |= {name: False for name in CAN_BE_OFF if getattr(arguments, f"no_{name}", None) is False}
    if pairs := given.get("conf"):
        given["conf"] = pairs_of(pairs, "--conf", "spark.driver.memory=8g")
    return {name: value for name, value in given.items() if value is not None}
