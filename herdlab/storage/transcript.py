"""The transcript: every request sent to a model, and its response.

A call is one request by one trader. It has one or more attempts, and the last gives its result.
Texts are content-addressed, so each is stored once however many attempts use it.
"""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from herdlab.storage.reader import RunReader
    from herdlab.storage.writer import RunWriter

# Part of the file's format: append-only.
RESULTS = ("usable", "unusable", "no reply", "set aside")
USABLE, UNUSABLE, NO_RESPONSE, DISCARDED = range(4)
"""An unusable reply that contributed to stopping the run is discarded, so that resume retries."""

SOURCES = ("sent", "sent, usage assumed", "shared", "inherited")
SENT, USAGE_ASSUMED, SHARED, INHERITED = range(4)
"""Shared probabilities come from an earlier call. A fork inherits what its parent paid for."""

PREFLIGHT_STEP = -1

# Part of the file's format too.
IN_FLIGHT = "in flight when the run was last written"
"""The failure text of a pending attempt. The outcome replaces it, unless the process is killed."""
TRUNCATED = "the reply was cut off at max_tokens = "
"""The start of the failure text of a truncated reply."""


_TEXT_COLUMNS = ("request", "context", "prompt", "reply", "failure", "parameters")
_SELECT_TEXT = "CAST((SELECT content FROM text_rows WHERE id = r.{}) AS TEXT)"


class Attempt(NamedTuple):
    step: int
    trader: int
    call: int
    attempt: int
    result: int
    source: int
    request: str
    """JSON: the model, and the requested response type."""
    context: str
    """The messages before the last one."""
    prompt: str
    reply: str | None = None
    failure: str | None = None
    parameters: str | None = None
    """JSON: the parameters sent to the provider with the messages."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """US dollars. None where the price is unknown."""
    latency_ms: int = 0
    model: str | None = None
    """The model that answered, as the provider names it."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that was reasoning. None if it was not reported."""


class Usage(NamedTuple):
    """A run's model calls and their cost. A fork's inherited calls add no tokens or cost."""

    calls: int = 0
    failures: int = 0
    tokens: int = 0
    known_cost: float = 0.0
    unpriced: int = 0
    """Attempts whose cost is unknown."""
    peak_charges: tuple[tuple[str, int, int, float | None], ...] = ()
    """Model, input tokens, output tokens and cost of the costliest and the longest replies."""

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost


def _hash_text(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "big", signed=True)


def write_attempts(writer: "RunWriter", attempts: Iterable[Attempt]) -> None:
    """Commit `attempts` now, each replacing any earlier version of its row."""
    ids: dict[str | None, int] = {}
    rows = []
    for attempt in attempts:
        texts = (*attempt[6:12], attempt.model)
        ids.update((t, _hash_text(t)) for t in texts if isinstance(t, str) and t not in ids)
        *text_ids, model_id = map(ids.get, texts)
        rows.append((*attempt[:6], *text_ids, *attempt[12:16], model_id, attempt.reasoning_tokens))
    with writer.transaction() as db:
        db.executemany("INSERT OR IGNORE INTO text_rows (content, id) VALUES (?, ?)", ids.items())
        columns, cells = ", ".join(Attempt._fields), ",".join("?" * len(Attempt._fields))
        db.executemany(f"REPLACE INTO attempt_rows ({columns}) VALUES ({cells})", rows)


def discard_unusable_attempts(writer: "RunWriter", step: int) -> None:
    with writer.transaction() as db:
        db.execute(
            "UPDATE attempt_rows SET result = ? WHERE step = ? AND result = ?",
            (DISCARDED, step, UNUSABLE),
        )


_STEP_QUERY = f"""
SELECT trader, call, attempt, result, request, context,
    coalesce({_SELECT_TEXT.format("prompt")}, ''),
    coalesce({_SELECT_TEXT.format("reply")}, ''), failure
FROM attempt_rows r WHERE step = ?
    AND typeof(trader) = 'integer' AND typeof(call) = 'integer' AND typeof(attempt) = 'integer'
ORDER BY trader, call, attempt
"""


