"""What the user has authorized: payment, server addresses, and settings from a run file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from herdlab.core.messages import Message, Option
from herdlab.llm.endpoint import OLLAMA_PROVIDERS, Endpoint, is_model_cached
from herdlab.llm.endpoint_resolution import resolve_endpoint
from herdlab.llm.errors import PaymentNotAuthorized, UntrustedSetting
from herdlab.llm.settings import Addresses, LlmSettings

if TYPE_CHECKING:
    from herdlab.llm.limits import Limits

FIXED_ADDRESS_PROVIDERS = {"openai", "anthropic", "gemini", "hosted_vllm", "lm_studio"}
FIXED_ADDRESS_PROVIDERS |= {"openrouter", *OLLAMA_PROVIDERS}
"""Providers that send requests to `api_base`, whatever the model name. Some other litellm providers
parse a host from the name, and `vllm/` and `petals/` load a model in this process."""

_YES = Option("yes", True)


@dataclass(frozen=True)
class Authorization:
    """The permissions of one command. They are never read from a run file."""

    api_base: Addresses = None
    """Where requests, and therefore API keys, may be sent besides a provider's default address."""
    allows_payment: bool = False
    confirm: Callable[[str], bool] | None = None
    """Prompts the user for consent if `allows_payment` is false."""
    trusts_settings: bool = True
    overrides_prices: bool = False
    """Whether the user has replaced a run file's `llm.prices`."""
    limits: "Limits | None" = None
    """A budget, concurrency and request rates shared with other runs. They replace a run's own."""

    @classmethod
    def from_arguments(
        cls,
        *,
        yes: bool = False,
        budget: float | None = None,
        token_budget: int | None = None,
        api_base: Addresses = None,
        confirm: Callable[[str], bool] | None = None,
        from_run_file: bool = False,
    ) -> Self:
        """Derive the permissions from the user's arguments: `yes` or a budget allows payment.

        With `from_run_file`, the settings may be anyone's and are trusted only with `yes`. A budget
        stored in a run file is only a limit, so it must not be passed here.
        """
        return cls(api_base, bool(yes or budget or token_budget), confirm, yes or not from_run_file)

    def with_settings(self, settings: LlmSettings) -> Self:
        """Add the address and budgets of `settings`, which the user must have written."""
        granted = self.from_arguments(
            yes=self.allows_payment, budget=settings.budget, token_budget=settings.token_budget
        )
        return replace(self, api_base=settings.api_base, allows_payment=granted.allows_payment)

    @property
    def trusts_prices(self) -> bool:
        return self.trusts_settings or self.overrides_prices

    def resolve_endpoint(self, model: str, settings: LlmSettings) -> Endpoint:
        """Raise `UntrustedSetting` if the endpoint is safe only with trusted settings."""
        endpoint = resolve_endpoint(
            model, settings, self.api_base, trusts_prices=self.trusts_prices
        )
        if not self.trusts_settings and (risk := _describe_risk(endpoint, self.trusts_prices)):
            raise UntrustedSetting(risk, hint=Message("pass ", _YES, " if you trust the file"))
        return endpoint

    def needs_consent(self, endpoint: Endpoint) -> bool:
        """Return whether `endpoint` may charge money that the user has not agreed to pay."""
        # A server on this machine that offers a hosted model is a proxy.
        is_proxy = endpoint.has_listed_price and not endpoint.is_free
        return not self.allows_payment and (is_proxy or not endpoint.is_local)

    def check_payment(self, endpoint: Endpoint) -> None:
        if self.needs_consent(endpoint):
            raise build_payment_error(endpoint.model)


def build_payment_error(model: str) -> PaymentNotAuthorized:
    budgets = Option("budget"), " (dollars) or ", Option("token_budget")
    hint = Message("pass ", *budgets, ", or ", _YES, " for no limit")
    return PaymentNotAuthorized(f"{model} is a paid model", hint=hint)


def _describe_risk(endpoint: Endpoint, trusts_prices: bool) -> str | None:
    model, price, is_listed = endpoint.model, endpoint.price, endpoint.has_listed_price
    if endpoint.is_embedded:
        return None if is_model_cached(model) else f"only the run file names {model}"
    if endpoint.provider not in FIXED_ADDRESS_PROVIDERS and (endpoint.is_local or not is_listed):
        return f"only the run file names {model}, for which litellm may reach any host or load code"
    if price and not (is_listed or endpoint.is_local or trusts_prices):
        return (
            f"only the run file gives the price of {model} (${price.input:g} input and "
            f"${price.output:g} output per million tokens)"
        )
    return None
