"""Parsing of numbers such as 1,234.5, 1.234,5, (12) and $3.2K, and of ranges of them."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from herdlab.core.array_types import BoolArray, FloatArray
from herdlab.tables.errors import AmbiguousTableError

PLACEHOLDERS = (
    *("", "n/a", "nan", "null", "none", "<na>", "\\n", "-", "--", "---", "\u2014"),
    *("#n/a", "#div/0!", "#ref!", "#value!", "#name?", "#num!"),
)
"""Lower-case spellings of a missing value."""
MISSING_NUMBERS = (*PLACEHOLDERS, "na", "nat", ".")
"""NA can be a ticker, but not a number."""

_EXPONENT = r"(?:[eE][-+]?\d{1,4})?"
_PATTERN_BY_MARK = {
    ".": rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d\d\d?)*,\d{{3}})(?:\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}$",
}
CURRENCY = "US\\$|USD|EUR|GBP|CHF|[$€£¥₹₿]"
_DECORATION = re.compile(f"{CURRENCY}|[\\s%()]")
_GROUPING = "(\\d)[ '\u2019](\\d\\d\\d)"
_REWRITES = (
    (rf"\s*(?:{CURRENCY})\s*|^\s+|\s+$|^'", ""),
    (_GROUPING, r"\1\2"),
    (_GROUPING, r"\1\2"),  # Matches cannot overlap, so one pass skips every other group.
    (r"^\((.+)\)$", r"-\1"),
    (r"^(.+)-$", r"-\1"),
    ("\u2212", "-"),
)
_SCALE_BY_SUFFIX = {"%": 0.01, "K": 1e3, "k": 1e3, "M": 1e6, "B": 1e9}
_BOUND = r"[$€£]?\d[\d.,]*[KkMB]?"
RANGE_PATTERN = (
    rf"(?i)^\s*(?:(?:over|>)\s*)?(?P<low>{_BOUND})"
    rf"(?:\s*(?:[-+{chr(0x2013)}]|to)\s*(?P<high>{_BOUND})?)?\s*$"
)
_DECIMAL_CHOICES = ({"decimal": "."}, {"decimal": ","})


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of `cells` require, if any does."""
    numbers = [_DECORATION.sub("", cell) for cell in cells if "." in cell or "," in cell]
    # A cell that fits both marks, as 1,234 does, adds a vote to each.
    votes = {
        mark: sum(map(bool, map(re.compile(pattern).match, numbers)))
        for mark, pattern in _PATTERN_BY_MARK.items()
    }
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def parse_numbers(
    cells: pa.ChunkedArray, mark: str | None, default_mark: str | None, separator: str | None
) -> FloatArray:
    """Convert `cells` to floats, with NaN where there is no finite number.

    The decimal mark is `mark`, or else the one that the cells require, or else `default_mark`.
    """
    if pa.types.is_temporal(cells.type):
        return np.full(len(cells), np.nan)
    if not pa.types.is_string(cells.type):
        return _cast_to_finite(cells)
    # A point may group thousands if semicolons separate fields, or if 998 stands beside 1.002.
    is_point_ambiguous = not (mark or default_mark) and (
        separator == ";"
        or all(_has_match(cells[:100_000], p) for p in (r"^-?[1-9]\.\d{3}$", r"^-?\d{3}$"))
    )
    if (mark or default_mark) != "," and not is_point_ambiguous:
        with suppress(pa.ArrowInvalid):
            return _cast_to_finite(cells)

    text, scale = pc.fill_null(cells, ""), np.ones(len(cells))
    if _has_match(text, r"[^\d.,eE+-]|.-$"):
        text = pc.utf8_normalize(text, "NFKC")
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
        for suffix, factor in _SCALE_BY_SUFFIX.items():
            scale[np.asarray(pc.ends_with(text, suffix))] = factor
        text = pc.replace_substring_regex(text, f" ?[{''.join(_SCALE_BY_SUFFIX)}]$", "")
    fits = {key: pc.match_substring_regex(text, p) for key, p in _PATTERN_BY_MARK.items()}
    mark = mark or _choose_mark(text, fits, default_mark, is_point_ambiguous)
    text = pc.replace_substring(pc.if_else(fits[mark], text, None), "," if mark == "." else ".", "")
    with np.errstate(over="ignore"):
        return _cast_to_finite(_cast_to_finite(pc.replace_substring(text, ",", ".")) * scale)


def parse_range_midpoints(cells: pa.ChunkedArray) -> FloatArray:
    """`$1,001 - $15,000` gives 8000.5, and `Over $50M` its lower bound."""
    bounds = pc.extract_regex(cells, RANGE_PATTERN)
    low, high = (parse_numbers(pc.struct_field(bounds, i), ".", None, None) for i in (0, 1))
    return np.where(np.isnan(high), low, low / 2 + high / 2)


def is_missing(cells: pa.ChunkedArray) -> BoolArray:
    if not pa.types.is_string(cells.type):
        return np.asarray(pc.is_null(cells, nan_is_null=True), bool)
    text = pc.ascii_lower(pc.utf8_trim_whitespace(pc.fill_null(cells, "")))
    return np.asarray(pc.is_in(text, pa.array(MISSING_NUMBERS)), bool)


def _has_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _cast_to_finite(cells: pa.ChunkedArray | FloatArray) -> FloatArray:
    values = np.asarray(pc.cast(cells, pa.float64(), safe=False))
    return np.where(np.isfinite(values), values, np.nan)


def _choose_mark(
    text: pa.ChunkedArray,
    fits: dict[str, pa.ChunkedArray],
    default_mark: str | None,
    is_point_ambiguous: bool,
) -> str:
    point_only, comma_only = (text.filter(pc.and_not(fits[a], fits[b])) for a, b in (".,", ",."))
    if len(point_only) and len(comma_only):
        raise AmbiguousTableError(
            f"both {point_only[0].as_py()[:30]} and {comma_only[0].as_py()[:30]} appear, so the "
            "decimal mark is ambiguous",
            _DECIMAL_CHOICES,
        )
    if len(point_only) or len(comma_only):
        return "." if len(point_only) else ","
    has_mark = pc.match_substring_regex(text, "[.,]" if is_point_ambiguous else ",")
    ambiguous = text.filter(pc.and_(fits["."], has_mark))
    if len(ambiguous) and not default_mark:
        raise AmbiguousTableError(
            f"the mark in {ambiguous[0].as_py()} may be for decimals or for thousands",
            _DECIMAL_CHOICES,
        )
    return default_mark or "."
