"""Where Fannie Mae's files have each field, and which layout a file's first lines are in."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..core.errors import DataError, plural, shorten
from .columns import CATEGORIES, STATUS


@dataclass(frozen=True, eq=False)
class FileLayout:
    """``positions`` count from 1, as in Fannie Mae's glossary. ``period`` is the pattern of the month's text."""

    widths: range
    positions: Mapping[str, int]
    period: str = ""

    def type_of(self, name: str) -> str:
        # Spark's reader turns a status such as XX into null, in ANSI mode too.
        return "string" if name in (*CATEGORIES, "period") else {"loan_id": "long", STATUS: "int"}.get(name, "double")

    def schema(self, width: int) -> str:
        names = {position: name for name, position in self.positions.items()}
        return ", ".join(
            f"{names[at]} {self.type_of(names[at])}" if at in names else f"unused{at} string"
            for at in range(1, width + 1)
        )


def _positions(text: str) -> dict[str, int]:
    return {name: int(position) for position, name in re.findall(r"(\d+) (\w+)", text)}


CURRENT = FileLayout(
    range(108, 200),
    _positions(
        """2 loan_id 3 period 4 orig_channel 5 seller_name 8 orig_interest_rate 9 interest_rate 10 orig_upb
        12 current_actual_upb 13 orig_loan_term 16 loan_age 20 orig_ltv 21 orig_cltv 22 num_borrowers 23 dti
        24 borrower_credit_score 26 first_home_buyer 27 loan_purpose 28 property_type 29 num_units 30 occupancy_status
        31 property_state 32 msa 33 zip 34 mortgage_insurance_percent 35 product_type 40 current_loan_delinquency_status
        42 mod_flag 63 non_interest_bearing_upb 81 relocation_mortgage_indicator"""
    ),
    "MMyyyy",
)
ACQUISITION = FileLayout(
    range(23, 27),
    _positions(
        """1 loan_id 2 orig_channel 3 seller_name 4 orig_interest_rate 5 orig_upb 6 orig_loan_term 9 orig_ltv
        10 orig_cltv 11 num_borrowers 12 dti 13 borrower_credit_score 14 first_home_buyer 15 loan_purpose
        16 property_type 17 num_units 18 occupancy_status 19 property_state 20 zip 21 mortgage_insurance_percent
        22 product_type 25 relocation_mortgage_indicator"""
    ),
)
PERFORMANCE = FileLayout(
    range(27, 32),
    _positions(
        """1 loan_id 2 period 4 interest_rate 5 current_actual_upb 6 loan_age 10 msa
        11 current_loan_delinquency_status 12 mod_flag 27 non_interest_bearing_upb"""
    ),
    "MM/dd/yyyy",
)
_EXPECTED = (
    "Fannie Mae's files have 108 or more fields between | signs or, in the older layout, 25 or 26 (Acquisition) and "
    "31 (Performance)."
)
# What a field's text must match, by the field's name or by the pattern of its month. Others are numbers.
_PATTERNS = {
    "loan_id": r"\d{1,18}",
    STATUS: r"(-?\d+|X+)?",
    "MMyyyy": r"(0?[1-9]|1[0-2])\d{4}",
    "MM/dd/yyyy": r"\d\d/\d\d/\d{4}",
}


@dataclass(frozen=True)
class Shape:
    """How one file is written. Files of the same shape are read together."""

    layout: FileLayout
    width: int
    has_header: bool
    has_quotes: bool = False


def recognise(name: str, start: bytes, is_whole: bool) -> Shape | None:
    """The shape of a file that begins with ``start``, or None if it is empty. ``is_whole`` says that is all of it."""
    if start.startswith(b"PK\x03\x04"):
        raise DataError(f"{name!r} is a zip archive. Unzip it, and give only the files that were in it.")
    if b"\0" in start or start.startswith(b"PAR1"):
        raise DataError(f"{name!r} is not text in UTF-8. {_EXPECTED} Give those, as they were downloaded.")
    lines = start.decode("utf-8-sig", errors="replace").splitlines()
    lines = [line for line in (lines if is_whole else lines[:-1] or lines) if line.strip()]
    if not lines:
        return None
    rows = [[field.strip('"') for field in line.split("|")] for line in lines]
    width = len(rows[0])
    layout = next((each for each in (CURRENT, ACQUISITION, PERFORMANCE) if width in each.widths), None)
    if layout is None:
        separator = max("|,;\t", key=lines[0].count)
        found = plural(lines[0].count(separator) + 1, "field")
        found += f" between {separator!r}" if separator in lines[0] else ""
        raise DataError(f"{name!r} starts with {shorten(lines[0], 50)!r}: {found}. {_EXPECTED} Give only those files.")
    has_header = sum(bool(re.search(r"[A-Za-z]{3}", field)) for field in rows[0]) > width / 2
    for row in rows[has_header:]:
        _check_row(name, layout, width, row)
    return Shape(layout, width, has_header, b'"' in start)


def _check_row(name: str, layout: FileLayout, width: int, row: list[str]) -> None:
    remedy = "Use the file as it was downloaded."
    if len(row) != width:
        raise DataError(
            f"{name!r} has rows of {width} fields, and one of {len(row)}: {shorten('|'.join(row), 50)!r}. {remedy}"
        )
    for column, position in layout.positions.items():
        pattern = _PATTERNS.get(layout.period if column == "period" else column, r"(-?(\d+\.?\d*|\.\d+))?")
        if column not in CATEGORIES and not re.fullmatch(pattern, row[position - 1]):
            raise DataError(
                f"Field {position} of {name!r} should be {column}, but holds {row[position - 1]!r:.30}. {remedy}"
            )
