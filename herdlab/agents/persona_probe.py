"""Measuring whether a model follows a persona, from pairs of prompts that differ in one cue."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from statistics import fmean
from typing import Any, NamedTuple

from herdlab.agents.prompting import observation
from herdlab.agents.prompting.builder import PromptTraits, get_choice_builder, get_reasoned_builder
from herdlab.agents.prompting.cues import ACTIONS, DIRECTIONS, LEVELS, Cue
from herdlab.agents.prompting.persona import Persona
from herdlab.agents.prompting.response_schema import Capabilities
from herdlab.agents.prompting.template import Template
from herdlab.agents.view import Crowd
from herdlab.core.confidence_intervals import compute_mean_margin
from herdlab.llm.request import Prompt, RequestSpec, build_request_spec
from herdlab.llm.response_parsing import apply_temperature
from herdlab.llm.settings import LlmSettings

DEFAULT_TEMPLATES = ("default", "terse", "narrative")
ALWAYS_PROBED: tuple[Cue, ...] = ("trend", "crowd", "news")
MIN_SENSITIVITY = 0.2
"""A sensitivity of smaller magnitude is too weak to affect a market."""

_OPTION_ORDERS = tuple(permutations(ACTIONS))
_SIGNS = {"follow": 1, "oppose": -1}


class ProbeCase(NamedTuple):
    persona: str
    cue: Cue
    variant: int
    level: int
    request: tuple[RequestSpec, Prompt]


@dataclass(frozen=True)
class Sensitivity:
    """A cue's effect on the mean action: 1 always follows it, -1 always opposes it, 0 is none."""

    persona: str
    cue: str
    expected: str
    """`follow`, `oppose` or `watch` from the persona; `ignore` for a cue that it does not name."""
    sensitivity: float | None
    low: float | None
    high: float | None
    """The bounds of the 95% confidence interval."""
    valid_rate: float
    verdict: str


def iter_cases(
    name: str, persona: Persona, templates: Sequence[Template], settings: LlmSettings
) -> Iterator[ProbeCase]:
    """Yield each cue at levels 1 and -1, with the persona's other cues at 0, in every variant.

    A variant pairs an order of the options with a template; each is used at least once.
    """
    scale = observation.CueScale(observation.DEFAULT_USUAL_MOVE, persona.momentum_horizon)
    size = persona.risk_appetite * observation.DEFAULT_BOLDEST_SIZE
    traits = PromptTraits.from_values(persona.risk_appetite, persona.herding, scale.horizon, size)
    cues = dict.fromkeys((*ALWAYS_PROBED, *(cue for cue in LEVELS if cue in persona.attends)))
    variants = range(max(len(_OPTION_ORDERS), len(templates)))
    for variant, cue, level in product(variants, cues, (1, -1)):
        template = templates[variant % len(templates)]
        options = _OPTION_ORDERS[variant % len(_OPTION_ORDERS)]
        values = {
            shown: _build_observation(shown, level if shown == cue else 0, scale)
            for shown in LEVELS
            if shown == cue or shown in persona.attends
        }
        if settings.get_mode(None) == "choice":
            spec = build_request_spec(settings.model, None, None, ACTIONS)
            levels = observation.compute_levels(values, scale)
            prompt = get_choice_builder(persona, template, options).build_prompt(levels)
        else:
            capabilities = Capabilities(limit_lifetime=10, notes=True)
            builder = get_reasoned_builder(persona, template, traits, capabilities, options)
            formatters = template.formatters["lines"]
            lines = [
                formatters["cash"](cash="100,000"),
                formatters["market"](asset="The asset", price="100.00", worth="100,000"),
                observation.format_observations(template, values, scale),
            ]
            spec = build_request_spec(settings.model, settings.temperature, builder.reply, None)
            prompt = builder.build_prompt(scale.horizon, lines)
        yield ProbeCase(name, cue, variant, level, (spec, prompt))


def _build_observation(
    cue: Cue, level: int, scale: observation.CueScale
) -> observation.Observation:
    if cue == "crowd":
        return Crowd(4 + 3 * level, 4 - 3 * level, 2)
    return 4 * level * observation.get_threshold(cue, scale)


def score_answers(
    personas: Mapping[str, Persona],
    cases: Sequence[ProbeCase],
    answers: Sequence[Any],
    settings: LlmSettings,
) -> tuple[Sensitivity, ...]:
    """Return one row per persona and cue. `answers` has one item per case; None is a failure."""
    actions: defaultdict[tuple[str, Cue], defaultdict[tuple[int, int], list[float | None]]]
    actions = defaultdict(lambda: defaultdict(list))
    for case, answer in zip(cases, answers, strict=True):
        mean_action = _compute_mean_action(answer, settings.temperature)
        actions[case.persona, case.cue][case.variant, case.level].append(mean_action)
    sampled = settings.get_mode(None) == "reasoned"
    return tuple(
        estimate_sensitivity(name, personas[name], cue, cue_actions, sampled=sampled)
        for (name, cue), cue_actions in actions.items()
    )


def _compute_mean_action(answer: Any, temperature: float | None) -> float | None:
    """Map option probabilities or a decision to a number from -1 (sell) to 1 (buy)."""
    if isinstance(answer, dict):
        probabilities = apply_temperature(answer, temperature)
        return probabilities["buy"] - probabilities["sell"]
    return None if answer is None else DIRECTIONS[answer.action]


def estimate_sensitivity(
    name: str,
    persona: Persona,
    cue: Cue,
    actions: Mapping[tuple[int, int], Sequence[float | None]],
    *,
    sampled: bool,
) -> Sensitivity:
    """Estimate half the difference in mean action between levels 1 and -1 of `cue`.

    The interval is Student's t interval over the variants.

    Args:
        actions: The mean action of each reply, keyed by variant and level. None is a failure.
        sampled: Whether the actions are samples and not exact probabilities. Unanimous samples
            have no variance, so the margin is then at least 3 / n (the rule of three).
    """
    valid = {key: [a for a in replies if a is not None] for key, replies in actions.items()}
    valid_count = sum(map(len, valid.values()))
    valid_rate = valid_count / sum(map(len, actions.values()))
    expected = persona.attends.get(cue, "ignore")
    effects = [
        (fmean(high_actions) - fmean(low_actions)) / 2
        for (variant, level), high_actions in valid.items()
        if level == 1 and high_actions and (low_actions := valid[variant, -1])
    ]
    if len(effects) < 3:
        return Sensitivity(name, cue, expected, None, None, None, valid_rate, "too few replies")
    mean = fmean(effects)
    margin = max(compute_mean_margin(effects), 3 / valid_count if sampled else 0)
    estimate = mean, max(mean - margin, -1), min(mean + margin, 1)
    verdict = _classify_effect(expected, *estimate)
    return Sensitivity(name, cue, expected, *estimate, valid_rate, verdict)


def _classify_effect(expected: str, mean: float, low: float, high: float) -> str:
    sign = (low > 0 and mean >= MIN_SENSITIVITY) - (high < 0 and mean <= -MIN_SENSITIVITY)
    if not sign:
        return "unmoved" if max(-low, high) < MIN_SENSITIVITY else "unclear"
    if expected in _SIGNS:
        return "as written" if sign == _SIGNS[expected] else "the opposite"
    return "swayed" if expected == "ignore" else "follows" if sign > 0 else "opposes"
