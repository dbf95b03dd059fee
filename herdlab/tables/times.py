"""Times as UTC nanoseconds, and their parsing from numbers. `dates` parses text."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.core.errors import InputError
from herdlab.core.messages import Message, Option
from herdlab.tables.errors import AmbiguousTableError
from herdlab.tables.options import ReadOptions

NO_TIME = np.iinfo(np.int64).min
SECOND = 10**9
DAY = 86_400 * SECOND

_NANOSECONDS_BY_UNIT = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_SERIAL_DAY_OF_1970 = 25_569
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True)
class Times:
    """UTC nanoseconds if `is_dated`, otherwise steps or blocks. NO_TIME where unreadable."""

    values: IntArray
    is_dated: bool

    def to_index(self, values: IntArray) -> "pd.Index[int] | pd.DatetimeIndex":
        if self.is_dated:
            return pd.DatetimeIndex(values.view("datetime64[ns]"), tz="UTC", name="time")
        return pd.Index(values, name="step")


def convert_timestamps(cells: pa.ChunkedArray, zone: str | None) -> Times:
    """Convert Arrow dates and timestamps. Those without a time zone are in `zone`."""
    stated_zone = getattr(cells.type, "tz", None)
    try:
        nanoseconds = cells.cast(pa.timestamp("ns", stated_zone)).cast(pa.int64())
    except pa.ArrowInvalid:
        raise InputError(
            "has times outside the years 1678 to 2261", hint="remove those rows"
        ) from None
    values = np.asarray(pc.fill_null(nanoseconds, NO_TIME))
    return Times(values if stated_zone else convert_to_utc(values, zone), is_dated=True)


def parse_with_format(texts: "pd.Series[str]", date_format: str) -> IntArray:
    """The wall-clock time of each text that fits a `strptime` format."""
    days = pd.to_datetime(texts, format=date_format, errors="coerce")
    if "%y" in date_format:  # Python would put 62 in 2062, and price histories reach 1962.
        days = days.where(days.dt.year < 2050, days - pd.DateOffset(years=100))
    days = days.where(days.dt.year.between(1678, 2261))
    return np.array(days.to_numpy("datetime64[ns]").view(np.int64))


def convert_to_utc(values: IntArray, zone: str | None) -> IntArray:
    """Convert wall-clock times in `zone` to UTC. Row order resolves the repeated autumn hour."""
    if not zone or not len(values):
        return values
    direction = -1 if values[0] > values[-1] != NO_TIME else 1
    wall_times = pd.DatetimeIndex(values[::direction].view("datetime64[ns]"))
    try:
        zoned = wall_times.tz_localize(zone, ambiguous="infer", nonexistent="NaT")
    except ValueError:
        zoned = wall_times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    return zoned.tz_convert(None).to_numpy("datetime64[ns]").view(np.int64)[::direction].copy()


def parse_numeric_times(
    cells: pa.ChunkedArray, numbers: FloatArray, column_key: str, options: ReadOptions
) -> Times:
    """Parse Unix times, 20240131, serial days or steps. `numbers` are the `cells` as floats."""
    if len(numbers) and numbers.min() >= 1e17 and not options.time_unit:
        with suppress(pa.ArrowInvalid):  # Floats would round nanoseconds.
            return Times(np.asarray(pc.cast(cells, pa.int64())), is_dated=True)
    is_valid = np.abs(numbers) < 9e18
    values, numbers = np.full(len(numbers), NO_TIME), numbers[is_valid]
    if not len(numbers):
        return Times(values, is_dated=False)
    fractional = numbers[numbers != np.floor(numbers)]
    unit = options.time_unit or _infer_unit(numbers, column_key, are_integers=not len(fractional))
    if unit == "steps" and len(fractional):
        raise InputError(
            f"{fractional[0]:g} is not a whole step",
            hint=Message("set ", Option("time_column"), " or ", Option("time_unit")),
        )
    if unit == "steps":
        values[is_valid] = numbers
    elif unit == "days":
        seconds = np.rint((numbers - _SERIAL_DAY_OF_1970) * 86_400).clip(-1e11, 1e11)
        values[is_valid] = convert_to_utc(_to_nanoseconds(seconds, SECOND), options.timezone)
    elif unit != "unix":
        values[is_valid] = _to_nanoseconds(numbers, _NANOSECONDS_BY_UNIT[unit])
    elif not len(fractional) and (dates := _parse_compact_dates(numbers)) is not None:
        values[is_valid] = convert_to_utc(dates, options.timezone)
    else:
        # Exports change their unit midway, and write 0 for an unknown time.
        scales = np.array([*_NANOSECONDS_BY_UNIT.values()])
        scale = scales[np.digitize(np.abs(numbers), [1e11, 1e14, 1e17])]
        values[is_valid] = np.where(numbers == 0, NO_TIME, _to_nanoseconds(numbers, scale))
    return Times(values, is_dated=unit != "steps")


def _infer_unit(numbers: FloatArray, column_key: str, *, are_integers: bool) -> str:
    if re.search("step|round|tick|(block|slot)(number|no)?$|height|proposal", column_key):
        return "steps"
    sample = numbers[:: len(numbers) // 1000 + 1]
    if np.median(sample) >= 1e8 or (are_integers and _parse_compact_dates(sample) is not None):
        return "unix"
    low, high = numbers.min(), numbers.max()
    if re.search("dat[eu]|quarter", column_key) and low >= 10_000:
        if high < 80_000:
            return "days"
        # Sorted as numbers, dates such as 31012024 would be out of order.
        raise InputError(
            f"{numbers[0]:.12g} is a date in no known format",
            hint=Message("write it like 2024-01-31, or pass ", Option("time_unit", "steps")),
        )
    if are_integers:
        return "steps"
    if low < _SERIAL_DAY_OF_1970 or high > 55_000:
        return "s"  # Since the start of a day or a session.
    # Serial days with a time of day fall on whole seconds without being round decimals.
    seconds, hundredths = sample * 86_400, sample * 100
    if np.allclose(seconds, np.rint(seconds), 0, 0.05) and not np.allclose(
        hundredths, np.rint(hundredths), 0, 1e-6
    ):
        return "days"
    raise AmbiguousTableError(
        f"{numbers[0]:.12g} may be a spreadsheet's date or seconds since midnight",
        [{"time_unit": "days"}, {"time_unit": "s"}],
    )


def _to_nanoseconds(numbers: FloatArray, scale: int | IntArray) -> IntArray:
    """Rounded to the microsecond, which is the precision of Unix seconds in a float."""
    integers = np.floor(numbers)
    values = integers.astype(np.int64) * scale
    if (integers != numbers).any():
        values += np.round((numbers - integers) * scale, -3).astype(np.int64)
    values[np.abs(numbers) * scale >= 9e18] = NO_TIME
    return values


def _parse_compact_dates(numbers: FloatArray) -> IntArray | None:
    low, high = numbers.min(), numbers.max()
    for digit_count, date_format in _COMPACT_FORMATS.items():
        if low >= 1850 * 10 ** (digit_count - 4) and high < 2100 * 10 ** (digit_count - 4):
            codes, uniques = pd.factorize(numbers.astype(np.int64))
            values = parse_with_format(pd.Series(uniques.astype(str)), date_format)
            return None if (values == NO_TIME).mean() > 0.05 else values[codes]
    return None
