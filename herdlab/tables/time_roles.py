"""Deciding which columns give the time, the time of day and the time zone."""

import re
from collections.abc import Collection, Sequence

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.tables import names
from herdlab.tables.column_detection import assign_role, build_missing_column_error, find_candidates
from herdlab.tables.column_values import (
    DATE_PATTERN,
    TIME_OF_DAY_PATTERN,
    UNIX_TIME_PATTERN,
    contains_dates,
    contains_row_numbers,
)
from herdlab.tables.dates import UTC_OFFSET_HOURS
from herdlab.tables.table import Table

_ROUNDED_NUMBER = r"\d[.,]\d{1,6}(?-i:E)\+\d\d"
_PUBLICATION_WORDS = frozenset(
    names.to_keys("disclosure disclosed filing filed notification report reported publication")
)
_AMBIGUOUS_ZONES = {"IST": "Asia/Kolkata", "CST": "America/Chicago", "BST": "Europe/London"}
_HEADER_ZONES = {"ET": "America/New_York", "KST": "Asia/Seoul"} | {
    name: f"Etc/GMT{-hours:+}" for name, hours in UTC_OFFSET_HOURS.items() if hours
}
_ZONED_TIME_KEYS = tuple(
    key + zone.lower()
    for key in ("timestamp", "datetime", "date", "time")
    for zone in ("UTC", "GMT", *_HEADER_ZONES, *_AMBIGUOUS_ZONES)
)


def detect_time_role(table: Table, period_keys: Sequence[str] = ()) -> str | None:
    """Assign the time and, if it is in a separate column, the time of day."""
    free_columns = table.list_free_columns()
    publication_columns = [c for c in free_columns if _PUBLICATION_WORDS & {*names.split_words(c)}]
    clock_keys = (*names.CLOCK, *_ZONED_TIME_KEYS)
    # A pool's `tick` is a price, so it counts only where nothing else gives the time.
    step_keys = (*names.STEP[1:3], *names.BLOCK, *names.STEP[3:])
    candidates = (
        find_candidates(table, "time", (*period_keys, "step"), exact=True)
        or find_candidates(table, "time", clock_keys, _contains_times, excluded=publication_columns)
        or find_candidates(table, "time", clock_keys, _contains_times)
        or _find_rounded_times(table, clock_keys)
        or find_candidates(table, "time", (*step_keys, *clock_keys))
        or _find_unnamed_times(table)
    )
    if not (time := assign_role(table, "time", candidates)):
        return None
    _check_time_intact(table, time)
    if (
        time in publication_columns
        and names.to_key(time) not in period_keys
        and not table.options.time_column
    ):
        table.report.warnings.append(
            f"{to_single_line(time, 60)} looks like a publication date, which follows the event"
        )
    _assign_finer_time(table, time, excluded=publication_columns)
    _apply_header_zone(table, table.roles.get("time of day", table.roles["time"]))
    return table.roles["time"]


def require_time_role(table: Table, period_keys: Sequence[str] = (), *, cause: str = "") -> None:
    if not detect_time_role(table, period_keys):
        pattern = rf"{DATE_PATTERN}|{UNIX_TIME_PATTERN}|{TIME_OF_DAY_PATTERN}"
        columns = table.list_free_columns()[:100]
        candidates = [c for c in columns if table.compute_match_share(c, pattern) > 0.5]
        candidates += [column for column in columns if contains_row_numbers(table, column)]
        raise build_missing_column_error(table, "time", candidates, cause=cause)


def _contains_times(table: Table, column: str) -> bool:
    has_digits = table.compute_match_share(column, r".*\d.*") > 0.5
    return has_digits and table.compute_match_share(column, _ROUNDED_NUMBER) < 0.5


def _find_rounded_times(table: Table, keys: Sequence[str]) -> list[str]:
    columns = find_candidates(table, "time", keys)
    return [c for c in columns if table.compute_match_share(c, _ROUNDED_NUMBER) > 0.5]


