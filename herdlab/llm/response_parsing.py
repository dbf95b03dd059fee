"""Parsing a model's reply. An ambiguous reply is a failure, never a guess.

The messages of `strip_reasoning` and `parse_object` are sent to the model in the re-ask prompt.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from math import exp, fsum
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from herdlab.core.formatting import to_single_line
from herdlab.llm.errors import ModelFailure
from herdlab.llm.request import RequestSpec

MAX_REPLY_CHARACTERS = 200_000
MAX_OBJECTS = 100
MIN_OPTION_MASS = 0.5
"""The minimum share of the first token's probability that must fall on the options."""

M = TypeVar("M", bound=BaseModel)

_REASONING_END = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_REASONING_START = re.compile(r"\s*<(?:think|thinking|reasoning)>", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)


def parse_reply(text: str, spec: RequestSpec) -> Any:
    """Return the text, validated object or option probabilities that `spec` requests."""
    if spec.reply is not None:
        return parse_object(text, spec.reply)
    if spec.options is not None:
        return parse_probabilities(text, spec.options)
    return strip_reasoning(text)


def strip_reasoning(text: str) -> str:
    answer = _REASONING_END.split(text)[-1].strip()
    if _REASONING_START.match(answer):
        raise ModelFailure("the reply ended while the model was still thinking")
    if not answer:
        raise ModelFailure("the reply was empty")
    return answer


def parse_object(text: str, reply: type[M]) -> M:
    """Return the last JSON object in `text` that is a valid `reply`, ignoring surrounding text."""
    try:
        return reply.model_validate_json(text)
    except ValidationError:
        failure = None
    for candidate in reversed(list(_iter_json_objects(strip_reasoning(text)))):
        try:
            # Validated as JSON, so that the same rules apply with and without a code fence.
            return reply.model_validate_json(json.dumps(candidate))
        except ValidationError as error:
            detail = error.errors()[0]
            location = ".".join(map(str, detail["loc"])) or "the reply"
            message = detail["msg"].removeprefix("Value error, ")
            failure = failure or to_single_line(f"{location}: {message}")
    raise ModelFailure(failure or "the reply holds no complete JSON object")


def _iter_json_objects(text: str) -> Iterator[Any]:
    position = 0
    for _ in range(MAX_OBJECTS):
        if not (match := _OBJECT_START.search(text, position)):
            return
        try:
            value, position = _DECODER.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            # An object nested in a malformed one is a fragment of an answer, so skip it.
            position = _find_closing_brace(text, match.start(), error.pos)
        except (RecursionError, ValueError):
            return
        else:
            yield value


def _find_closing_brace(text: str, start: int, min_position: int) -> int:
    depth = 0
    for brace in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth <= 0 and brace.end() > min_position:
            return brace.end()
    return len(text)


def serialize_probabilities(tokens: Iterable[tuple[str, float]], options: Sequence[str]) -> str:
    """Return each option's probability as JSON, given first tokens and their log probabilities."""
    masses = dict.fromkeys(options, 0.0)
    for token, log_probability in tokens:
        word = token.strip(" \n\"'*").lower()
        matches = [option for option in options if option.lower() == word] or [
            option for option in options if len(word) >= 3 and option.lower().startswith(word)
        ]
        if len(matches) == 1:
            masses[matches[0]] += exp(min(log_probability, 0))
    return json.dumps({option: round(mass, 6) for option, mass in masses.items()})


def parse_probabilities(text: str, options: Sequence[str]) -> dict[str, float]:
    """Parse the output of `serialize_probabilities`, and normalize it to sum to 1."""
    masses = []
    with suppress(ValueError, TypeError, LookupError, RecursionError, OverflowError):
        mass_by_option = json.loads(text)
        masses = [float(mass_by_option[option]) for option in options]
    if not masses or not all(0 <= mass < 2 for mass in masses):
        raise ModelFailure("the reply contains no probabilities")
    total = fsum(masses)  # sum() rounds differently from Python 3.12 on.
    if total < MIN_OPTION_MASS:
        raise ModelFailure(f"only {total:.0%} of the probability is on {', '.join(options)}")
    return {option: mass / total for option, mass in zip(options, masses, strict=True)}


def apply_temperature(
    probabilities: dict[str, float], temperature: float | None
) -> dict[str, float]:
    """Return a new distribution proportional to `probabilities ** (1 / temperature)`."""
    if temperature is None or temperature == 1:
        return dict(probabilities)
    peak = max(probabilities.values())
    weights = [(p / peak) ** (1 / max(temperature, 1e-6)) for p in probabilities.values()]
    total = fsum(weights)
    return {option: weight / total for option, weight in zip(probabilities, weights, strict=True)}
