"""The queries that a report runs on a run file."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.storage import codes
from herdlab.storage.codes import UNIT
from herdlab.storage.reader import RunReader
from herdlab.storage.rows import RecordValue

if TYPE_CHECKING:
    import pandas as pd

TEXT_COLUMNS = ("context", "prompt", "reply", "failure")
ATTEMPT_COLUMNS = ("step", "trader", "call", "attempt", "result", *TEXT_COLUMNS)
_FORMAT_1_INTERRUPTIONS = ("_Signalled", "KeyboardInterrupt")


class EventDetail(BaseModel):
    """The keys of an event's detail that a report shows. Each kind of event sets some of them."""

    key: str = ""
    to: Any = None
    until: int | None = None
    size: float = 0.0
    text: str = ""


class _Request(BaseModel):
    model: str


def iter_events(
    reader: RunReader, kind: str, step_count: int, max_step_count: int
) -> Iterator[tuple[int, list[EventDetail]]]:
    """Yield the step and the details of the first `max_step_count` steps with such an event."""
    sql = (
        "SELECT step, json_group_array(json(detail)) FROM event_rows "
        "WHERE kind = ? AND step < ? GROUP BY step LIMIT ?"
    )
    for step, details in reader.query_rows(sql, (kind, step_count, max_step_count), (int, str)):
        yield step, reader.decode_json(details, list[EventDetail])


def read_stop_reason(reader: RunReader) -> str | None:
    reason: str | None = reader.read_metadata("stop_reason", str | None)
    return codes.INTERRUPTED if reason in _FORMAT_1_INTERRUPTIONS else reason


def read_cash(reader: RunReader, steps: list[int]) -> FloatArray:
    """Return each trader's cash, shape (len(steps), traders)."""
    sql = "SELECT cash FROM action_rows WHERE step = ? AND asset = 0"
    rows = [reader.query_integers(sql, [step])[:, 0] / UNIT for step in steps]
    if any(len(row) != len(reader.traders) for row in rows):
        raise reader.build_damage_error("the cash balances are incomplete")
    return np.array(rows)


def read_mean_depth(reader: RunReader, step_count: int, bucket_size: int) -> "pd.DataFrame":
    """Return the first asset's pool, bid and ask depth, averaged over `bucket_size` steps."""
    return reader.query_frame(
        "SELECT max(step) AS step, avg(pool_units) / ?1 AS pool, "
        "avg(bid_depth) / ?1 AS bids, avg(ask_depth) / ?1 AS asks FROM price_rows "
        "WHERE asset = 0 AND step < ?2 GROUP BY price_rows.step / ?3 ORDER BY 1",
        (UNIT, step_count, bucket_size),
    )


def read_digests(reader: RunReader, step_count: int) -> list[bytes]:
    sql = "SELECT digest FROM steps WHERE step < ?"
    return [digest for (digest,) in reader.query_rows(sql, [step_count])]


def read_model_names(reader: RunReader) -> list[str]:
    sql = "SELECT content FROM text_rows WHERE id IN (SELECT request FROM attempt_rows)"
    rows = reader.query_rows(sql, types=(str,))
    return sorted({reader.decode_json(request, _Request).model for (request,) in rows})


def measure_transcript(reader: RunReader) -> tuple[float, int]:
    """Return the total size of the texts in bytes, and the number of attempts."""
    ((byte_count, attempt_count),) = reader.query_rows(
        "SELECT total(length(CAST(content AS BLOB))), (SELECT count(*) FROM attempt_rows) "
        "FROM text_rows"
    )
    return byte_count, attempt_count


def read_attempts(reader: RunReader, steps: range, trader: int | None = None) -> IntArray:
    """Return a row of `ATTEMPT_COLUMNS` per attempt of one trader or all; texts are ids."""
    columns = ", ".join(f"coalesce({column}, 0)" for column in ATTEMPT_COLUMNS)
    return reader.query_integers(
        f"SELECT {columns} FROM attempt_rows WHERE step >= ?1 AND step < ?2 "
        "AND (step - ?1) % ?3 = 0 AND (?4 IS NULL OR trader = ?4) "
        "ORDER BY step, trader, call, attempt",
        (steps.start, steps.stop, steps.step, trader),
    )


def read_dividends(reader: RunReader, step_count: int, stride: int) -> "pd.DataFrame":
    """Return the first asset's dividend per unit at every `stride`-th step that paid one."""
    return reader.query_frame(
        "SELECT step, 1.0 * json_extract(detail, '$.amount') AS amount FROM event_rows "
        "WHERE kind = 'dividend' AND asset = 0 AND step < ? AND step % ? = 0 "
        "AND json_valid(detail)",
        (step_count, stride),
    )


def measure_messages(reader: RunReader, kind: str) -> tuple[int, float]:
    """Return the number of posts or headlines, and their total length."""
    sql = "SELECT count(*), total(length(detail)) FROM event_rows WHERE kind = ?"
    ((count, length),) = reader.query_rows(sql, [kind])
    return count, length


def iter_messages(
    reader: RunReader, kind: str, step_count: int, stride: int
) -> Iterator[tuple[int, int, str]]:
    """Yield the step, author and text of the posts or headlines of every `stride`-th step."""
    sql = "SELECT step, trader, detail FROM event_rows WHERE kind = ? AND step < ? AND step % ? = 0"
    for step, author, detail in reader.query_rows(sql, (kind, step_count, stride), (int, int, str)):
        yield step, author, reader.decode_json(detail, EventDetail).text


def count_post_reads(reader: RunReader) -> int:
    return int(reader.query_integers("SELECT count(*) FROM post_read_rows")[0, 0])


def read_post_reads(reader: RunReader, step_count: int, stride: int) -> IntArray:
    """Return sorted rows of post step, author and reader, for every `stride`-th post step."""
    return reader.query_integers(
        "SELECT DISTINCT post_step, author, reader FROM post_read_rows "
        "WHERE step < ? AND post_step % ? = 0 ORDER BY 1, 2, 3",
        (step_count, stride),
    )


def measure_records(reader: RunReader) -> tuple[int, float]:
    """Return the number of records, and the total length of those that are text."""
    ((count, length),) = reader.query_rows(
        "SELECT count(*), total(iif(typeof(value) = 'text', length(value), 0)) FROM record_rows"
    )
    return count, length


def iter_records(
    reader: RunReader, step_count: int, stride: int
) -> Iterator[tuple[int, int, str, RecordValue]]:
    """Yield the trader, step, name and value of every `stride`-th step's records, sorted."""
    sql = (
        "SELECT trader, step, name, value FROM record_rows WHERE step < ? AND step % ? = 0 "
        "ORDER BY trader, step, rowid"
    )
    return reader.query_rows(sql, (step_count, stride), (int, int, str, RecordValue))
