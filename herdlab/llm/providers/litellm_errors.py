"""Classifying the exceptions that litellm raises.

They derive from openai's exception types, but the outermost type does not suffice: litellm reports
a refused connection and a malformed body as status 500. So the chain of causes is inspected too.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from herdlab.llm.errors import ErrorKind
from herdlab.llm.providers.litellm_setup import litellm

# Matched by class name, since litellm uses several HTTP clients that each define these.
_CONNECTION_ERRORS = {"ConnectError", "ClientConnectorError", "ConnectTimeout", "InvalidURL"}

# Providers report these conditions with status 400 or 429, so only their text identifies them.
_NO_CREDIT = re.compile(
    r"insufficient_quota|exceeded your current quota|credit balance|spend(ing)?.?(limit|cap)"
    r"|API usage limit|billing.?(hard.?)?limit|key limit exceeded|budget.{0,12}exceeded",
    re.I,
)
# These rejections look like a rate limit, but waiting for minutes does not end them.
_EXHAUSTED = re.compile(r"\blimit: 0(?![.\d]*[1-9])|per.?day|request too large", re.I)
_MODERATION = re.compile(r"requires moderation|input was flagged|flagged_input", re.I)
_TRUNCATED_REPLY = re.compile(r"model output limit was reached", re.I)
_INVALID_REPLY = re.compile(r"(json_validate|tool_use)_failed|Failed to (generate|validate) JSON")
_BAD_KEY = re.compile(r"api.?key.{0,12}(not valid|invalid)|(invalid|incorrect).{0,4}api.?key", re.I)
# Gemini also describes its per-minute rate limit as an exceeded quota, but names that limit.
_PER_MINUTE = re.compile(r"per.?minute|retry in [\d.]+m?s", re.I)
_PARAMETER_PATTERNS = {
    "seed": re.compile(r"\bseed\b", re.I),
    "response_format": re.compile(r"response.?(format|schema|mime)|json.?(schema|mode)", re.I),
    "logprobs": re.compile("logprobs"),
    "top_logprobs": re.compile("top_logprobs"),
    "reasoning_effort": re.compile(r"reasoning|effort|thinking", re.I),
    "max_completion_tokens": re.compile("max_completion_tokens"),
    "max_tokens": re.compile(r"max.?(\w+.)?tokens|context.?(length|size|window)", re.I),
}
# An error inside a response with status 200 can have a name instead of a numeric code.
_STATUS_BY_NAME = {
    re.compile(r"rate.?limit|resource_exhausted|too.?many", re.I): 429,
    re.compile(r"overloaded|unavailable|server_error|api_error", re.I): 503,
}


class ErrorInBody(Exception):
    """A response with status 200 whose body, or whose first choice, is the error `details`."""

    def __init__(self, details: object) -> None:
        super().__init__(json.dumps({"error": details}))
        code = details.get("code") if isinstance(details, dict) else None
        matches = (status for name, status in _STATUS_BY_NAME.items() if name.search(str(self)))
        is_status = re.fullmatch(r"[45]\d\d", str(code))
        self.status_code = int(str(code)) if is_status else next(matches, None)


def classify_error(error: BaseException) -> ErrorKind:
    causes = list(_iter_causes(error))
    text, status = str(error)[:5000], _get_status_code(causes)

    def has_cause(error_type: type[BaseException]) -> bool:
        return any(isinstance(cause, error_type) for cause in causes)

    if any(_get_class_names(cause) & _CONNECTION_ERRORS for cause in causes):
        return ErrorKind.UNREACHABLE
    if isinstance(error, TimeoutError | openai.APITimeoutError):
        return ErrorKind.TIMEOUT
    if status in (400, 403) and _MODERATION.search(text):
        return ErrorKind.CONTENT_FILTER
    if status == 402 or (_NO_CREDIT.search(text) and not _PER_MINUTE.search(text)):
        return ErrorKind.QUOTA
    if status == 429 and _EXHAUSTED.search(text):
        return ErrorKind.QUOTA
    if status in (401, 403) or has_cause(openai.AuthenticationError) or _BAD_KEY.search(text):
        return ErrorKind.AUTHENTICATION
    if status in (404, 405):
        return ErrorKind.NOT_FOUND
    if status == 429:
        return ErrorKind.RATE_LIMIT
    if has_cause(litellm.exceptions.ContentPolicyViolationError):
        return ErrorKind.CONTENT_FILTER
    if status == 400 and _TRUNCATED_REPLY.search(text):
        return ErrorKind.TRUNCATED_REPLY
    if status == 400 and _INVALID_REPLY.search(text):
        return ErrorKind.INVALID_REPLY
    if status is None:
        is_unsent = isinstance(error, openai.BadRequestError) and not has_cause(
            json.JSONDecodeError
        )
        return ErrorKind.BAD_REQUEST if is_unsent else ErrorKind.MALFORMED_RESPONSE
    return ErrorKind.SERVER if status >= 500 or status in (408, 409) else ErrorKind.BAD_REQUEST


def has_error_status(error: BaseException) -> bool:
    return _get_status_code(list(_iter_causes(error))) is not None


def extract_provider_message(error: BaseException) -> str:
    """Return the provider's message, without the prefixes and advice that litellm adds."""
    text = str(error)
    if match := re.search(r"""["'](?:message|error)["']:\s*(["'])(.{3,500}?)\1\s*[,}]""", text):
        return match[2]
    text = re.sub(r"^((litellm\.)?\w*(Error|Exception|Timeout)\s*[:-]\s*)+", "", text)
    return re.split(r"To drop (these|unsupported)|Traceback \(", text)[0]


def find_named_parameters(provider_message: str) -> set[str]:
    return {name for name, regex in _PARAMETER_PATTERNS.items() if regex.search(provider_message)}


def get_retry_after(error: BaseException) -> float | None:
    """Return the delay in seconds that the provider requested, if any."""
    for cause in _iter_causes(error):
        response_headers = getattr(getattr(cause, "response", None), "headers", {})
        headers = getattr(cause, "litellm_response_headers", None) or response_headers
        headers = {name.lower(): value for name, value in headers.items()}
        # OpenAI and Azure also send this one, which is not rounded up to a second.
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        if value := headers.get("retry-after"):
            with suppress(ValueError):
                return max(0.0, float(value))
            with suppress(ValueError, TypeError):
                return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    match = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', str(error))
    return float(match[1]) if match else None


def _get_status_code(causes: list[Any]) -> int | None:
    """Return the HTTP status that the server sent, ignoring those that litellm synthesizes."""
    for cause in reversed(causes):
        is_from_openai = type(cause).__module__.startswith("openai")
        if isinstance(cause, openai.APIStatusError) and is_from_openai:
            return cause.status_code
        if isinstance(cause, ErrorInBody):
            return cause.status_code
        if "HTTPStatusError" in _get_class_names(cause):
            return int(cause.response.status_code)
    return None


def _get_class_names(error: BaseException) -> set[str]:
    return {cls.__name__ for cls in type(error).__mro__}


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
