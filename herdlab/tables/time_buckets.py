"""Grouping the times of a tape into steps."""

import re

import numpy as np

from herdlab.core.array_types import IntArray
from herdlab.core.errors import InputError
from herdlab.core.messages import Message, Option
from herdlab.tables import names
from herdlab.tables.table import Table
from herdlab.tables.times import DAY, SECOND, Times

TRADES_PER_STEP = 8
MIN_STEP_COUNT = 500
"""A detector needs a window and a baseline before it can raise an alarm."""
MAX_STEP_COUNT = 5_000

_UNITS = {"w": 7 * DAY, "d": DAY, "h": 3600 * SECOND, "min": 60 * SECOND, "s": SECOND, "ms": 10**6}
_UNIT_ALIASES = {"week": "w", "day": "d", "hour": "h", "hr": "h", "minute": "min", "m": "min"}
_UNIT_ALIASES |= {"second": "s", "sec": "s"}
_ROUND_WIDTHS = "1ms 10ms 100ms 1s 5s 15s 30s 1min 2min 5min 10min 15min 30min 1h 2h 4h 12h 1d 1w"
_FIRST_MONDAY = 4 * DAY


def compute_buckets(table: Table, times: Times, trader_count: int) -> tuple[IntArray, str]:
    """The start of each step, and a description of the bucket width."""
    values, bucket = times.values[table.row_mask], table.options.bucket
    distinct_times = _drop_adjacent_repeats(np.sort(values))
    is_stepped = is_in_steps(table, times)
    if bucket is not None:
        width = _parse_width(bucket, times.is_dated)
    elif is_stepped or len(values) >= len(distinct_times) * max(trader_count / 4, 2):
        width = 1  # Many traders share each time, so the times are steps already.
    else:
        width = _choose_width(distinct_times, len(values), times.is_dated)

    origin = _FIRST_MONDAY if times.is_dated and width % (7 * DAY) == 0 else 0
    starts = _drop_adjacent_repeats((distinct_times - origin) // width) * width + origin
    if is_stepped and len(starts) > 1:
        # A step at which nobody acted is still a step, unless the numbers are only labels.
        stride = int(np.gcd.reduce(np.diff(starts)))
        if (int(starts[-1]) - int(starts[0])) // stride < 4 * len(starts):
            starts = np.arange(starts[0], starts[-1] + 1, stride)

    if width == 1:
        if times.is_dated:
            table.report.add_note(f"each of the {len(starts):,} distinct times is a step")
        return starts, "each time" if times.is_dated else "1"
    description = format_duration(width) if times.is_dated else str(width)
    table.report.add_note(
        Message(
            f"{len(starts):,} steps of {description}",
            "" if is_stepped else ", skipping those with no trade",
            Message("; change it with ", Option("bucket")) if bucket is None else "",
        )
    )
    return starts, description


def is_in_steps(table: Table, times: Times) -> bool:
    """Whether the time column counts steps, and is not a fine clock such as block numbers."""
    clock_keys = ("blocknumber", "block", "slot", "height", *names.CLOCK)
    is_clock = bool(names.match_columns([table.roles["time"]], clock_keys))
    return not times.is_dated and (table.options.time_unit == "steps" or not is_clock)


def format_duration(nanoseconds: int) -> str:
    for unit, size in _UNITS.items():
        if nanoseconds % size == 0:
            return f"{nanoseconds // size}{unit}"
    return f"{nanoseconds / SECOND:g}s"


def _drop_adjacent_repeats(values: IntArray) -> IntArray:
    return values.compress(np.append(True, values[1:] != values[:-1]))


def _parse_width(bucket: str | int, is_dated: bool) -> int:
    match = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9})? *([a-zA-Z]*)", str(bucket).strip())
    width = 0
    if match and not is_dated and not match[2]:
        width = int(float(match[1] or 0))
    elif match and is_dated and match[2] != "M":  # M means a month to some, a minute to others.
        unit = match[2].lower()
        unit = unit if unit in _UNITS else unit.removesuffix("s")
        width = round(float(match[1] or 1) * _UNITS.get(_UNIT_ALIASES.get(unit, unit), 0))
    if not 0 < width < 2**62:
        message = (
            "must be a duration such as 30s, 5min, 1h or 1d, since the file has times"
            if is_dated
            else "must be a whole number such as 10, since the file has steps or blocks"
        )
        raise InputError(message, parameter="bucket", value=bucket)
    return width


def _choose_width(distinct_times: IntArray, trade_count: int, is_dated: bool) -> int:
    """The finest round width at which trades share steps, while enough steps remain."""
    widths = [1, *(_parse_width(text, is_dated=True) for text in _ROUND_WIDTHS.split())]
    if not is_dated:
        widths = [digit * 10**power for power in range(18) for digit in (1, 2, 5)]
    best_width = 1
    for width in widths:
        buckets = distinct_times // width
        step_count = np.count_nonzero(buckets[1:] != buckets[:-1]) + 1
        if step_count < min(MIN_STEP_COUNT, len(distinct_times)):
            break
        if step_count < len(distinct_times):
            best_width = width
        if step_count <= MAX_STEP_COUNT and trade_count >= TRADES_PER_STEP * step_count:
            break
    return best_width