def read_step_attempts(
    reader: "RunReader", step: int
) -> Iterator[tuple[int, int, int, int, int, int, str, str, int]]:
    """Trader, call, attempt, result, request, context, prompt, reply and failure of each attempt.

    The request, context and failure repeat, so they are returned as ids for `read_text`.
    """
    return reader.query_rows(_STEP_QUERY, (step,))


def read_text(reader: "RunReader", text_id: int) -> str:
    query = "SELECT CAST(content AS TEXT) FROM text_rows WHERE id = ?"
    return "".join(text for (text,) in reader.query_rows(query, (text_id,), [str]))


# A call that awaits its reply or a resume has not failed. One in a committed step has.
_LAST_ATTEMPTS = f"""
SELECT trader, result FROM (
    SELECT step, trader, max(attempt), result FROM attempt_rows
    WHERE step >= 0 AND failure IS NOT ? GROUP BY step, trader, call)
WHERE result != {NO_RESPONSE} OR step IN (SELECT step FROM steps)
"""
_SELECT_MODEL = """coalesce((
    SELECT CAST(substr(content, 12, instr(substr(content, 12), '"') - 1) AS TEXT)
    FROM text_rows WHERE id = r.request), '')"""


def read_usage(reader: "RunReader") -> Usage:
    ((calls, failures),) = reader.query_rows(
        f"SELECT count(*), total(result != {USABLE}) FROM ({_LAST_ATTEMPTS})",
        (_hash_text(IN_FLIGHT),),
    )
    # The bounds prevent a tampered file from gaining budget through negative usage.
    ((tokens, cost, unpriced),) = reader.query_rows(
        f"""SELECT total(min(max(input_tokens + output_tokens, 0), 1e12)),
            total(min(max(cost + 0, 0), 1e12)), total(cost IS NULL)
        FROM attempt_rows WHERE source != {INHERITED}"""
    )
    return Usage(calls, int(failures), int(tokens), cost, int(unpriced), _read_peak_charges(reader))


def _read_peak_charges(reader: "RunReader") -> tuple[tuple[str, int, int, float | None], ...]:
    queries = (
        f"""SELECT {_SELECT_MODEL}, input_tokens, output_tokens, cost FROM (
            SELECT request, input_tokens, output_tokens, cost, max({column}) FROM attempt_rows
            WHERE source = {SENT} AND input_tokens BETWEEN 1 AND 1e9
                AND output_tokens BETWEEN 0 AND 1e9 AND coalesce(cost, 0) BETWEEN 0 AND 1e9
            GROUP BY request) r"""
        for column in ("cost", "output_tokens")
    )
    return tuple(reader.query_rows(" UNION ".join(queries)))


def read_failures_by_group(reader: "RunReader") -> dict[str, int]:
    """The number of failed calls of each group that called a model."""
    rows = reader.query_rows(
        f"""SELECT CAST(group_name AS TEXT), sum(result IS NOT {USABLE}) FROM ({_LAST_ATTEMPTS}) r
        JOIN traders t ON t.id = r.trader GROUP BY group_id ORDER BY group_id""",
        (_hash_text(IN_FLIGHT),),
    )
    return dict(rows)


def read_answering_models(reader: "RunReader") -> list[tuple[str, str]]:
    """Each distinct pair of a requested model and a model that answered it."""
    rows = reader.query_rows(
        f"""SELECT DISTINCT {_SELECT_MODEL}, coalesce({_SELECT_TEXT.format("model")}, '')
        FROM (SELECT DISTINCT request, model FROM attempt_rows WHERE model NOT NULL) r
        ORDER BY 1, 2"""
    )
    return list(rows)


def copy_transcript(reader: "RunReader", writer: "RunWriter", before_step: int) -> None:
    """Copy into a fork the calls that its parent made before `before_step`."""
    rows = reader.query_rows(
        f"""SELECT step, trader, call, attempt, result, {INHERITED},
            {", ".join(map(_SELECT_TEXT.format, _TEXT_COLUMNS))},
            input_tokens, output_tokens, cost, latency_ms, {_SELECT_TEXT.format("model")},
            reasoning_tokens
        FROM attempt_rows r WHERE step >= 0 AND step < ?""",
        (before_step,),
        types=[int] * 6 + [str | None] * 6 + [int, int, float | None, int, str | None, int | None],
    )
    while batch := list(islice(rows, 5000)):
        write_attempts(writer, map(Attempt._make, batch))
