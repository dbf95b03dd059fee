"""Adapting request parameters to a model: its reasoning effort, and what its server rejects."""

import re
from collections.abc import Set
from functools import cache
from math import inf
from typing import Any

from herdlab.llm.endpoint import Endpoint
from herdlab.llm.providers.base import get_token_limit
from herdlab.llm.providers.litellm_registry import get_capabilities
from herdlab.llm.providers.litellm_setup import litellm
from herdlab.llm.settings import LlmSettings

OPTIONAL_PARAMETERS = frozenset({"seed", "response_format"})
"""A call works without these: replies are validated anyway, and replay uses the transcript."""

TRUNCATION_FACTOR = 8
MAX_RAISED_TOKENS = 64_000

# OpenAI's reasoning models reject a limit of one token, and more than five log probabilities.
REASONING_CHOICE_TOKENS = 16
MIN_TOP_LOGPROBS = 5

# Where litellm declares no default, these families reason unless told otherwise. For any other
# model that supports reasoning, a low effort could turn it on.
_REASONING_FAMILIES = re.compile(r"gpt-|\bo\d\b|gemini(?!.*-lite)|grok|deepseek-(flash|v4)")


class ParameterAdapter:
    """Rewrites the parameters of requests to one model, and learns from its rejections."""

    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        self._name = endpoint.model.removeprefix(f"{endpoint.provider}/")
        self._provider = endpoint.provider
        self._settings = settings
        self._capabilities = get_capabilities(endpoint.model, endpoint.provider)
        self._reasons_by_default = _reasons_by_default(self._name, self._capabilities)
        self._has_explicit_effort = settings.reasoning_effort not in (None, "auto", "default")
        supported = litellm.get_supported_openai_params(self._name, self._provider)
        self._omitted = set(OPTIONAL_PARAMETERS.difference(supported or OPTIONAL_PARAMETERS))
        self._limit_name = "max_tokens"
        self._limits_top_logprobs = False
        self._rejected_limit = inf

    def apply(self, parameters: dict[str, Any]) -> dict[str, Any]:
        parameters = {k: v for k, v in parameters.items() if k not in self._omitted}
        limit = parameters.pop("max_tokens")
        if "logprobs" in parameters:
            if self._capabilities.get("supports_reasoning"):
                limit = REASONING_CHOICE_TOKENS
            if self._limits_top_logprobs:
                parameters["top_logprobs"] = MIN_TOP_LOGPROBS
        if effort := self._choose_effort(parameters):
            parameters["reasoning_effort"] = effort
            # Anthropic requires a limit above the thinking budget.
            if limit <= (budget := _get_thinking_budget(self._name, self._provider, effort)):
                limit += budget
        return {self._limit_name: limit} | parameters

    def expects_reasoning(self, parameters: dict[str, Any]) -> bool:
        effort = parameters.get("reasoning_effort")
        return effort != "none" if effort else self._reasons_by_default

    def raise_token_limit(self, parameters: dict[str, Any]) -> dict[str, Any]:
        limit = get_token_limit(parameters)
        model_limit = self._capabilities.get("max_output_tokens") or inf
        raised_limit = max(limit, min(limit * TRUNCATION_FACTOR, MAX_RAISED_TOKENS, model_limit))
        while raised_limit >= self._rejected_limit and raised_limit > limit:
            raised_limit = max(limit, raised_limit // 2)
        return parameters | {self._limit_name: raised_limit}

    def record_rejection(self, names: Set[str], parameters: dict[str, Any]) -> bool:
        """Adapt to a rejection of `parameters` that mentions `names`. Return False if unable to."""
        if "max_completion_tokens" in names and "max_tokens" in parameters:
            self._limit_name = "max_completion_tokens"
        elif "top_logprobs" in names and parameters.get("top_logprobs", 0) > MIN_TOP_LOGPROBS:
            self._limits_top_logprobs = True
        elif rejected := names & parameters.keys() & self._get_optional_names(parameters):
            self._omitted |= rejected
        elif "max_tokens" in names and get_token_limit(parameters) > self._get_first_limit():
            # A raised limit can exceed a small context window.
            self._rejected_limit = min(self._rejected_limit, get_token_limit(parameters))
        else:
            return False
        return True

    def _get_first_limit(self) -> int:
        parameters = self.apply({"max_tokens": self._settings.max_tokens})
        return max(get_token_limit(parameters), REASONING_CHOICE_TOKENS)

    def _get_optional_names(self, parameters: dict[str, Any]) -> Set[str]:
        if self._has_explicit_effort and "logprobs" not in parameters:
            return OPTIONAL_PARAMETERS
        return OPTIONAL_PARAMETERS | {"reasoning_effort"}

    def _choose_effort(self, parameters: dict[str, Any]) -> str | None:
        is_choice = "logprobs" in parameters
        if self._has_explicit_effort and not is_choice:
            return self._settings.reasoning_effort
        is_automatic = is_choice or self._settings.reasoning_effort == "auto"
        if not (is_automatic and self._reasons_by_default) or "reasoning_effort" in self._omitted:
            return None
        # OpenAI accepts log probabilities or a temperature only without reasoning.
        temperature = parameters.get("temperature")
        for effort in ("none",) if is_choice else ("low", "none"):
            if _map_parameters(self._name, self._provider, effort, temperature) is not None:
                return effort
        return None


def _reasons_by_default(name: str, capabilities: dict[str, Any]) -> bool:
    if capabilities.get("thinking_always_on") or capabilities.get("thinking_on_by_default"):
        return True
    if default_effort := capabilities.get("default_reasoning_effort"):
        return default_effort not in ("none", "minimal")
    return bool(capabilities.get("supports_reasoning") and _REASONING_FAMILIES.search(name))


@cache
def _map_parameters(
    name: str, provider: str, effort: Any, temperature: float | None
) -> dict[str, Any] | None:
    """Return the provider's own form of these parameters, or None if litellm rejects them."""
    try:
        parameters: dict[str, Any] = litellm.get_optional_params(
            model=name,
            custom_llm_provider=provider,
            reasoning_effort=effort,
            temperature=temperature,
            drop_params=False,
        )
    except (litellm.exceptions.BadRequestError, ValueError):
        return None
    return parameters


def _get_thinking_budget(name: str, provider: str, effort: str) -> int:
    """Return the number of reasoning tokens to which litellm converts `effort`, if it does."""
    mapped = _map_parameters(name, provider, effort, None) or {}
    anthropic_budget = (mapped.get("thinking") or {}).get("budget_tokens")
    return int(anthropic_budget or (mapped.get("thinkingConfig") or {}).get("thinkingBudget") or 0)
