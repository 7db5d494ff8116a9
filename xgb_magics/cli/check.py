"""``xgb-magics check``."""

from __future__ import annotations

from .. import flags


def make_parser() -> flags.Parser:
    parser = flags.Parser("xgb-magics check", f"{flags.CHECK}\nThe exit status is 1 if any case failed.")
    parser.add_options("check")
    return parser


def run(words: list[str]) -> int:
    arguments = make_parser().read(words)

    from ..checking.run import check

    result = check(**flags.keywords(arguments, "check"))
    print(result)
    return 0 if result.ok else 1
