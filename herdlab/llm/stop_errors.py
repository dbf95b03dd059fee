"""The errors that stop a run when a provider returns no reply."""

from herdlab.core.errors import HerdlabError, InputError
from herdlab.core.messages import Message, Option
from herdlab.llm.endpoint import Endpoint
from herdlab.llm.errors import ErrorKind, ProviderError, RunStopped, build_no_logprobs_error


def build_stop_error(error: ProviderError, endpoint: Endpoint, has_replied: bool) -> HerdlabError:
    """Describe an `error` that retries did not end. `has_replied` tells if the model ever did."""
    model, server, kind = endpoint.model, endpoint.display_name, error.kind
    if kind is ErrorKind.QUOTA:
        hint = "add credit, raise the limit or wait for its reset"
        return RunStopped(f"the quota for {model} is exhausted ({error})", hint=hint)
    if kind is ErrorKind.RATE_LIMIT:
        hint = "check the account's rate limits"
        return RunStopped(f"{model} keeps rejecting requests as too frequent ({error})", hint=hint)
    if kind is ErrorKind.AUTHENTICATION:
        hint = f"check {endpoint.key_variable}"
        return InputError(f"{server} refused the key ({error})", hint=hint)
    if kind is ErrorKind.UNREACHABLE:
        hint = Message("start the server or correct ", Option("api_base"))
        return InputError(str(error), hint=hint if endpoint.address else "check the network")
    if kind is ErrorKind.NOT_FOUND:
        hint = "check the model name" + (" and the address's path" if endpoint.address else "")
        return InputError(f"{server} does not serve {model} ({error})", hint=hint)
    if "logprobs" in error.rejected_parameters:
        return build_no_logprobs_error(model)
    if kind is ErrorKind.BAD_REQUEST:
        hint = "change the [llm] settings"
        if "max_tokens" in error.rejected_parameters and has_replied:
            hint = "lower llm.max_tokens, or give the model a larger context window"
        return InputError(f"{model} refused the request ({error})", hint=hint)
    if kind is ErrorKind.MALFORMED_RESPONSE and not has_replied:
        message = f"{server} does not respond in {endpoint.provider}'s format ({error})"
        return InputError(message, hint="check the address and the model name's prefix")
    setting = "llm.timeout" if kind is ErrorKind.TIMEOUT else "llm.retries"
    hint = f"wait until the server recovers, or raise {setting}"
    return RunStopped(f"{model} is unavailable ({error})", hint=hint)


def build_unknown_price_error(model: str) -> InputError:
    alternative = f', or set input and output in [llm.prices."{model}"]'
    return InputError(
        f"the price of {model} is unknown, so a budget in dollars cannot be enforced",
        hint=Message("use ", Option("token_budget"), alternative),
    )
