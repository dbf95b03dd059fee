"""A request to a model: its prompt, and the kind of reply that is expected."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pydantic import BaseModel

from herdlab.core.errors import InputError
from herdlab.llm.settings import check_model_name

ROLES = ("system", "user", "assistant")

Messages = list[dict[str, str]]


class PromptContext:
    """The messages before the question. Reuse one instance: providers cache a repeated prefix."""

    __slots__ = ("messages", "text")

    def __init__(self, messages: Iterable[tuple[str, str]] = ()) -> None:
        self.messages = tuple(messages)
        for role, content in self.messages:
            if role not in ROLES or not isinstance(content, str):
                raise InputError(f"a message requires text content and a role: {', '.join(ROLES)}")
        self.text = "\n\n".join(f"[{role}]\n{content}" for role, content in self.messages)


class Prompt(NamedTuple):
    context: PromptContext
    question: str

    def to_messages(self) -> Messages:
        turns = (*self.context.messages, ("user", self.question))
        return [{"role": role, "content": content} for role, content in turns]


PromptLike = str | Prompt | Sequence[Mapping[str, str]]
"""A question alone, a `Prompt`, or chat messages with `role` and `content`."""

_EMPTY_CONTEXT = PromptContext()


def to_prompt(prompt: PromptLike) -> Prompt:
    if isinstance(prompt, Prompt):
        return prompt
    if isinstance(prompt, str):
        return Prompt(_EMPTY_CONTEXT, prompt)
    turns = PromptContext((m.get("role", ""), m.get("content", "")) for m in prompt).messages
    if not turns or turns[-1][0] != "user":
        raise InputError("a prompt must end with a message whose role is 'user'")
    return Prompt(PromptContext(turns[:-1]), turns[-1][1])


class RequestSpec(NamedTuple):
    """The model that receives a prompt, and the kind of reply that is expected."""

    model: str
    temperature: float | None
    reply: type[BaseModel] | None
    options: tuple[str, ...] | None
    text: str
    """The JSON form that the transcript stores."""


@lru_cache(maxsize=4096)
def build_request_spec(
    model: str,
    temperature: float | None,
    reply: type[BaseModel] | None,
    options: tuple[str, ...] | None,
) -> RequestSpec:
    fields: dict[str, object] = {"model": check_model_name(model)}
    if options is not None:
        if reply is not None or len({option.lower() for option in options}) < max(len(options), 2):
            raise InputError("ask takes either reply, or two or more distinct words as options")
        # Raw probabilities are stored, so that traders with any temperature can share them.
        temperature, fields["options"] = None, options
    if temperature is not None:
        fields["temperature"] = float(temperature)
    if reply is not None:
        fields["reply"] = reply.__name__
    return RequestSpec(model, temperature, reply, options, json.dumps(fields))


@lru_cache(maxsize=256)
def serialize_schema(reply: type[BaseModel]) -> str:
    return json.dumps(reply.model_json_schema())


class Call(NamedTuple):
    """A request and its position in the run."""

    step: int
    trader: int
    index_in_step: int
    spec: RequestSpec
    prompt: Prompt
    seed_key: tuple[int, *tuple[object, ...]]
    """The run's seed and the labels from which the sampling seed is derived."""
    attempt_count: int = 0
    """The number of attempts that the transcript already holds."""
    reply_errors: tuple[str, ...] = ()
    """Why the replies to those attempts were unusable."""
