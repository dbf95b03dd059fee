"""The live calls of a run: each is given an index and a seed, and is written to the run file."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from herdlab.core.errors import HerdlabError, InputError
from herdlab.llm.embedded.scheduler import BatchScheduler
from herdlab.llm.errors import RunStopped
from herdlab.llm.event_loop import submit_coroutine
from herdlab.llm.group_sync import GroupSync
from herdlab.llm.providers.base import Provider
from herdlab.llm.request import Call, Prompt, RequestSpec
from herdlab.llm.transcript_replay import RecordedCall, RequestKey
from herdlab.storage import transcript
from herdlab.storage.transcript import SHARED, USABLE, Attempt
from herdlab.storage.writer import RunWriter

if TYPE_CHECKING:
    from herdlab.llm.client import LlmClient

MAX_CACHE_SIZE = 200_000


class ProbabilityCache(dict[RequestKey, tuple[str, dict[str, float]]]):
    """The reply text and option probabilities of each choice request, so that none is repeated."""

    def __init__(self) -> None:
        self.pending: dict[RequestKey, asyncio.Event] = {}
        """The requests in flight, of all runs that share this cache."""

    def store(self, key: RequestKey, text: str, values: dict[str, float]) -> dict[str, float]:
        if len(self) >= MAX_CACHE_SIZE:
            self.clear()
        self[key] = text, values
        return values


class Recorder:
    """Sends live calls, and logs each attempt if there is a `writer`."""

    def __init__(
        self,
        writer: RunWriter | None,
        seed: int,
        trader_names: Sequence[str],
        cache: ProbabilityCache,
        create_client: Callable[[], "LlmClient"],
    ) -> None:
        self.scheduler = BatchScheduler(self._get_provider, cache)
        self._writer = writer
        self._group_sync = GroupSync(writer.sync) if writer else None
        self._seed = seed
        self._trader_names = trader_names
        self._cache = cache
        self._create_client = create_client
        self._client: LlmClient | None = None
        self._stop_error: HerdlabError | None = None
        self._pending_choices = cache.pending
        self._cache_hits: list[Attempt] = []
        self._step = 0
        self._has_sent = False
        self._next_indices: Counter[int] = Counter()
        self._repeat_counts: Counter[tuple[int, RequestKey]] = Counter()

    @property
    def call_count(self) -> int:
        return self._client.call_count if self._client else 0

    def reseed(self, seed: int) -> None:
        self._seed = seed

    def begin_step(self, step: int, recorded: Mapping[int, Sequence[RecordedCall]]) -> None:
        self._step = step
        self._has_sent = False
        self._repeat_counts.clear()
        self.scheduler.begin_step()
        self._next_indices = Counter({key: calls[-1].index + 1 for key, calls in recorded.items()})

    def end_step(self) -> None:
        """Write the step's remaining rows. Raise a stop error, even one that a trader caught."""
        if self._stop_error:
            raise self._stop_error
        if self._cache_hits:
            self._write_attempts(*self._cache_hits)
            self._cache_hits = []
        if self._client and (error := self._client.failure_monitor.find_violation()):
            if self._writer:
                transcript.discard_unusable_attempts(self._writer, self._step)
            raise error

    def stop(self) -> bool:
        """Send no more requests. Return whether paid requests may still be in flight."""
        self._stop_error = RunStopped("the run was interrupted")
        self.scheduler.cancel()
        if self._client:
            submit_coroutine(self._client.stop(self._stop_error))
        return self._client is not None and self._client.uses_paid_model

    def create_call(
        self,
        trader: int,
        key: RequestKey,
        spec: RequestSpec,
        prompt: Prompt,
        recorded: RecordedCall | None,
    ) -> Call:
        """Assign a request its index and seed. `recorded` holds its attempts before a resume."""
        self._repeat_counts[trader, key] += 1
        name, repeat_count = self._trader_names[trader], self._repeat_counts[trader, key]
        seed_key = (self._seed, "llm", name, self._step, prompt.question, repeat_count)
        if recorded:
            history = recorded.attempt_count, recorded.reply_errors
            call = Call(self._step, trader, recorded.index, spec, prompt, seed_key, *history)
        else:
            call = Call(self._step, trader, self._next_indices[trader], spec, prompt, seed_key)
            self._next_indices[trader] += 1
        return call

    async def send(self, key: RequestKey, call: Call) -> Any:
        """Return the parsed reply."""
        try:
            if call.spec.options is None:
                return (await self._send_call(call))[1]
            return await self._get_probabilities(key, call)
        except HerdlabError as error:
            # Once a run has a file, even a wrong API key is a resumable stop.
            stop = RunStopped(error.format_message()) if isinstance(error, InputError) else error
            self._stop_error = self._stop_error or stop
            raise

    async def _get_probabilities(self, key: RequestKey, call: Call) -> dict[str, float]:
        """Request probabilities once per prompt. Each trader still samples its own action."""
        if pending := self._pending_choices.get(key):
            await pending.wait()
        if cached := self._cache.get(key):
            attempt_id = call.step, call.trader, call.index_in_step, call.attempt_count + 1
            self._cache_hits.append(Attempt(*attempt_id, USABLE, SHARED, *key, cached[0]))
            return cached[1]
        # Failures are not cached: if this call fails, each waiting trader sends its own.
        pending = self._pending_choices[key] = asyncio.Event()
        try:
            return self._cache.store(key, *await self._send_call(call))
        finally:
            self._pending_choices.pop(key, None)
            pending.set()

    def _get_client(self) -> "LlmClient":
        self._client = self._client or self._create_client()
        if self._stop_error:
            raise self._stop_error
        return self._client

    def _get_provider(self, model: str) -> Provider:
        return self._get_client().get_provider(model)

    async def _send_call(self, call: Call) -> tuple[str, Any]:
        client = self._get_client()
        if self._writer and not self._has_sent:
            # A reply must never be on disk without the steps that led to its prompt.
            self._writer.commit()
            self._has_sent = True
        # Also logged before it is sent, so that the budget counts it if the process is killed.
        try:
            return await client.send_call(call, self._write_attempts, self._write_attempts)
        finally:
            if self._group_sync and client.uses_paid_model:
                await self._group_sync.wait_until_synced()

    def _write_attempts(self, *attempts: Attempt) -> None:
        if self._writer:
            transcript.write_attempts(self._writer, attempts)
