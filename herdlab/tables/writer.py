"""Writing tables as CSV or Parquet, a batch at a time."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from herdlab.core.errors import InputError
from herdlab.core.output_files import write_atomically

FORMATS = ("csv", "csv.gz", "parquet")
_GZIP_LEVEL = 4  # The default of 9 takes several times as long, for a file a tenth smaller.

_FORMULA_STARTS = "=+@\\-\uff1d\uff0b\uff0d\uff20"
_LEADING_FORMULA = rf"^([\t\r\n]|[\s\p{{Z}}\p{{C}}]*[{_FORMULA_STARTS}])"
# Where a spreadsheet splits at semicolons or tabs it ignores our quotes, so a cell can start
# inside the text. A dash there is usually a list or a number, and calls nothing without ( | or !.
_EMBEDDED_FORMULA = r'([;\t\r\n])([ "]*(?:[=@]|[+\-][^;\t\r\n]*[(|!]))'


def get_output_format(path: Path) -> str:
    for name in FORMATS:
        if path.name.lower().endswith(f".{name}"):
            return name
    raise InputError("end the name in .csv, .csv.gz or .parquet", context=path)


def write_batches(batches: Iterable[pa.RecordBatch], target: Path) -> int:
    """Write at least one batch, all of one schema, and return the row count."""
    output_format = get_output_format(target)
    stream = iter(batches)
    first_batch = next(stream)
    with (
        write_atomically(target) as temp_path,
        _open_writer(temp_path, output_format, first_batch) as write,
        ThreadPoolExecutor(1) as executor,
    ):
        # One batch is written while the next is fetched.
        row_count, pending_write = len(first_batch), executor.submit(write, first_batch)
        for batch in stream:
            pending_write.result()
            row_count, pending_write = row_count + len(batch), executor.submit(write, batch)
        pending_write.result()
    return row_count


@contextmanager
def _open_writer(
    path: Path, output_format: str, first_batch: pa.RecordBatch
) -> Iterator[Callable[[pa.RecordBatch], None]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("wb"))
        if output_format == "parquet":
            from pyarrow.parquet import ParquetWriter

            yield stack.enter_context(ParquetWriter(file, first_batch.schema)).write_batch
            return
        if output_format == "csv.gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0))
        text = stack.enter_context(
            pyarrow.csv.CSVWriter(file, _prepare_for_spreadsheets(first_batch).schema)
        )
        yield lambda batch: text.write_batch(_prepare_for_spreadsheets(batch))


def to_record_batch(frame: pd.DataFrame) -> pa.RecordBatch:
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    columns = [c.combine_chunks() if isinstance(c, pa.ChunkedArray) else c for c in columns]
    return pa.record_batch(columns, names=[str(name) for name in frame.columns])


def _escape_formulas(text: pa.Array) -> pa.Array:
    """Put an apostrophe before whatever a spreadsheet would take for a formula."""
    uniques = pc.unique(text)
    escaped = pc.replace_substring_regex(uniques, _EMBEDDED_FORMULA, r"\1'\2")
    escaped = pc.replace_substring_regex(escaped, _LEADING_FORMULA, r"'\1")
    return text if escaped.equals(uniques) else escaped.take(pc.index_in(text, uniques))


def _prepare_for_spreadsheets(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = []
    for cells in batch.columns:
        value_type = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if pa.types.is_string(value_type) or pa.types.is_large_string(value_type):
            cells = _escape_formulas(cells.cast(pa.string()))
        elif pa.types.is_timestamp(value_type):
            seconds = cells.cast(pa.timestamp("s", value_type.tz), safe=False)
            cells = seconds if seconds.cast(value_type).equals(cells) else cells
        columns.append(cells)
    return pa.record_batch(
        columns, names=_escape_formulas(pa.array(batch.schema.names)).to_pylist()
    )
