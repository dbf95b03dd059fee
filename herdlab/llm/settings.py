"""The `[llm]` table of a scenario, and validation of model names and server addresses."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_serializer, field_validator

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.core.validation import Settings

EMBEDDED_PREFIX = "local/"
DEFAULT_MODEL = f"{EMBEDDED_PREFIX}HuggingFaceTB/SmolLM2-1.7B-Instruct"
HOSTED_TIMEOUT_SECONDS, LOCAL_TIMEOUT_SECONDS = 60, 600

STANDARD_URL_PATH = re.compile(r"(/(api|openai|v\d(beta)?))*/?")

# An ARN's region becomes part of a host name.
_MODEL_NAME = re.compile(
    rf'{EMBEDDED_PREFIX}[^"]{{1,1000}}'
    rf"|(?!{EMBEDDED_PREFIX}|.*//|.*arn:(?![\w-]+:[\w-]+:[\w-]*:))[\w.:/@+-]{{1,300}}"
)
_SNAPSHOT_SUFFIX = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{3,4})$")

Mode = Literal["reasoned", "choice"]
ReasoningEffort = Literal["auto", "default", "none", "minimal", "low", "medium", "high"]
Addresses = str | Mapping[str, str] | None
"""One server address for every model that is not embedded, or an address per model name."""


def check_model_name(name: str) -> str:
    """Reject a `name` from which a provider could parse an address: it may come from a run file."""
    if not _MODEL_NAME.fullmatch(name) or not name.isprintable():
        hint = "write provider/model, such as openai/gpt-6-luna, and give any address as api_base"
        raise InputError(f"{to_single_line(name, 60)!r} is not a valid model name", hint=hint)
    return name


def is_same_model(requested: str, answering: str) -> bool:
    """Return whether `answering` is `requested`, or a dated snapshot of it."""
    requested, answering = (
        name.lower().rpartition("/")[2].removesuffix(":latest") for name in (requested, answering)
    )
    return requested in (answering, _SNAPSHOT_SUFFIX.sub("", answering))


def check_address(address: str) -> str:
    # The message never quotes the address, which may contain a key.
    try:
        parts = urlsplit(address := address.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        hint = "write it like http://localhost:8080/v1"
        raise InputError("the server's address is not a URL", hint=hint)
    return address


def redact_address(address: str) -> str:
    """Remove the parts of `address` that can contain a key: login, query and non-standard path."""
    parts = urlsplit(address)
    path = parts.path if STANDARD_URL_PATH.fullmatch(parts.path) else "/..."
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"


def get_model_address(model: str, addresses: Addresses) -> str | None:
    if model.startswith(EMBEDDED_PREFIX):
        return None
    return addresses.get(model) if isinstance(addresses, Mapping) else addresses


def format_dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 0.1 or cost == 0 else f"${cost:.4f}"


def _map_addresses(function: Callable[[str], str], addresses: Addresses) -> Addresses:
    if isinstance(addresses, Mapping):
        return {model: function(address) for model, address in addresses.items()}
    return None if addresses is None else function(addresses)


ModelName = Annotated[str, AfterValidator(check_model_name)]


class Price(Settings):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class LlmSettings(Settings):
    """The `[llm]` table of a scenario."""

    model: ModelName = DEFAULT_MODEL
    """Any litellm model name. `local/<Hugging Face id or directory>` runs in this process."""
    mode: Mode | None = None
    """How LLM traders decide. Defaults to `choice` for an embedded model, else `reasoned`."""
    temperature: float | None = Field(None, ge=0, le=2)
    """Sampling temperature. Defaults to the provider's default, or 1 in `choice` mode."""
    max_tokens: int = Field(1000, ge=1, le=200_000)
    """Maximum tokens in a reply, including hidden reasoning. A re-ask after a truncated reply from
    a server allows 8 times as many."""
    reasoning_effort: ReasoningEffort | None = "auto"
    """`auto` is `low` for a model that reasons by default. `default` leaves it to the provider."""
    api_base: str | dict[str, str] | None = None
    """A server's address, or a table from model names to addresses."""
    concurrency: int = Field(66, ge=1, le=1000)
    """Maximum number of requests in flight, over all models."""
    requests_per_minute: float | None = Field(None, gt=0)
    """Maximum request rate, over all models."""
    timeout: float | None = Field(None, gt=0, le=3600)
    """Seconds to wait for a reply, counted from the server's latest reply. Defaults to 60 per 1,000
    tokens allowed (at least 60, at most 600), or 600 for a server on a private network."""
    retries: int = Field(4, ge=0, le=20)
    """Maximum number of retries of a request that returns no reply. Status 429 uses none."""
    backoff: float = Field(0.5, ge=0, le=60)
    """Seconds before the first retry. The delay doubles with each retry, up to 30."""
    reasks: int = Field(1, ge=0, le=5)
    """Maximum number of times that a prompt is sent again after an unusable reply."""
    max_failure_rate: float = Field(0.5, ge=0, le=1)
    """The run stops when more than this fraction of a model's last 200 calls have failed."""
    budget: float | None = Field(None, gt=0)
    """Maximum cost of the run, in US dollars."""
    token_budget: int | None = Field(None, gt=0)
    """Maximum number of input and output tokens of the run."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """Dollars per million `input` and `output` tokens, by model. Replaces litellm's price."""

    def get_mode(self, model: str | None) -> Mode:
        is_embedded = (model or self.model).startswith(EMBEDDED_PREFIX)
        return self.mode or ("choice" if is_embedded else "reasoned")

    @field_validator("api_base")
    @classmethod
    def _check_addresses(cls, addresses: Addresses) -> Addresses:
        return _map_addresses(check_address, addresses)

    @field_serializer("api_base")
    def _redact_addresses(self, addresses: Addresses) -> Addresses:
        return _map_addresses(redact_address, addresses)
