"""The documented limits of tabular input."""

from herdlab.tables.errors import LimitError

MAX_TEXT_BYTES = 8 * 2**30
MAX_DOCUMENT_BYTES = 2**30
"""For JSON and workbooks, whose cells pass through Python objects."""
MAX_ROW_COUNT = 50_000_000
MAX_COLUMN_COUNT = 20_000
MAX_ROW_BYTES = 2**20
MAX_PANEL_CELL_COUNT = 200_000_000


def check_limits(
    *, text_bytes: int = 0, document_bytes: int = 0, row_count: int = 0, column_count: int = 0
) -> None:
    if row_count > MAX_ROW_COUNT:
        raise LimitError(f"over the limit of {MAX_ROW_COUNT:,} rows", hint="keep a shorter period")
    if column_count > MAX_COLUMN_COUNT:
        raise LimitError(
            f"over the limit of {MAX_COLUMN_COUNT:,} columns", hint="delete unused columns"
        )
    for byte_count, limit, content in (
        (text_bytes, MAX_TEXT_BYTES, "text"),
        (document_bytes, MAX_DOCUMENT_BYTES, "JSON or workbook content"),
    ):
        if byte_count > limit:
            raise LimitError(
                f"over the limit of {limit / 2**30:g} GiB of {content}",
                hint="keep a shorter period, or save it as Parquet",
            )


def build_long_row_error() -> LimitError:
    return LimitError(
        f"has a row over the limit of {MAX_ROW_BYTES >> 20} MiB, or a quote that is never closed",
        hint="correct the row",
    )
