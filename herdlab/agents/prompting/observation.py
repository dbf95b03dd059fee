"""An LLM trader's observations of one market: each cue's value, level and prompt text."""

from collections.abc import Mapping
from functools import lru_cache
from math import sqrt
from typing import NamedTuple

from herdlab.agents.prompting.cues import Cue
from herdlab.agents.prompting.template import Template
from herdlab.agents.view import Crowd

DEFAULT_USUAL_MOVE = 0.001
DEFAULT_BOLDEST_SIZE = 0.05
"""The defaults of an LLM trader, which the probe uses too."""

Observation = float | Crowd
"""A relative change, a crowd, or for `position` the deviation from an even cash/asset split."""


class CueScale(NamedTuple):
    usual_move: float
    horizon: int


def compute_level(cue: Cue, value: Observation, scale: CueScale) -> int:
    number = value.lean if isinstance(value, Crowd) else value
    threshold = get_threshold(cue, scale)
    return (number > threshold) - (number < -threshold)


@lru_cache(maxsize=4096)
def get_threshold(cue: Cue, scale: CueScale) -> float:
    """Return the magnitude above which `cue` is at level 1 or -1."""
    return {
        "trend": 0.5 * scale.usual_move * sqrt(scale.horizon),
        "value": 5.0 * scale.usual_move,
        "news": scale.usual_move,
        "profit": 0.005,
        "position": 0.05,
        "hunch": 1 / 3,
        "crowd": 0.1,
    }[cue]


def compute_levels(values: Mapping[Cue, Observation], scale: CueScale) -> dict[Cue, int]:
    return {cue: compute_level(cue, value, scale) for cue, value in values.items()}


def format_observations(
    template: Template,
    values: Mapping[Cue, Observation],
    scale: CueScale,
    *,
    has_headline: bool = False,
) -> str:
    """Return each cue's sentence, followed by its figures."""
    texts = {cue: _format_observation(template, cue, value, scale) for cue, value in values.items()}
    if has_headline:
        _replace_no_news(template, compute_levels(values, scale), texts)
    return " ".join(texts.values())


def format_levels(
    template: Template, levels: Mapping[Cue, int], *, has_headline: bool = False
) -> str:
    """Return each cue's sentence."""
    phrases = template.phrases
    texts = {cue: phrases[cue][level] for cue, level in levels.items()}
    if has_headline:
        _replace_no_news(template, levels, texts)
    return " ".join(texts.values())


def _replace_no_news(template: Template, levels: Mapping[Cue, int], texts: dict[Cue, str]) -> None:
    """Replace the sentence that denies any news, which would contradict a headline."""
    if levels.get("news") == 0 and template.headline_phrase is not None:
        if template.headline_phrase:
            texts["news"] = template.headline_phrase
        else:
            del texts["news"]


@lru_cache(maxsize=4096)
def _format_observation(template: Template, cue: Cue, value: Observation, scale: CueScale) -> str:
    sentence = template.phrases[cue][compute_level(cue, value, scale)]
    if (formatter := template.formatters["figures"].get(cue)) is None:
        return sentence
    if isinstance(value, Crowd):
        return f"{sentence} {formatter(**value._asdict())}"
    return f"{sentence} {formatter(change=f'{value:+z.2%}', steps=scale.horizon)}"
