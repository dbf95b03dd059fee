"""The `learning-to-forecast` study: do forecasts that set the price converge on the value?"""

from collections.abc import Iterator

from herdlab.core.confidence_intervals import estimate_mean, estimate_rate
from herdlab.core.errors import SettingError
from herdlab.simulation.scenario import Scenario
from herdlab.studies.config import StudyConfig
from herdlab.studies.laboratory import mispricing
from herdlab.studies.laboratory.sessions import (
    Arm,
    SessionCounts,
    build_tables,
    describe_arms,
    run_arms,
)
from herdlab.studies.result import Row, Study, build_row

FULL, QUICK = SessionCounts(rule_based=50, llm=3), SessionCounts(rule_based=5, llm=1)
BUBBLE_RATIO = 2.0

NOTES = (
    f"A run has a bubble if its price exceeds {BUBBLE_RATIO:g} times the value. The theory column "
    "is for rational expectations without a bubble.",
    "People make large bubbles in this design, by coordinating on trend extrapolation (Hommes, "
    "Kopányi-Peuker and Sonnemans, on large groups).",
    "Published mean RD of LLMs in the built-in design, computed from the data of Saxena et al. "
    "(arXiv 2604.18602): GPT-4.1 and Gemini 2.5 Flash 0.00 to 0.01; GPT-4o-mini 0.26; o3 1.42; "
    "Qwen3-14B 3.25; o3-mini 6.17. Their prompts differ from these.",
)


def run_study(config: StudyConfig) -> Study:
    counts = QUICK if config.quick else FULL
    arms = run_arms("learning-to-forecast", config, counts, _check_scenario)
    return Study(
        "Learning to forecast",
        [row for arm in arms for row in _iter_rows(arm)],
        [*describe_arms(arms), mispricing.MEASURE_NOTE, *NOTES],
        lambda figure: mispricing.draw_prices(figure, arms),
        data=build_tables(arms) | {"forecasts": mispricing.build_forecast_table(arms)},
    )


def _iter_rows(arm: Arm) -> Iterator[Row]:
    yield from mispricing.iter_price_rows(arm, {})
    prices, forecasts = mispricing.get_prices(arm), mispricing.get_forecasts(arm)
    has_bubble = (prices.price > BUBBLE_RATIO * prices["value"]).groupby(prices.seed).any()
    yield build_row(f"{arm.name}: share of runs with a bubble", estimate_rate(has_bubble), theory=0)
    dispersion = forecasts.query("horizon == 1").groupby(["seed", "step"]).forecast.std().dropna()
    estimate = estimate_mean(dispersion.groupby("seed").mean())
    yield build_row(f"{arm.name}: standard deviation between forecasters", estimate, theory=0)


def _check_scenario(scenario: Scenario) -> None:
    if not (pricing := scenario.experiment.forecast_pricing):
        raise SettingError("missing", parameter="experiment.forecast_pricing", hint="add it")
    if not pricing.dividend:
        key = "experiment.forecast_pricing.dividend"
        raise SettingError("must be positive, or the asset has no value", parameter=key, value=0)
