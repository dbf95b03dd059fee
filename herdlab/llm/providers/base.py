"""The interface that the litellm provider and the embedded provider implement."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from herdlab.llm.endpoint import Endpoint
from herdlab.llm.errors import ProviderError
from herdlab.llm.request import Messages, RequestSpec
from herdlab.llm.settings import LlmSettings

TOP_LOGPROBS = 20


class Charge(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """US dollars. None if the price is unknown."""


class Completion(NamedTuple):
    text: str
    charge: Charge | None
    """None if the provider reported no token counts."""
    truncated: bool = False
    filtered: bool = False
    model: str | None = None
    """The model that answered, as the provider names it."""
    reasoning_tokens: int | None = None
    """The part of the output tokens that was reasoning. None if it was not reported."""


class Provider(ABC):
    """One model at one endpoint. `omitted` names the parameters that are never sent to it."""

    def __init__(self, endpoint: Endpoint, settings: LlmSettings, omitted: set[str]) -> None:
        self.endpoint = endpoint
        self._settings = settings
        self._omitted = omitted

    def build_parameters(self, spec: RequestSpec, seed: int) -> dict[str, Any]:
        """Return all that is sent besides the messages, with the reply schema given by name."""
        if spec.options is not None:
            return {"max_tokens": 1, "logprobs": True, "top_logprobs": TOP_LOGPROBS}
        parameters = {
            "max_tokens": self._settings.max_tokens,
            "temperature": spec.temperature,
            "response_format": spec.reply and spec.reply.__name__,
            "seed": seed,
        }
        return {k: v for k, v in parameters.items() if v is not None and k not in self._omitted}

    def raise_token_limit(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters for a re-ask after a truncated reply."""
        return parameters

    def adapt_parameters(self, error: ProviderError, parameters: dict[str, Any]) -> bool:
        """Avoid from now on what `error` rejects in `parameters`. Return whether that worked."""
        return False

    @abstractmethod
    async def send(
        self, messages: Messages, spec: RequestSpec, parameters: dict[str, Any]
    ) -> Completion:
        """Send one request. Raises `ProviderError` if it returns no reply."""


def get_token_limit(parameters: dict[str, Any]) -> int:
    return int(parameters.get("max_tokens") or parameters["max_completion_tokens"])
