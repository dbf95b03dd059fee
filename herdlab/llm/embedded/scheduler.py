"""Collects the concurrent calls to embedded models into rounds that do not depend on timing.

Floating-point results depend on the other prompts in a batch, so a resumed step must form the same
batches as an uninterrupted one. A round therefore starts only when no call can proceed without it,
and includes the calls whose replies the run file already holds.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Container
from contextlib import asynccontextmanager
from typing import NamedTuple, cast

from herdlab.core.errors import HerdlabError
from herdlab.llm.call_attempts import build_attempt
from herdlab.llm.embedded.provider import EmbeddedProvider
from herdlab.llm.embedded.request import EmbeddedRequest
from herdlab.llm.providers.base import Provider
from herdlab.llm.request import Call
from herdlab.llm.settings import EMBEDDED_PREFIX
from herdlab.llm.transcript_replay import RequestKey

IDLE_ITERATION_COUNT = 50
"""Event loop iterations without a call before a round starts. A nested task takes about three."""


class _Member(NamedTuple):
    call: Call
    is_recorded: bool
    ready: asyncio.Event

    @property
    def key(self) -> RequestKey:
        return _get_key(self.call)


class BatchScheduler:
    """Computes replies ahead of the client, which then receives each from the provider.

    Args:
        get_provider: Returns the provider of a model. Raises `HerdlabError` if the run has stopped.
        cached_choices: The choice requests whose probabilities are known.
    """

    def __init__(
        self, get_provider: Callable[[str], Provider], cached_choices: Container[RequestKey] = ()
    ) -> None:
        self._get_provider = get_provider
        self._cached_choices = cached_choices
        self._waiting: list[_Member] = []
        self._step_choices: set[RequestKey] = set()
        self._providers: set[EmbeddedProvider] = set()
        self._active_count = 0
        self._idle_count = 0
        self._idle = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def begin_step(self) -> None:
        self._step_choices.clear()
        for provider in self._providers:
            provider.discard_results()

    def cancel(self) -> None:
        """Abandon the current round after its next forward pass. Callable from any thread."""
        if (task := self._task) and not task.done():
            task.get_loop().call_soon_threadsafe(task.cancel)

    @asynccontextmanager
    async def admit(self, call: Call, *, is_recorded: bool = False) -> AsyncIterator[None]:
        """Wait for the batch of `call`, if it has one. No round starts while the body runs.

        Calls to hosted models must also be made in the body, since a trader can follow one with a
        call to an embedded model.
        """
        self._idle_count = 0
        if call.spec.model.startswith(EMBEDDED_PREFIX) and not self._was_cached_before_step(call):
            self._waiting.append(member := _Member(call, is_recorded, asyncio.Event()))
            if call.spec.options:
                self._step_choices.add(member.key)
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._run_rounds())
            await member.ready.wait()
        self._active_count += 1
        try:
            yield
        finally:
            self._active_count -= 1
            self._idle_count = 0
            self._idle.set()

    def _was_cached_before_step(self, call: Call) -> bool:
        return (key := _get_key(call)) in self._cached_choices and key not in self._step_choices

    async def _run_rounds(self) -> None:
        members: list[_Member] = []
        try:
            while self._waiting:
                await self._wait_until_idle()
                members, self._waiting = self._waiting, []
                members_by_model = defaultdict(list)
                for member in members:
                    if member.key not in self._cached_choices:
                        members_by_model[member.call.spec.model].append(member)
                for model, model_members in members_by_model.items():
                    if not all(member.is_recorded for member in model_members):
                        await self._run_round(model, model_members)
                for member in members:
                    member.ready.set()
        finally:
            for member in members + self._waiting:
                member.ready.set()
            self._waiting = []

    async def _wait_until_idle(self) -> None:
        self._idle_count = 0
        while self._idle_count < IDLE_ITERATION_COUNT:
            self._idle_count += 1
            await asyncio.sleep(0)
            while self._active_count:
                self._idle.clear()
                await self._idle.wait()

    async def _run_round(self, model: str, members: list[_Member]) -> None:
        members_by_request = defaultdict(list)
        try:
            provider = cast(EmbeddedProvider, self._get_provider(model))
            self._providers.add(provider)
            for member in members:
                members_by_request[_build_request(member.call, provider)].append(member)
            recorded = {
                request
                for request, request_members in members_by_request.items()
                if all(member.is_recorded for member in request_members)
            }
            async for batch in provider.iter_batches(sorted(members_by_request), recorded):
                for request in batch:
                    for member in members_by_request[request]:
                        member.ready.set()
                self._get_provider(model)
        except HerdlabError:
            # The run has stopped or the model is not authorized, which each call reports itself.
            return


def _get_key(call: Call) -> RequestKey:
    return call.spec.text, call.prompt.context.text, call.prompt.question


def _build_request(call: Call, provider: Provider) -> EmbeddedRequest:
    """Return the request of the first attempt, also if a resumed call has had one already."""
    messages, parameters = build_attempt(call, provider)
    return EmbeddedRequest.from_parameters(messages, call.spec, parameters)
