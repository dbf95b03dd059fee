"""A trader's only path to a model: recorded replies first, then live calls."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from concurrent.futures import wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from herdlab.llm.authorization import Authorization
from herdlab.llm.errors import ModelFailure, PromptDivergence
from herdlab.llm.event_loop import gather_lazily, run_coroutine, submit_coroutine, wait_for_result
from herdlab.llm.recorder import ProbabilityCache, Recorder
from herdlab.llm.request import Prompt, PromptLike, RequestSpec, build_request_spec, to_prompt
from herdlab.llm.response_parsing import apply_temperature, parse_reply
from herdlab.llm.settings import LOCAL_TIMEOUT_SECONDS, LlmSettings
from herdlab.llm.transcript_replay import RequestKey, TranscriptReplayer
from herdlab.storage.reader import RunReader
from herdlab.storage.transcript import Usage, read_usage
from herdlab.storage.writer import RunWriter

if TYPE_CHECKING:
    from herdlab.llm.client import LlmClient

GRACE_SECONDS = 5
"""How long Ctrl-C waits silently for requests in flight."""

DecisionCoroutines = Sequence[Coroutine[Any, Any, Any]]


class LlmSession:
    """The model calls of one run.

    With `recorded` alone, it replays and never calls a model. With `authorization` or `writer`, it
    sends the calls that `recorded` lacks, from step `committed_steps` on. With `writer`, it logs
    each reply on arrival.
    """

    def __init__(
        self,
        settings: LlmSettings,
        *,
        seed: int,
        traders: Sequence[str],
        recorded: RunReader | None = None,
        committed_steps: int = 0,
        writer: RunWriter | None = None,
        authorization: Authorization | None = None,
        client: "LlmClient | None" = None,
        cache: ProbabilityCache | None = None,
    ) -> None:
        def create_client() -> "LlmClient":
            from herdlab.llm.client import LlmClient

            usage = read_usage(recorded) if recorded and not client else Usage()
            return client or LlmClient(settings, authorization or Authorization(), usage)

        self.settings = settings
        self._trader_names = traders
        self._committed_steps = committed_steps
        self._cache = ProbabilityCache() if cache is None else cache
        self._replayer = TranscriptReplayer(recorded)
        recorder = Recorder(writer, seed, traders, self._cache, create_client)
        self._recorder = recorder if writer or authorization else None
        self._step = 0
        self._active_recorder: Recorder | None = None
        self._divergence: tuple[int, PromptDivergence] | None = None
        self._decisions: asyncio.Future[list[object]] | None = None

    @property
    def call_count(self) -> int:
        """The number of calls that this session has sent to a model."""
        return self._recorder.call_count if self._recorder else 0

    def reseed(self, seed: int) -> None:
        """Derive the sampling seeds of later calls from `seed`."""
        if self._recorder:
            self._recorder.reseed(seed)

    def run_step(self, step: int, decisions: DecisionCoroutines) -> list[object]:
        """Run a step's `decisions` concurrently, and return each one's result or exception.

        A stop error or a divergence is raised here, even if a trader caught it.
        """
        self._step = step
        recorded = self._replayer.load_step(step)
        recorder = self._active_recorder = self._recorder if step >= self._committed_steps else None
        if recorder:
            recorder.begin_step(step, recorded)
            results = self._run_live(decisions, recorder)
        else:
            results = submit_coroutine(gather_lazily(decisions)).result()
        if self._divergence:
            raise self._divergence[1]
        if recorder:
            recorder.end_step()
        return results

    async def ask(
        self,
        trader: int,
        prompt: PromptLike,
        *,
        reply: type[BaseModel] | None = None,
        options: Sequence[str] | None = None,
        model: str | None = None,
        temperature: float | None = None,
    ) -> Any:
        """Return the model's text, an instance of `reply`, or the probability of each of `options`.

        Raises `ModelFailure` if the model returns no usable reply.
        """
        if temperature is None:
            temperature = self.settings.temperature
        options = None if options is None else tuple(options)
        spec = build_request_spec(model or self.settings.model, temperature, reply, options)
        answer = await self._get_answer(trader, spec, to_prompt(prompt))
        return answer if options is None else apply_temperature(answer, temperature)

    def close(self) -> None:
        """Cancel any call still in flight, after which the writer may be closed."""
        if self._recorder:
            self._recorder.scheduler.cancel()
        if self._decisions is not None and not self._decisions.done():
            run_coroutine(_cancel_future(self._decisions))

    async def _get_answer(self, trader: int, spec: RequestSpec, prompt: Prompt) -> Any:
        key = spec.text, prompt.context.text, prompt.question
        recorded = self._replayer.pop_call(trader, key)
        reply = recorded.reply if recorded else None
        if recorder := self._active_recorder:
            call = recorder.create_call(trader, key, spec, prompt, recorded)
            async with recorder.scheduler.admit(call, is_recorded=reply is not None):
                if reply is None:
                    return await recorder.send(key, call)
                return self._parse_recorded_reply(trader, key, spec, reply)
        if reply is not None:
            return self._parse_recorded_reply(trader, key, spec, reply)
        if recorded:
            raise ModelFailure(recorded.failure)
        raise self._record_divergence(trader, self._replayer.describe_divergence(trader, key))

    def _run_live(self, decisions: DecisionCoroutines, recorder: Recorder) -> list[object]:
        async def gather_decisions() -> list[object]:
            self._decisions = asyncio.gather(*decisions, return_exceptions=True)
            return await self._decisions

        future = submit_coroutine(gather_decisions())
        try:
            return wait_for_result(future)
        except KeyboardInterrupt:
            has_paid_requests = recorder.stop()
            with suppress(KeyboardInterrupt):
                if wait([future], GRACE_SECONDS).not_done and has_paid_requests:
                    message = "herdlab: waiting for paid replies; Ctrl-C again discards them"
                    logging.getLogger("herdlab").warning(message)
                    wait([future], self.settings.timeout or LOCAL_TIMEOUT_SECONDS)
            self.close()
            raise

    def _parse_recorded_reply(
        self, trader: int, key: RequestKey, spec: RequestSpec, text: str
    ) -> Any:
        if spec.options and (cached := self._cache.get(key)) and cached[0] == text:
            return cached[1]
        try:
            answer = parse_reply(text, spec)
        except ModelFailure as error:
            description = f"can no longer use its recorded reply ({error})"
            raise self._record_divergence(trader, description) from None
        return self._cache.store(key, text, answer) if spec.options else answer

    def _record_divergence(self, trader: int, description: str) -> PromptDivergence:
        location = f"step {self._step}: trader {self._trader_names[trader]}"
        error = PromptDivergence(f"the replay diverged at {location} {description}")
        if self._divergence is None or trader < self._divergence[0]:
            self._divergence = trader, error
        return error


async def _cancel_future(future: asyncio.Future[Any]) -> None:
    future.cancel()
    await asyncio.wait([future], timeout=GRACE_SECONDS)