def _find_unnamed_times(table: Table) -> list[str]:
    """Columns of dates under an unknown name; or else Unix times in the first column."""
    columns = [
        column
        for column in table.columns[:20]
        if column not in table.roles.values()
        and not names.QUALIFIERS & {*names.split_words(column)}
    ]
    if dated := [column for column in columns if contains_dates(table, column)]:
        return dated
    first = table.columns[0]
    is_unix = first in columns and table.compute_match_share(first, UNIX_TIME_PATTERN) > 0.5
    is_unknown = names.to_key(first) not in names.KNOWN_KEYS
    return [first] if is_unix and is_unknown and table.columns[1:] else []


def _check_time_intact(table: Table, time: str) -> None:
    is_date_part = names.to_key(time) in ("day", "month") and not table.options.time_column
    if (
        is_date_part
        and names.match_columns(table.columns, ["year"], exact=True)
        and table.compute_match_share(time, r"[0-3]?\d") == 1
    ):
        raise InputError(
            f"{time} is only a part of the date", hint="combine year, month and day in one column"
        )
    if table.compute_match_share(time, _ROUNDED_NUMBER) > 0.5:
        raise InputError(
            f"a spreadsheet has rounded the times to values like {table.sample_values(time)[0]}",
            hint=Message(
                "export the file again without saving it there, or set ", Option("time_column")
            ),
        )


def _assign_finer_time(table: Table, time: str, excluded: Collection[str]) -> None:
    """Join a date with a time of day, or replace it with a column that has both."""
    if table.compute_match_share(time, TIME_OF_DAY_PATTERN) > 0.5:
        columns = [column for column in table.list_free_columns() if column not in excluded]
        if days := names.match_columns(columns, names.DATE) or _find_unnamed_times(table):
            table.roles["time"], table.roles["time of day"] = days[0], time
        return
    is_date = contains_dates(table, time) or names.match_columns([time], names.DATE)
    if not is_date or _has_time_of_day(table, time):
        return
    columns = [c for c in table.list_free_columns()[:100] if c not in excluded]
    named = [c for group in names.iter_matches(columns, names.TIME_OF_DAY) for c in group]
    for column in named if table.has_header else columns[:1]:
        is_compact = table.compute_match_share(column, r"([01]\d|2[0-3])([0-5]\d){2}") == 1
        if table.compute_match_share(column, TIME_OF_DAY_PATTERN) > 0.5 or (is_compact and named):
            table.roles["time of day"] = column
            return
    if table.options.time_column or names.to_key(time) in names.PERIOD:
        return
    days = [text[:10] for text in table.sample_rows(time)]
    for column in (*named, *columns):
        is_same_day = [text[:10] for text in table.sample_rows(column)] == days
        if (column in named or is_same_day) and _has_time_of_day(table, column):
            table.roles["time"] = column
            return


def _has_time_of_day(table: Table, column: str) -> bool:
    values = table.sample_values(column)
    if table.compute_match_share(column, UNIX_TIME_PATTERN) > 0.5:
        return True
    clocks = (re.search(r"\d[T ,]+(\d\d?:\d\d(:\d\d)?)", value) for value in values)
    return any(clock and clock[1].strip("0:") for clock in clocks)


def _apply_header_zone(table: Table, column: str) -> None:
    """Use the zone in a name such as `Time (EST)` or `time UTC+8`, unless an option gives one."""
    match = re.search(r"[\W_](?:(?:UTC|GMT) ?([-+]\d\d?)(?::00)?|([A-Z]{2,4}))\W*$", column.upper())
    if (
        not match
        or table.options.timezone
        or table.compute_match_share(column, UNIX_TIME_PATTERN) > 0.5
    ):
        return
    name = to_single_line(column, 60)
    if example := _AMBIGUOUS_ZONES.get(match[2]):
        table.report.warnings.append(
            Message(
                f"{name} is in {match[2]}, which names several time zones, so its times are shown "
                "as written and not converted to UTC; to convert them, pass a zone such as ",
                Option("timezone", example),
            )
        )
    elif match[2] in _HEADER_ZONES or (match[1] and -12 <= int(match[1]) <= 14):
        zone = _HEADER_ZONES.get(match[2]) or f"Etc/GMT{-int(match[1]):+}"
        table.options = table.options.model_copy(update={"timezone": zone})
        table.report.add_note(f"converted {name} to UTC from the zone in its name")
