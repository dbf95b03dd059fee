"""The option probabilities in a transcript."""

from collections.abc import Iterator
from typing import Any

from herdlab.storage.reader import RunReader
from herdlab.storage.transcript import USABLE, read_text


def iter_choice_replies(reader: RunReader) -> Iterator[tuple[list[str], str, str, str, str]]:
    """Yield options, request, context, prompt and reply of each distinct choice request."""
    for (request_id,) in [*reader.query_rows("SELECT DISTINCT request FROM attempt_rows")]:
        request = read_text(reader, request_id)
        options = reader.decode_json(request, dict[str, Any]).get("options")
        if not (isinstance(options, list) and all(isinstance(word, str) for word in options)):
            continue
        sql = "SELECT DISTINCT context, prompt, reply FROM attempt_rows WHERE request = ? "
        sql += f"AND result = {USABLE} AND step >= 0"
        for text_ids in [*reader.query_rows(sql, [request_id])]:
            context, prompt, reply = (read_text(reader, text_id) for text_id in text_ids)
            yield options, request, context, prompt, reply
