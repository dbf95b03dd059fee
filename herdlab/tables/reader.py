"""Any small table as a DataFrame, read as every other tabular input is."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.tables.names import format_unnamed_column, to_key
from herdlab.tables.numbers import is_missing
from herdlab.tables.opening import Source, open_table
from herdlab.tables.read_report import DropReason
from herdlab.tables.table import Table


def read_table(
    source: Source,
    *,
    names: Sequence[str] = (),
    is_text_column: Callable[[str], bool] = lambda name: False,
    **options: Any,
) -> pd.DataFrame:
    """Read a table whose columns have no roles.

    A numeric column is int64 if all its values are integers, and otherwise float64 with NaN for
    missing values. Other columns are text.

    Args:
        names: The columns of a file that has no header. A header with these names in another
            letter case or order gets this spelling and order.
        is_text_column: Selects the columns that stay text, such as names like 007.
        options: The fields of `ReadOptions`.
    """
    with open_table(source, options, default_columns=names) as table:
        # No read report is shown, so a row that could be mistyped data is an error.
        for line in table.first_part.subheaders:
            raise InputError(
                "the row under the header has words where the others have numbers: "
                f"{to_single_line(line, 60)}",
                hint="correct or delete it",
            )
        table.check_short_rows(is_allowed=False)
        table.apply_row_filters()
        missing = {column: is_missing(table.get_cells(column)) for column in table.columns}
        if table.columns[1:]:
            table.drop_rows(np.all([*missing.values()], 0), DropReason.MISSING_VALUE, "no values")
        last_row = int(np.flatnonzero(table.row_mask)[-1])
        if {to_key(table.format_cell(c, last_row)) for c in table.columns[:3]} & {
            "total",
            "totals",
        }:
            is_total = np.arange(len(table.row_mask)) == last_row
            table.drop_rows(is_total, DropReason.TEXT_LINE, "a total")
        spellings = {to_key(name): name for name in names}
        frame = pd.DataFrame(
            {
                column: _convert_column(table, column, is_text_column(column))
                for number, column in enumerate(table.columns, 1)
                if column != format_unnamed_column(number) or not missing[column].all()
            }
        ).rename(columns=lambda column: spellings.get(to_key(column), column))
        return frame[list(names)] if set(frame.columns) == set(names) else frame


def _convert_column(table: Table, column: str, is_text: bool) -> "pd.Series[Any]":
    cells = table.get_cells(column).filter(table.row_mask)
    if not pa.types.is_string(cells.type):
        return pd.Series(cells.to_pandas())
    if not is_text:
        values = table.parse_numbers(column, strict=False)[table.row_mask]
    if is_text or (np.isnan(values) & ~is_missing(cells)).any():
        text = pc.utf8_normalize(pc.utf8_trim_whitespace(cells), "NFC")
        return pd.Series(pc.if_else(pc.equal(text, ""), None, text).to_pandas())
    are_integers = (values == np.floor(values)).all() and np.abs(values).max() <= 2**53
    return pd.Series(values.astype(np.int64) if are_integers else values)
