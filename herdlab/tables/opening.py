"""Opening files, file patterns or a DataFrame as one table."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from herdlab.core.errors import InputError, error_context
from herdlab.core.formatting import to_single_line
from herdlab.core.progress import Progress, ignore_progress
from herdlab.tables import limits
from herdlab.tables.file_readers import read_file
from herdlab.tables.options import parse_read_options
from herdlab.tables.raw_table import convert_frame
from herdlab.tables.read_report import ReadReport
from herdlab.tables.table import Table

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame


@contextmanager
def open_table(
    source: Source,
    options: Mapping[str, Any],
    progress: Progress = ignore_progress,
    default_columns: Sequence[str] = (),
) -> Iterator[Table]:
    """Read `source`, and prefix its name to any `InputError` that the block raises.

    `options` are the fields of `ReadOptions`. `default_columns` name columns that have no header.
    """
    read_options = parse_read_options(options)
    if isinstance(source, pd.DataFrame):
        report = ReadReport("the DataFrame")
        with error_context(report.source):
            parts = [(report.source, convert_frame(source))]
    else:
        paths, parts = _expand_paths(source), []
        report = ReadReport(str(paths[0]) if len(paths) == 1 else f"{len(paths)} files")
        for path in paths:
            with error_context(path):
                if not os.access(path, os.R_OK):
                    raise InputError("may not be read", hint="change its permissions")
                part = read_file(path, read_options, report, default_columns, progress)
                parts.append((str(path), part))
                limits.check_limits(row_count=sum(len(part.cells) for _, part in parts))
    with error_context(report.source):
        yield Table(parts, read_options, report)


def _expand_paths(source: object) -> list[Path]:
    """Patterns are expanded here, since not every shell expands them."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError("the source must be a path, a list of paths or a DataFrame")
    paths: list[Path] = []
    for name in map(os.path.expanduser, items):
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name))  # noqa: PTH110, PTH207
        if not matches:
            raise InputError(f"{to_single_line(name)}: no such file", hint="check the path")
        paths += map(Path, matches)
    if directory := next(filter(Path.is_dir, paths), None):
        raise InputError(
            f"{directory} is a directory", hint=f"name its files, as in {directory / '*.csv'}"
        )
    return paths
