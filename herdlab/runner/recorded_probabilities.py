"""Reuse of the `choice` probabilities in a run file, which depend on the prompt alone."""

from contextlib import suppress
from typing import Any

from herdlab.core.errors import HerdlabError
from herdlab.llm.errors import ModelFailure
from herdlab.llm.recorder import ProbabilityCache
from herdlab.llm.request import Prompt, RequestSpec
from herdlab.llm.response_parsing import parse_probabilities
from herdlab.llm.session import DecisionCoroutines, LlmSession
from herdlab.llm.settings import LlmSettings
from herdlab.storage.probabilities import iter_choice_replies
from herdlab.storage.reader import RunReader


class UnrecordedPromptError(HerdlabError):
    """A trader sent a prompt whose reply is not recorded, so the run requires a model."""


def load_probabilities(reader: RunReader, cache: ProbabilityCache) -> None:
    """Add the probabilities in `reader` to `cache`, except for prompts that it already has."""
    for options, request, context, prompt, reply in iter_choice_replies(reader):
        if (key := (request, context, prompt)) not in cache:
            with suppress(ModelFailure):
                cache.store(key, reply, parse_probabilities(reply, tuple(options)))


class RecordedProbabilitySession(LlmSession):
    """Answers from `cache`, and never calls a model."""

    def __init__(self, settings: LlmSettings, cache: ProbabilityCache) -> None:
        super().__init__(settings, seed=0, traders=(), cache=cache)
        self._error: UnrecordedPromptError | None = None

    def run_step(self, step: int, decisions: DecisionCoroutines) -> list[object]:
        """Raise `UnrecordedPromptError` even if a trader caught it."""
        results = super().run_step(step, decisions)
        if self._error:
            raise self._error
        return results

    async def _get_answer(self, trader: int, spec: RequestSpec, prompt: Prompt) -> Any:
        if cached := self._cache.get((spec.text, prompt.context.text, prompt.question)):
            return cached[1]
        self._error = UnrecordedPromptError(f"a prompt for {spec.model} has no recorded reply")
        raise self._error
