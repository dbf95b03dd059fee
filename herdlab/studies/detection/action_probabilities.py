"""A model's action probabilities for every prompt of some personas, and a session that serves them.

In choice mode a persona has only a few dozen prompts. The model is queried once for each, and any
number of runs then sample from the table.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from importlib.resources import files
from itertools import cycle, product
from pathlib import Path
from typing import Any, NamedTuple

from herdlab.agents.input_store import InputStore
from herdlab.agents.prompting.builder import get_choice_builder
from herdlab.agents.prompting.cues import ACTIONS, DIRECTIONS, LEVELS, Cue
from herdlab.agents.prompting.persona import Persona, load_persona
from herdlab.agents.prompting.template import DEFAULT_TEMPLATE, load_template
from herdlab.core.errors import HerdlabError
from herdlab.core.messages import Message, Option
from herdlab.core.progress import Progress, ignore_progress
from herdlab.core.validation import parse_toml
from herdlab.llm.authorization import Authorization
from herdlab.llm.request import Prompt, PromptLike, build_request_spec, to_prompt
from herdlab.llm.response_parsing import apply_temperature
from herdlab.llm.session import DecisionCoroutines, LlmSession
from herdlab.llm.settings import EMBEDDED_PREFIX, LlmSettings

ProbabilityTable = dict[str, dict[str, float]]
"""The probability of each action, by prompt digest."""

RECORDED_PATH = files("herdlab.studies.detection") / "recorded_probabilities.toml"
SAMPLE_COUNT = 40
"""Replies sampled per prompt from a served model, since not every provider returns logprobs."""
COMPLIANCE_PROBABILITY = 0.8

_ACTION_PATTERN = re.compile(rf"\b({'|'.join(ACTIONS)})\b")
_SIGN_BY_STANCE = {"follow": 1, "oppose": -1}


class PromptCase(NamedTuple):
    """The prompt that a persona sends for one combination of cue levels."""

    persona_name: str
    persona: Persona
    levels: dict[Cue, int]
    prompt: Prompt

    @property
    def digest(self) -> str:
        return _compute_digest(self.prompt.context.text, self.prompt.question)


@lru_cache(maxsize=1024)
def _compute_digest(context: str, question: str) -> str:
    return sha256(f"{context}\0{question}".encode()).hexdigest()[:16]


def enumerate_prompts(persona_names: Iterable[str]) -> Iterator[PromptCase]:
    read_text = InputStore(Path()).read_text
    template = load_template(DEFAULT_TEMPLATE, read_text)
    for name in persona_names:
        persona = load_persona(name, read_text)
        builder = get_choice_builder(persona, template)
        cues = [cue for cue in LEVELS if cue in persona.attends]
        # The crowd cue is absent (None) in the steps in which a trader does not observe it.
        for values in product(*((1, 0, -1, None) if c == "crowd" else (1, 0, -1) for c in cues)):
            levels = {c: level for c, level in zip(cues, values, strict=True) if level is not None}
            yield PromptCase(name, persona, levels, builder.build_prompt(levels))


def load_recorded_probabilities() -> tuple[str, ProbabilityTable]:
    """Return the name of the model whose table is packaged with herdlab, and that table."""
    document = parse_toml(RECORDED_PATH.read_text("utf-8"))
    cases = document["prompts"]
    return document["model"], {case["digest"]: {a: case[a] for a in ACTIONS} for case in cases}


def build_rule_probabilities(persona_names: Iterable[str]) -> ProbabilityTable:
    """Return the rule-based control: act as the persona specifies, with the crowd cue first."""
    table: ProbabilityTable = {}
    for case in enumerate_prompts(persona_names):
        stances = case.persona.attends
        votes = {c: level * _SIGN_BY_STANCE.get(stances[c], 0) for c, level in case.levels.items()}
        direction = votes.get("crowd") or max(-1, min(1, sum(votes.values())))
        p = COMPLIANCE_PROBABILITY
        table[case.digest] = {a: p if DIRECTIONS[a] == direction else (1 - p) / 2 for a in ACTIONS}
    return table


def query_probabilities(
    persona_names: Iterable[str],
    settings: LlmSettings,
    authorization: Authorization,
    progress: Progress = ignore_progress,
) -> ProbabilityTable:
    """Return an embedded model's token probabilities, or a served model's reply frequencies."""
    from herdlab.llm.batch import run_batch

    cases = list(enumerate_prompts(persona_names))
    is_embedded = settings.model.startswith(EMBEDDED_PREFIX)
    spec = build_request_spec(settings.model, None, None, ACTIONS if is_embedded else None)
    sample_count = 1 if is_embedded else SAMPLE_COUNT
    requests = [(spec, case.prompt) for case in cases] * sample_count
    samples_by_case: list[list[Mapping[str, float]]] = [[] for _ in cases]
    replies = run_batch(requests, settings, authorization, seed=0, progress=progress).answers
    for samples, reply in zip(cycle(samples_by_case), replies):
        if reply is None:
            continue
        if is_embedded:
            samples.append(apply_temperature(reply, None))
        elif len(matches := set(_ACTION_PATTERN.findall(reply.lower()))) == 1:
            samples.append({action: float(action in matches) for action in ACTIONS})
    table: ProbabilityTable = {}
    for case, samples in zip(cases, samples_by_case, strict=True):
        if len(samples) < sample_count / 2:
            raise HerdlabError(
                f"{settings.model} named one action in only {len(samples)} of {sample_count} "
                f"replies as the {case.persona_name}",
                hint="choose another model",
            )
        table[case.digest] = {a: sum(s[a] for s in samples) / len(samples) for a in ACTIONS}
    return table


class TableSession(LlmSession):
    """Answers from a probability table. No call suspends, so it needs no event loop."""

    def __init__(self, table: ProbabilityTable) -> None:
        super().__init__(LlmSettings(), seed=0, traders=())
        self._table = table

    def run_step(self, step: int, decisions: DecisionCoroutines) -> list[object]:
        results: list[object] = []
        for decision in decisions:
            try:
                decision.send(None)
            except StopIteration as stop:
                results.append(stop.value)
            except Exception as error:
                results.append(error)
        return results

    async def ask(self, trader: int, prompt: PromptLike, **settings: Any) -> Any:
        prompt = to_prompt(prompt)
        if (digest := _compute_digest(prompt.context.text, prompt.question)) not in self._table:
            hint = Message("pass ", Option("model"))
            raise HerdlabError("the probabilities were recorded for other prompts", hint=hint)
        return self._table[digest]
