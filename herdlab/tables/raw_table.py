"""The cells of one file or DataFrame, before any column has a role."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from herdlab.core.errors import InputError
from herdlab.tables import limits, names

# Not every ArrowException: a lack of memory is not the table's fault.
ARROW_INPUT_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass
class RawTable:
    """Columns of text (plain or `ENCODED_TEXT`), numbers, booleans or timestamps.

    Attributes:
        decimal_mark: The mark that the first rows require, if any.
        subheaders: Rows that were skipped between the header and the data, such as units.
        text_line_count: The number of comments and footers that were skipped among the rows.
        short_rows: The index and text of each row that omits its last field.
    """

    cells: pa.Table
    has_header: bool = True
    separator: str | None = None
    decimal_mark: str | None = None
    subheaders: Sequence[str] = ()
    text_line_count: int = 0
    short_rows: dict[int, str] = field(default_factory=dict)


def convert_frame(frame: pd.DataFrame) -> RawTable:
    """A named or non-numeric index becomes the first columns."""
    if not frame.shape[1]:
        raise InputError("has no columns", hint="check that the export finished")
    limits.check_limits(row_count=len(frame), column_count=frame.shape[1])
    levels = [frame.columns.get_level_values(n) for n in range(frame.columns.nlevels)]
    labels = names.join_levels([list(map(str, level)) for level in levels])
    columns: list[pd.Series | pd.Index] = [column for _, column in frame.items()]
    for level, name in reversed(list(enumerate(frame.index.names))):
        index = frame.index.get_level_values(level)
        if name not in labels and (name or not pd.api.types.is_numeric_dtype(index)):
            is_dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
            labels.insert(0, str(name or ("time" if is_dated else "")))
            columns.insert(0, index)
    cells = convert_types(pa.table(list(map(_to_arrow, columns)), names.normalize_names(labels)))
    return RawTable(cells, has_header=not isinstance(frame.columns, pd.RangeIndex))


def convert_types(table: pa.Table) -> pa.Table:
    """Convert each column to text, unless it holds numbers, booleans or times."""
    types = pa.types
    for index, field_type in enumerate(table.schema.types):
        if (
            types.is_floating(field_type)
            or types.is_integer(field_type)
            or types.is_timestamp(field_type)
            or types.is_date(field_type)
            or field_type in (pa.bool_(), pa.string(), ENCODED_TEXT)
        ):
            continue
        cells = table[index]
        if types.is_duration(field_type):
            cells = cells.cast(pa.int64()).cast(pa.timestamp(field_type.unit))
        else:
            try:
                cells = cells.cast(pa.string())
            except ARROW_INPUT_ERRORS:
                texts = (f"0x{c.hex()}" if isinstance(c, bytes) else c for c in cells.to_pylist())
                cells = pa.array(map(str, texts), pa.string())
        table = table.set_column(index, table.field(index).name, cells)
    return table


def _to_arrow(column: "pd.Series | pd.Index") -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    elif isinstance(column.dtype, pd.PeriodDtype):
        column = pd.PeriodIndex(column).to_timestamp()
    try:
        return pa.array(column, from_pandas=True)
    except (*ARROW_INPUT_ERRORS, OverflowError, TypeError, ValueError):
        # Mixed types, or 256-bit amounts.
        return pa.array((str(cell).encode(errors="replace") for cell in column), pa.string())
