"""A model on a server, called through litellm."""

import os
import warnings
from base64 import b64encode
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel

from herdlab.core.errors import HerdlabError, InputError
from herdlab.llm.endpoint import OLLAMA_PROVIDERS, Endpoint
from herdlab.llm.errors import ErrorKind, ProviderError
from herdlab.llm.providers import litellm_errors
from herdlab.llm.providers.base import Charge, Completion, Provider, get_token_limit
from herdlab.llm.providers.litellm_parameters import ParameterAdapter
from herdlab.llm.providers.litellm_registry import find_missing_key
from herdlab.llm.providers.litellm_response import RawResponse, parse_response
from herdlab.llm.providers.litellm_setup import litellm
from herdlab.llm.providers.queue_timeout import QueueTimeout
from herdlab.llm.redaction import Redactor
from herdlab.llm.request import Messages, RequestSpec
from herdlab.llm.settings import HOSTED_TIMEOUT_SECONDS, LOCAL_TIMEOUT_SECONDS, LlmSettings

# These errors are the model's own reply. A charge of None is assumed to be the maximum.
_COMPLETION_BY_ERROR = {
    ErrorKind.CONTENT_FILTER: Completion("", Charge(), filtered=True),
    ErrorKind.TRUNCATED_REPLY: Completion("", None, truncated=True),
    ErrorKind.INVALID_REPLY: Completion("", None),
}


class LitellmProvider(Provider):
    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        super().__init__(endpoint, settings, omitted=set())
        self._adapter = ParameterAdapter(endpoint, settings)
        self._key = _get_api_key(endpoint)
        self._redactor = Redactor(endpoint.address)
        self._address, self._headers = _move_login_to_header(endpoint.address)
        self._queue_timeout = QueueTimeout(settings.concurrency)
        # openai's client emits this for `content` that is a list, which `RawResponse` handles.
        warnings.filterwarnings("ignore", r"(?s)Pydantic serializer.*field_name='content'")

    def build_parameters(self, spec: RequestSpec, seed: int) -> dict[str, Any]:
        return self._adapter.apply(super().build_parameters(spec, seed))

    def raise_token_limit(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return self._adapter.raise_token_limit(parameters)

    def adapt_parameters(self, error: ProviderError, parameters: dict[str, Any]) -> bool:
        return self._adapter.record_rejection(error.rejected_parameters, parameters)

    async def send(
        self, messages: Messages, spec: RequestSpec, parameters: dict[str, Any]
    ) -> Completion:
        timeout_seconds = self._get_timeout(parameters)
        try:
            # litellm's timeout applies to each read, so a slowly streamed reply would evade it.
            async with self._queue_timeout.limit(timeout_seconds):
                response = await self._request_completion(messages, spec, parameters)
            return parse_response(response, spec, self.endpoint, self._redactor)
        except HerdlabError:
            raise
        except Exception as error:
            provider_error = self._translate_error(error, timeout_seconds)
        if completion := _COMPLETION_BY_ERROR.get(provider_error.kind):
            return completion
        # Raised outside the handler, so that the original, which can quote the key, is not chained.
        raise provider_error

    async def _request_completion(
        self, messages: Messages, spec: RequestSpec, parameters: dict[str, Any]
    ) -> Any:
        payload: list[dict[str, Any]] = list(messages)
        if self.endpoint.provider == "anthropic" and len(payload) > 1:
            # Other providers detect the repeated prefix automatically.
            payload[-2] = {**payload[-2], "cache_control": {"type": "ephemeral"}}
        if spec.reply and "response_format" in parameters:
            parameters = {**parameters, "response_format": _build_response_format(spec.reply)}
        raw_response = RawResponse()
        try:
            return await litellm.acompletion(
                model=self.endpoint.model,
                messages=payload,
                api_base=self._address,
                extra_headers=self._headers and dict(self._headers),
                api_key=self._key,
                timeout=self._get_timeout(parameters) * (self._settings.concurrency + 2),
                max_retries=0,
                num_retries=0,
                drop_params=False,
                caching=False,
                logger_fn=raw_response.capture,
                **parameters | {"no-log": True},  # Bypasses the host program's callbacks.
            )
        except Exception as error:
            if litellm_errors.has_error_status(error):
                raise
            return raw_response.recover(error)

    def _get_timeout(self, parameters: dict[str, Any]) -> float:
        if self._settings.timeout or self.endpoint.is_self_hosted:
            return self._settings.timeout or LOCAL_TIMEOUT_SECONDS
        seconds = HOSTED_TIMEOUT_SECONDS * max(get_token_limit(parameters) / 1000, 1)
        return min(seconds, LOCAL_TIMEOUT_SECONDS)

    def _translate_error(self, error: Exception, timeout_seconds: float) -> ProviderError:
        kind = litellm_errors.classify_error(error)
        if kind is ErrorKind.TIMEOUT:
            return ProviderError(kind, f"no reply within {timeout_seconds:g} s")
        if kind is ErrorKind.UNREACHABLE:
            return ProviderError(kind, f"no connection to {self.endpoint.display_name}")
        message = self._redactor.redact_error(litellm_errors.extract_provider_message(error))
        if kind is ErrorKind.BAD_REQUEST:
            return ProviderError(kind, message, None, litellm_errors.find_named_parameters(message))
        return ProviderError(kind, message, litellm_errors.get_retry_after(error))


def _get_api_key(endpoint: Endpoint) -> str | None:
    """Return the key to send, or None to let litellm use the provider's other credentials."""
    if key := os.environ.get(endpoint.key_variable, "").strip():
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{endpoint.key_variable} has invalid characters", hint="set it again")
        return key
    if endpoint.provider in OLLAMA_PROVIDERS or not (variable := find_missing_key(endpoint.model)):
        return None
    if endpoint.address:
        return "none"  # The server may not require a key, but litellm does.
    raise InputError(f"{endpoint.model} requires a key", hint=f"set {variable} in the environment")


def _move_login_to_header(address: str | None) -> tuple[str | None, dict[str, str] | None]:
    """Return the address and headers: litellm's client cannot send a URL login with a key."""
    if not address or (parts := urlsplit(address)).username is None:
        return address, None
    login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return address, {"Authorization": f"Basic {login}"}


@cache
def _build_response_format(reply: type[BaseModel]) -> Any:
    return litellm.utils.type_to_response_format_param(reply)  # type: ignore[attr-defined]
