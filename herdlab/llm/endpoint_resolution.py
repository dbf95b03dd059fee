"""Resolving a model's name to its provider, address and price, without sending a request."""

import logging
import os
from dataclasses import replace
from functools import cache

from herdlab.core.messages import Message, Option
from herdlab.llm.endpoint import OLLAMA_PROVIDERS, Endpoint, get_variable_name
from herdlab.llm.errors import UntrustedSetting
from herdlab.llm.settings import (
    EMBEDDED_PREFIX,
    Addresses,
    LlmSettings,
    Price,
    check_address,
    check_model_name,
    get_model_address,
    redact_address,
)


def resolve_endpoint(
    model: str, settings: LlmSettings, api_base: Addresses, *, trusts_prices: bool = True
) -> Endpoint:
    """Take the address from `api_base` or the environment only: `settings` may be untrusted.

    A price in `settings` replaces a listed one. Without `trusts_prices`, it can only raise it.
    """
    if check_model_name(model).startswith(EMBEDDED_PREFIX):
        return Endpoint(model, "local", None, Price(input=0, output=0))
    from herdlab.llm.providers import litellm_registry

    provider = litellm_registry.get_provider_name(model)
    address = _resolve_address(model, provider, settings, api_base)
    if provider in OLLAMA_PROVIDERS:
        litellm_registry.register_model(model, provider)
    warn_of_retirement(model, provider)
    listed_price, price_changes = litellm_registry.get_listed_prices(model, provider)
    endpoint = Endpoint(
        model,
        provider,
        address,
        listed_price,
        has_listed_price=bool(listed_price),
        price_changes=price_changes,
        has_uncapped_reasoning=litellm_registry.has_uncapped_reasoning(model, provider),
    )
    if (price := settings.prices.get(model)) is None:
        return endpoint
    if listed_price and not trusts_prices:
        price = Price(
            input=max(price.input, listed_price.input),
            output=max(price.output, listed_price.output),
        )
        if price == listed_price:
            return endpoint
    return replace(endpoint, price=price, has_custom_price=True, price_changes=())


@cache
def warn_of_retirement(model: str, provider: str) -> None:
    """Log a warning, once per process, if `model` is retired or soon will be."""
    from herdlab.llm.providers.litellm_registry import describe_retirement

    if warning := describe_retirement(model, provider):
        logging.getLogger("herdlab").warning("herdlab: %s", warning)


def _resolve_address(
    model: str, provider: str, settings: LlmSettings, api_base: Addresses
) -> str | None:
    address = get_model_address(model, api_base)
    if address is None and (stored_address := get_model_address(model, settings.api_base)):
        key = get_variable_name(provider, "API_KEY")
        raise UntrustedSetting(
            f"only the run file gives {redact_address(stored_address)} as the address of {model}",
            hint=Message("pass it as ", Option("api_base"), f" if you trust it with your {key}"),
        )
    for suffix in ("BASE_URL", "API_BASE"):
        address = address or os.getenv(get_variable_name(provider, suffix))
    if provider in OLLAMA_PROVIDERS:
        address = address or "http://localhost:11434"
    return check_address(address) if address else None
