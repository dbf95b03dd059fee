"""Sending a list of prompts to a model outside any run."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from math import inf
from typing import Any, NamedTuple

from herdlab.core.errors import InputError
from herdlab.core.messages import Message, Option
from herdlab.core.progress import Progress
from herdlab.llm.authorization import Authorization
from herdlab.llm.cost_estimate import Estimate, estimate_calls
from herdlab.llm.embedded.scheduler import BatchScheduler
from herdlab.llm.errors import ModelFailure
from herdlab.llm.event_loop import run_coroutine
from herdlab.llm.preflight import create_authorized_client
from herdlab.llm.request import Call, Prompt, RequestSpec
from herdlab.llm.settings import LlmSettings, format_dollars
from herdlab.storage.transcript import Attempt


class BatchResult(NamedTuple):
    answers: list[Any]
    """One per request, as `Trader.ask` would return it; None if the call failed."""
    attempts: list[Attempt]


def run_batch(
    requests: Sequence[tuple[RequestSpec, Prompt]],
    settings: LlmSettings,
    authorization: Authorization,
    *,
    seed: int,
    progress: Progress,
) -> BatchResult:
    """Check `authorization`, then send each request once, with its own sampling seed."""
    get_estimate = cache(lambda: estimate_calls(((*pair, 1) for pair in requests), settings))
    specs = (spec for spec, _ in requests)
    client = create_authorized_client(specs, settings, authorization, get_estimate)
    if settings.budget or settings.token_budget:
        _check_budget(get_estimate(), settings)
    result = BatchResult([None] * len(requests), [])
    pending, completed_counter = enumerate(requests), count(1)
    scheduler = BatchScheduler(client.get_provider)

    async def run_worker() -> None:
        for index, (spec, prompt) in pending:
            call = Call(0, 0, index, spec, prompt, (seed, "probe", index))
            with suppress(ModelFailure):
                async with scheduler.admit(call):
                    _, result.answers[index] = await client.send_call(call, result.attempts.append)
            progress("Calling the model", next(completed_counter), len(requests))

    async def run_workers() -> None:
        await asyncio.gather(*(run_worker() for _ in range(settings.concurrency)))

    progress("Calling the model", 0, len(requests))
    try:
        run_coroutine(run_workers())
    finally:
        scheduler.cancel()
    return result


def _check_budget(estimate: Estimate, settings: LlmSettings) -> None:
    """A batch cannot be resumed, so exhausting the budget midway would waste all of it."""
    if estimate.cost and estimate.cost > (settings.budget or inf):
        amount, parameter = format_dollars(estimate.cost), "budget"
    elif estimate.tokens > (settings.token_budget or inf):
        amount, parameter = f"{estimate.tokens:,} tokens", "token_budget"
    else:
        return
    hint = Message("pass a higher ", Option(parameter))
    raise InputError(f"the {estimate.calls:,} calls require about {amount}", hint=hint)
