"""Queries of litellm's model registry: providers, prices, capabilities and end dates."""

import time
from contextlib import suppress
from datetime import UTC, date, datetime
from difflib import get_close_matches
from typing import Any

from herdlab.core.errors import InputError
from herdlab.llm.providers.litellm_setup import litellm
from herdlab.llm.settings import EMBEDDED_PREFIX, Price

RETIREMENT_WARNING_DAYS = 90

_GATEWAYS = ("openrouter", "litellm_proxy")

# A copy, since litellm adds each model that it calls to its registry, with a price of zero.
_MODELS: dict[str, dict[str, Any]] = dict(litellm.model_cost)
_PROVIDERS: list[str] = [getattr(name, "value", name) for name in litellm.provider_list]


def get_provider_name(model: str) -> str:
    # The prefix is parsed here, because litellm.get_llm_provider starts a login for some providers.
    prefix, slash, _ = model.partition("/")
    if slash and prefix in _PROVIDERS:
        return prefix
    if not slash and model in _MODELS:
        with suppress(litellm.exceptions.BadRequestError):
            return str(litellm.get_llm_provider(model)[1])
    hint = (
        f"write openai/{model} for an OpenAI-compatible server, "
        f"or {EMBEDDED_PREFIX}{model} for a Hugging Face model"
    )
    if slash and (matches := get_close_matches(prefix.lower(), _PROVIDERS, n=1)):
        hint = f"did you mean {matches[0]!r}? Otherwise {hint}"
    raise InputError(f"{model} names no provider", hint=hint)


def get_entry(model: str, provider: str) -> dict[str, Any]:
    """Return litellm's entry for `model` at `provider`, which is empty if there is none."""
    entry = _MODELS.get(model) or _MODELS.get(model.removeprefix(f"{provider}/"), {})
    return entry if model in _MODELS or entry.get("litellm_provider") == provider else {}


def get_capabilities(model: str, provider: str) -> dict[str, Any]:
    """Like `get_entry`, but for a gateway's unlisted model, return the original's entry."""
    if (entry := get_entry(model, provider)) or provider not in _GATEWAYS:
        return entry
    name = model.rpartition("/")[2]
    return _MODELS.get(name) or _MODELS.get(f"xai/{name}", {})


def get_listed_prices(
    model: str, provider: str
) -> tuple[Price | None, tuple[tuple[float, Price], ...]]:
    """Return the current price, and each announced one with the Unix time of its start."""
    entry = get_entry(model, provider)
    price, changes = _parse_price(entry), []
    for change in sorted(entry.get("scheduled_pricing") or (), key=_get_start_time):
        entry = entry | change
        if _get_start_time(change) <= time.time():
            price = _parse_price(entry)
        elif next_price := _parse_price(entry):
            changes.append((_get_start_time(change), next_price))
    return price, tuple(changes)


def has_uncapped_reasoning(model: str, provider: str) -> bool:
    """xAI applies `max_tokens` to the visible reply alone."""
    is_grok = "grok" in model and "non-reasoning" not in model
    return is_grok and bool(get_capabilities(model, provider).get("supports_reasoning", True))


def get_today() -> date:
    return datetime.now(UTC).date()


def describe_retirement(model: str, provider: str) -> str | None:
    """Return a warning if litellm lists an end date for `model` that is past or near."""
    entry, today = get_entry(model, provider), get_today()
    try:
        end_date = date.fromisoformat(entry["deprecation_date"])
    except (KeyError, ValueError):
        return None
    if (end_date - today).days > RETIREMENT_WARNING_DAYS:
        return None
    warning = f"{model} {'was' if end_date < today else 'will be'} retired on {end_date}"
    successor = entry.get("successor_model")
    return f"{warning}; its successor is {successor}" if successor else warning


def find_missing_key(model: str) -> str | None:
    """Return the name of the API key variable that `model` requires and the environment lacks."""
    missing = litellm.validate_environment(model)["missing_keys"]
    return next((name for name in reversed(missing) if name.endswith("_API_KEY")), None)


def register_model(model: str, provider: str) -> None:
    """Register an Ollama `model`; otherwise litellm queries the server about it on every call."""
    litellm.model_cost.setdefault(model, {"litellm_provider": provider, "mode": "chat"})


def _get_start_time(change: dict[str, Any]) -> float:
    start = datetime.fromisoformat(change["effective_at"])
    return start.replace(tzinfo=start.tzinfo or UTC).timestamp()


def _parse_price(entry: dict[str, Any]) -> Price | None:
    input_cost, output_cost = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
    # A zero in litellm's registry is as often a placeholder as a price.
    if not (input_cost and output_cost):
        return None
    # Any output token may be a reasoning token, which some models price higher.
    output_cost = max(output_cost, entry.get("output_cost_per_reasoning_token") or 0)
    return Price(input=input_cost * 1e6, output=output_cost * 1e6)
