"""Matching a trader's request to a call in the transcript."""

from dataclasses import dataclass
from difflib import unified_diff
from functools import lru_cache, partial
from itertools import islice

from herdlab.core.formatting import escape_control_characters, to_single_line
from herdlab.storage.reader import RunReader
from herdlab.storage.transcript import UNUSABLE, USABLE, read_step_attempts, read_text

MAX_DIFF_LINES = 30

RequestKey = tuple[str, str, str]
"""The texts of the request spec, context and question, as the transcript stores them."""


@dataclass(slots=True, eq=False)
class RecordedCall:
    index: int
    key: RequestKey
    attempt_count: int = 0
    reply: str | None = None
    failure: str = ""
    reply_errors: tuple[str, ...] = ()


class TranscriptReplayer:
    """Serves the recorded calls of one step at a time. Without a `reader` there are none."""

    def __init__(self, reader: RunReader | None) -> None:
        self._reader = reader
        self._read_text = lru_cache(maxsize=4096)(read_text)
        self._unmatched: dict[int, list[RecordedCall]] = {}

    def load_step(self, step: int) -> dict[int, list[RecordedCall]]:
        """Load and return the calls of `step` by trader, in the order in which they were made."""
        get_text = partial(self._read_text, self._reader)
        self._unmatched = {}
        for row in read_step_attempts(self._reader, step) if self._reader else ():
            trader, index, attempt, result, request, context, prompt, reply, failure = row
            calls = self._unmatched.setdefault(trader, [])
            if not calls or calls[-1].index != index:
                calls.append(RecordedCall(index, (get_text(request), get_text(context), prompt)))
            call = calls[-1]
            call.attempt_count = attempt
            if result == USABLE:
                call.reply = reply
            else:
                call.failure = get_text(failure)
                if result == UNUSABLE:
                    call.reply_errors += (call.failure,)
        return self._unmatched

    def pop_call(self, trader: int, key: RequestKey) -> RecordedCall | None:
        # Matched by content: the order of a trader's concurrent calls can depend on their replies.
        for call in (calls := self._unmatched.get(trader, [])):
            if call.key == key:
                calls.remove(call)
                return call
        return None

    def describe_divergence(self, trader: int, key: RequestKey) -> str:
        """Describe how `key` differs from the trader's first unmatched call."""
        if not (calls := self._unmatched.get(trader)):
            return "made a call that is not in the transcript"
        old, new = ("\n".join(texts).split("\n")[:5000] for texts in (calls[0].key, key))
        diff = islice(unified_diff(old, new, "recorded", "now", n=1, lineterm=""), MAX_DIFF_LINES)
        return "sent a prompt that differs from the recorded one:\n" + "\n".join(
            escape_control_characters(line) if len(line) < 600 else to_single_line(line, 600)
            for line in diff
        )
