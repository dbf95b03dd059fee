"""What traders log in a step besides their orders: their records, and the posts that they read."""

from math import isnan
from numbers import Real
from operator import itemgetter

import numpy as np

from herdlab.core.formatting import to_single_line
from herdlab.storage.rows import RecordRow, RecordValue, Row

MAX_NAME_LENGTH = 80
MAX_TEXT_LENGTH = 100_000


class TraderLog:
    def __init__(self) -> None:
        self.records: list[tuple[int, str, RecordValue]] = []
        self._post_reads: set[tuple[int, int, int]] = set()

    def add_record(self, trader: int, name: str, value: object) -> None:
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            expected = f"1 to {MAX_NAME_LENGTH} printable characters"
            raise ValueError(f"a record's name must have {expected}, got {name[:100]!r}")
        self.records.append((trader, name, _to_record_value(name, value)))

    def add_post_read(self, reader: int, author: int, post_step: int) -> None:
        self._post_reads.add((reader, author, post_step))

    def pop_rows(self, step: int) -> tuple[list[RecordRow], list[Row]]:
        """Return and clear the rows, sorted by trader: model replies arrive in any order."""
        if not (self.records or self._post_reads):
            return [], []
        records = [(step, *record) for record in sorted(self.records, key=itemgetter(0))]
        post_reads: list[Row] = [(step, *read) for read in sorted(self._post_reads)]
        self.records, self._post_reads = [], set()
        return records, post_reads


def _to_record_value(name: str, value: object) -> RecordValue:
    """Convert `value` to what SQLite returns for it, so that a replay compares equal."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None:
        return None
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, float | Real):
        return None if isnan(value) else float(value)
    if not isinstance(value, str):
        got = to_single_line(repr(value), 60)
        raise TypeError(f"the record {name} must be a number, text or None, got {got}")
    if len(value) > MAX_TEXT_LENGTH:
        raise ValueError(f"the record {name} is over the limit of {MAX_TEXT_LENGTH:,} characters")
    # A lone surrogate, which a model's JSON may contain, has no UTF-8 encoding.
    return value.encode(errors="replace").decode()
