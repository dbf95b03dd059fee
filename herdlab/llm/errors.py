"""Errors of model calls. `ModelFailure` loses one call; a `HerdlabError` stops the run."""

from collections.abc import Set
from dataclasses import dataclass
from enum import Enum, auto

from herdlab.core.errors import HerdlabError, InputError


class ModelFailure(Exception):
    """The model's replies were unusable. If uncaught, the trader's action is logged as failed."""


class RunStopped(HerdlabError):
    """No more calls can be made now. The run file holds every reply so far, and can be resumed."""


class BudgetExhausted(RunStopped):
    """The next call could cost more than the remaining budget."""


class PromptDivergence(HerdlabError):
    """A replayed trader sent a request that is not in the transcript."""


class PaymentNotAuthorized(InputError):
    """A paid model was requested without a budget or the user's consent."""


class UntrustedSetting(InputError):
    """A model, price or address comes only from a run file, and the user has not confirmed it."""


class ErrorKind(Enum):
    UNREACHABLE = auto()
    TIMEOUT = auto()
    RATE_LIMIT = auto()
    SERVER = auto()
    MALFORMED_RESPONSE = auto()
    AUTHENTICATION = auto()
    NOT_FOUND = auto()
    QUOTA = auto()
    BAD_REQUEST = auto()
    CONTENT_FILTER = auto()
    TRUNCATED_REPLY = auto()
    INVALID_REPLY = auto()
    """The provider itself rejected what the model generated."""


@dataclass(eq=False)
class ProviderError(Exception):
    """A request returned no reply. `message` contains no API key."""

    kind: ErrorKind
    message: str
    retry_after_seconds: float | None = None
    rejected_parameters: Set[str] = frozenset()
    """The request parameters that the provider named in a `BAD_REQUEST`."""

    def __str__(self) -> str:
        return self.message

    @property
    def is_transient(self) -> bool:
        """Whether the request is retried. A rate-limited one is sent again without a retry."""
        return self.kind in (ErrorKind.UNREACHABLE, ErrorKind.SERVER) or self.may_be_billed

    @property
    def may_be_billed(self) -> bool:
        return self.kind in (ErrorKind.TIMEOUT, ErrorKind.MALFORMED_RESPONSE)


def build_no_logprobs_error(model: str) -> InputError:
    message = f"{model} returns no log probabilities, which choice mode requires"
    return InputError(message, hint='set mode = "reasoned"')
