"""The studies by name. Each is a module with `run_study(config)`, imported only when it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from herdlab.core.errors import InputError, suggest_name
from herdlab.core.optional_dependencies import require_extra

if TYPE_CHECKING:
    from herdlab.studies.config import StudyConfig
    from herdlab.studies.result import Study


@dataclass(frozen=True)
class StudySpec:
    """What is known about a study without importing it.

    Attributes:
        module: Module path, relative to `herdlab.studies`.
        input_kind: The files that it reads. A tape is required; bars are simulated if absent; a
            scenario replaces the built-in one of the study's name.
        extra: The optional dependency group that it needs.
    """

    module: str
    summary: str
    input_kind: Literal["tape", "bars", "scenario"] | None = None
    calls_model: bool = False
    extra: str | None = None
    saves_head: bool = False

    def load_function(self) -> Callable[["StudyConfig"], "Study"]:
        module = import_module(f"herdlab.studies.{self.module}")
        function: Callable[[StudyConfig], Study] = module.run_study
        return function


STUDIES = {
    "bubble": StudySpec(
        "laboratory.bubble",
        "Does the price of an asset leave a value that every trader can compute?",
        input_kind="scenario",
        calls_model=True,
    ),
    "cascade": StudySpec(
        "laboratory.cascade",
        "Do traders who decide in turn abandon their private signals, and are they then right?",
        input_kind="scenario",
        calls_model=True,
    ),
    "learning-to-forecast": StudySpec(
        "laboratory.learning_to_forecast",
        "Do forecasts that set the price converge on the asset's value?",
        input_kind="scenario",
        calls_model=True,
    ),
    "blind-dashboard": StudySpec(
        "feedback.blind_dashboard",
        "Risk metrics cannot distinguish herding from arbitrage; the signs of returns can.",
    ),
    "tipping": StudySpec(
        "feedback.tipping",
        "Riding the herd is profitable only above a threshold, so learners tip to either side.",
    ),
    "maker-cliff": StudySpec(
        "feedback.maker_cliff",
        "Makers exit together as riders' capital rises, and re-enter only at a far lower capital.",
    ),
    "early-warning": StudySpec(
        "detection.early_warning",
        "Each detector's lead time, by the paper's protocol and at equal false-alarm rates.",
    ),
    "bridge": StudySpec(
        "detection.bridge",
        "Does curvature predict CSAD, as GeomHerd claims, and does the trade vocabulary shrink?",
    ),
    "vicsek": StudySpec(
        "detection.vicsek", "Does curvature separate ordered from disordered Vicsek flocks?"
    ),
    "groups": StudySpec(
        "detection.groups",
        "How well do the scan test and three standard methods recover planted groups of traders?",
    ),
    "llm-herd": StudySpec(
        "detection.llm_herd",
        "Do the detectors work on LLM traders, across persona mixes and networks?",
        calls_model=True,
    ),
    "attribution": StudySpec(
        "counterfactuals.attribution",
        "How often do counterfactuals, and the passive analysis, name a herd's planted cause?",
    ),
    "containment": StudySpec(
        "counterfactuals.containment",
        "Does curvature tell a regulator which traders to silence, or which links to cut?",
    ),
    "tape-lead": StudySpec(
        "tape_lead",
        "Do a tape's signals predict its volatility, beyond past volatility and volume?",
        input_kind="tape",
    ),
    "learned-traders": StudySpec(
        "learned_traders.study",
        "How stressed are trained followers, manipulators and rational traders, and what feedback "
        "do they cause in one pool?",
        input_kind="bars",
        extra="learn",
    ),
    "forecast": StudySpec(
        "forecast.study",
        "Does geometry help to forecast returns in a cascade, as GeomHerd claims?",
        extra="learn",
        saves_head=True,
    ),
}


def require_study(name: str) -> StudySpec:
    """Return the spec of study `name`. Raises InputError if it is unknown or lacks its extra."""
    if (spec := STUDIES.get(name)) is None:
        raise InputError(f"there is no study {name!r}", hint=suggest_name(name, STUDIES))
    if spec.extra:
        require_extra(spec.extra, f"the study {name}")
    return spec
