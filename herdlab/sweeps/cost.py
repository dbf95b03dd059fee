"""What a sweep's missing runs would cost, and the user's consent to pay it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from herdlab.core.errors import HerdlabError
from herdlab.core.formatting import escape_control_characters
from herdlab.core.messages import Message, Option
from herdlab.llm.authorization import Authorization
from herdlab.llm.dry_run import DryRunSession
from herdlab.llm.errors import PaymentNotAuthorized
from herdlab.llm.recorder import ProbabilityCache
from herdlab.llm.request import Prompt, RequestSpec
from herdlab.llm.settings import LlmSettings
from herdlab.runner.preflight import authorize_models, list_dry_run_calls
from herdlab.simulation.model import SimulationModel
from herdlab.storage.transcript import Usage
from herdlab.sweeps.job import Job

if TYPE_CHECKING:
    from herdlab.llm.cost_estimate import Estimate


class _ReusingDryRunSession(DryRunSession):
    """Counts a choice request only if `cache` lacks it, and then adds its synthetic reply."""

    def __init__(self, model: SimulationModel, first_step: int, cache: ProbabilityCache) -> None:
        super().__init__(model.scenario.llm, model.context.trader_names, first_step)
        self._cache = cache

    async def _get_answer(self, trader: int, spec: RequestSpec, prompt: Prompt) -> Any:
        if cached := self._cache.get(key := (spec.text, prompt.context.text, prompt.question)):
            return cached[1]
        answer = await super()._get_answer(trader, spec, prompt)
        return self._cache.store(key, "", answer) if spec.options else answer


def estimate_jobs(jobs: Iterable[Job], settings: LlmSettings) -> "Estimate":
    """Estimate the calls of `jobs` from a dry run of each point's first job."""
    from herdlab.llm.cost_estimate import estimate_calls

    jobs_by_point = defaultdict(list)
    cache = ProbabilityCache()
    for job in jobs:
        jobs_by_point[id(job.point)].append(job)

    def iter_calls() -> Iterator[tuple[RequestSpec, Prompt, float]]:
        for job, *others in jobs_by_point.values():
            cache.update(job.probabilities)
            model = job.point.build_model(job.seed)
            first_step = job.point.fork.at if job.point.fork else 0
            session = _ReusingDryRunSession(model, first_step, cache)
            for spec, prompt, weight in list_dry_run_calls(model, session, first_step):
                # Probabilities are requested once for all runs.
                yield spec, prompt, weight * (1 if spec.options else 1 + len(others))

    return estimate_calls(iter_calls(), settings)


def authorize_estimate(
    estimate: "Estimate", settings: LlmSettings, authorization: Authorization, *, checks_keys: bool
) -> Authorization:
    """Show the cost of paid models, and return `authorization` with the user's consent.

    Args:
        checks_keys: Whether this process sends the calls, and so must have the API keys.
    """
    from herdlab.llm.client import LlmClient

    granted = replace(authorization, allows_payment=True)
    endpoints = [authorization.resolve_endpoint(each.model, settings) for each in estimate.models]
    paid_endpoints = [*filter(replace(granted, allows_payment=False).needs_consent, endpoints)]
    if paid_endpoints and not (authorization.allows_payment or authorization.confirm):
        try:
            authorization.check_payment(paid_endpoints[0])
        except PaymentNotAuthorized as error:
            error.add_note(str(estimate))
            raise
    for endpoint in endpoints if checks_keys else ():
        LlmClient(settings, granted, Usage()).get_provider(endpoint.model)
    if not paid_endpoints:
        return authorization
    if authorization.allows_payment:
        logging.getLogger("herdlab").warning(escape_control_characters(str(estimate)))
    elif not (authorization.confirm and authorization.confirm(f"{estimate}\nContinue?")):
        hint = Message("pass ", Option("budget"), " to limit the cost")
        raise HerdlabError("nothing was sent", hint=hint)
    return granted


def check_authorization(jobs: Iterable[Job]) -> None:
    """Raise `InputError` unless every model of `jobs` is authorized and has its API key."""
    for job in {id(job.point): job for job in jobs}.values():
        authorize_models(job.point.build_model(job.seed), job.authorization, preflight=False)
