"""A request to an embedded model, reduced to the values that determine its reply."""

import json
from functools import lru_cache
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from herdlab.llm.request import Messages, RequestSpec


class EmbeddedRequest(NamedTuple):
    """Hashable and ordered, so that a set of requests has one canonical order."""

    messages: tuple[tuple[str, str], ...]
    options: tuple[str, ...] = ()
    """If not empty, the reply is the probability of each option as the first token."""
    schema: str = ""
    """If not empty, the JSON schema to which the reply is constrained."""
    max_tokens: int = 1
    temperature: float = 1.0
    seed: int = 0

    @classmethod
    def from_parameters(
        cls, messages: Messages, spec: RequestSpec, parameters: dict[str, Any]
    ) -> Self:
        turns = tuple((message["role"], message["content"]) for message in messages)
        if spec.options is not None:
            return cls(turns, spec.options)
        return cls(
            turns,
            schema=serialize_decoding_schema(spec.reply) if spec.reply else "",
            max_tokens=parameters["max_tokens"],
            temperature=parameters.get("temperature", 1.0),
            seed=parameters["seed"],
        )


@lru_cache(maxsize=256)
def serialize_decoding_schema(reply: type[BaseModel]) -> str:
    """Prefer `reply.build_decoding_schema()`, which can also express what validators check."""
    return json.dumps(getattr(reply, "build_decoding_schema", reply.model_json_schema)())
