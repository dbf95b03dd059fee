"""Reading a litellm response: the reply's text, its charge and the model that answered."""

import json
from contextlib import suppress
from typing import Any

from herdlab.core.formatting import to_single_line
from herdlab.llm.endpoint import Endpoint
from herdlab.llm.errors import build_no_logprobs_error
from herdlab.llm.providers.base import Charge, Completion
from herdlab.llm.providers.litellm_errors import ErrorInBody
from herdlab.llm.providers.litellm_setup import litellm
from herdlab.llm.redaction import Redactor
from herdlab.llm.request import RequestSpec
from herdlab.llm.response_parsing import MAX_REPLY_CHARACTERS, serialize_probabilities

MAX_REPORTED_VALUE = 1e9

# The server failed while generating. litellm reports these finish reasons as "stop".
_FAILED_FINISH_REASONS = ("error", "abort", "insufficient_system_resource")


class RawResponse:
    """The body of one response, for the cases in which litellm cannot parse it."""

    def __init__(self) -> None:
        self._text = ""

    def capture(self, details: dict[str, Any]) -> None:
        """The `logger_fn` of a request."""
        # litellm also passes a coroutine before the body, and an error's text after it.
        if not self._text and isinstance(text := details.get("original_response"), str):
            self._text = text

    def recover(self, error: Exception) -> Any:
        """Return a reply whose `content` is a list of parts. Else raise its error, or `error`."""
        body = {}
        with suppress(ValueError, TypeError, RecursionError):
            body = dict(json.loads(self._text))
        if details := body.get("error"):
            raise ErrorInBody(details)
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            choice = body["choices"][0]
            if details := choice.get("error"):
                raise ErrorInBody(details)
            if isinstance(parts := choice["message"]["content"], list):
                texts = (part["text"] for part in parts if part["type"] in ("text", "output_text"))
                choice["message"]["content"] = "".join(texts)
                return litellm.ModelResponse(
                    choices=[choice], usage=body.get("usage"), model=body.get("model")
                )
        raise error


def parse_response(
    response: Any, spec: RequestSpec, endpoint: Endpoint, redactor: Redactor
) -> Completion:
    if not response.choices:
        raise ErrorInBody("the response has no choices")
    choice = response.choices[0]
    fields = getattr(choice, "provider_specific_fields", None) or {}
    if fields.get("error") or fields.get("native_finish_reason") in _FAILED_FINISH_REASONS:
        raise ErrorInBody(fields.get("error") or "generation failed")
    text = redactor.redact_keys(_extract_text(choice, spec))[:MAX_REPLY_CHARACTERS]
    usage = getattr(response, "usage", None)
    details = getattr(usage, "completion_tokens_details", None)
    reasoning_tokens = _to_amount(getattr(details, "reasoning_tokens", None))
    model = to_single_line(redactor.redact_keys(str(response.model or "")), 200)
    return Completion(
        text.encode(errors="replace").decode(),
        _get_charge(response, endpoint, int(reasoning_tokens or 0)),
        truncated=choice.finish_reason == "length" and spec.options is None,
        filtered=choice.finish_reason == "content_filter",
        model=model.encode(errors="replace").decode() or None,
        reasoning_tokens=None if reasoning_tokens is None else int(reasoning_tokens),
    )


def _extract_text(choice: Any, spec: RequestSpec) -> str:
    text: str = choice.message.content or ""
    if spec.options is not None and text:
        tokens = getattr(getattr(choice, "logprobs", None), "content", None)
        if not tokens or not tokens[0].top_logprobs:
            raise build_no_logprobs_error(spec.model)
        top_tokens = ((entry.token, entry.logprob) for entry in tokens[0].top_logprobs)
        return serialize_probabilities(top_tokens, spec.options)
    if spec.reply and not text.strip() and choice.finish_reason == "stop":
        # A JSON grammar keeps the model from closing its thinking, so LM Studio and vLLM return
        # the answer as reasoning. An object that text follows is only a draft.
        reasoning = getattr(choice.message, "reasoning_content", None) or ""
        if reasoning.rstrip().removesuffix("```").rstrip().endswith("}"):
            return reasoning
    return text


def _get_charge(response: Any, endpoint: Endpoint, reasoning_tokens: int) -> Charge | None:
    usage = getattr(response, "usage", None)
    if not usage or not _to_amount(usage.prompt_tokens):
        return None
    input_tokens, output_tokens = usage.prompt_tokens, usage.completion_tokens
    if _to_amount(output_tokens) is None:
        return None
    # xAI's and Gemini's OpenAI-compatible APIs count reasoning in the total alone.
    total_output = int(_to_amount(usage.total_tokens) or 0) - input_tokens
    output_tokens = max(output_tokens, total_output, reasoning_tokens)
    cost = endpoint.compute_cost(input_tokens, output_tokens)
    if (reported_cost := _get_reported_cost(response)) is not None:
        # A price from the user is never lowered, but a budget must count what is billed.
        cost = max(reported_cost, cost or 0) if endpoint.has_custom_price else reported_cost
    elif endpoint.has_listed_price and not endpoint.has_custom_price:
        # litellm also prices cached tokens, but only those output tokens that it counted.
        listed_cost = _to_amount(response.hidden_params.get("response_cost"))
        uncounted_cost = endpoint.compute_cost(0, output_tokens - usage.completion_tokens) or 0
        cost = listed_cost + uncounted_cost if listed_cost else cost
    return Charge(input_tokens, output_tokens, cost)


def _get_reported_cost(response: Any) -> float | None:
    """Return the cost in US dollars that OpenRouter, xAI or a litellm proxy states."""
    usage = response.usage
    if (cost := _to_amount(getattr(usage, "cost", None))) is None:
        headers = response.hidden_params.get("additional_headers") or {}
        with suppress(KeyError, TypeError, ValueError):
            # A proxy states zero for a model whose price it does not know.
            return _to_amount(float(headers["llm_provider-x-litellm-response-cost"])) or None
        return None
    details = getattr(usage, "cost_details", None)
    if getattr(usage, "is_byok", False) and isinstance(details, dict):
        # With the user's own provider key, `cost` is only OpenRouter's fee.
        cost += _to_amount(details.get("upstream_inference_cost")) or 0
    return cost


def _to_amount(value: object) -> float | None:
    is_valid = isinstance(value, int | float) and 0 <= value < MAX_REPORTED_VALUE
    return float(value) if is_valid else None  # type: ignore[arg-type]
