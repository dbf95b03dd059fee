"""The checks before the first real call: authorization, and one test call per model."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from herdlab.core.errors import HerdlabError
from herdlab.core.messages import Message, Option
from herdlab.llm.authorization import Authorization
from herdlab.llm.client import LlmClient, create_provider
from herdlab.llm.cost_estimate import Estimate
from herdlab.llm.event_loop import run_coroutine
from herdlab.llm.request import RequestSpec
from herdlab.llm.settings import LlmSettings
from herdlab.storage.transcript import Attempt, Usage


def create_authorized_client(
    specs: Iterable[RequestSpec],
    settings: LlmSettings,
    authorization: Authorization,
    get_estimate: Callable[[], Estimate],
    usage: Usage | None = None,
) -> LlmClient:
    """Return a client for every model in `specs`. Sends no request, but may prompt the user."""
    models = dict.fromkeys(spec.model for spec in specs)
    endpoints = [authorization.resolve_endpoint(model, settings) for model in models]
    paid_endpoints = list(filter(authorization.needs_consent, endpoints))
    if paid_endpoints and authorization.confirm:
        for endpoint in paid_endpoints:
            create_provider(endpoint, settings)  # Reports a missing key before the prompt.
        if not authorization.confirm(f"{get_estimate()}\nContinue?"):
            hint = Message("pass ", Option("budget"), " to limit the cost")
            raise HerdlabError("nothing was sent", hint=hint)
        authorization = replace(authorization, allows_payment=True)
    for endpoint in paid_endpoints:
        authorization.check_payment(endpoint)
    client = LlmClient(settings, authorization, usage or Usage())
    for model in models:
        client.get_provider(model)
    return client


def run_preflight_calls(client: LlmClient, specs: Iterable[RequestSpec]) -> list[Attempt]:
    """Send one test call per distinct spec, and return the attempts for the transcript."""
    attempts: list[Attempt] = []
    for index, spec in enumerate(dict.fromkeys(specs)):
        run_coroutine(client.send_preflight_call(spec, index, attempts.append))
    return attempts
