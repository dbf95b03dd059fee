"""The `bubble` study: does the price leave a fundamental value that every trader can compute?"""

from herdlab.core.errors import SettingError
from herdlab.simulation.scenario import Scenario
from herdlab.studies.config import StudyConfig
from herdlab.studies.laboratory import mispricing
from herdlab.studies.laboratory.sessions import SessionCounts, build_tables, describe_arms, run_arms
from herdlab.studies.result import Study

FULL, QUICK = SessionCounts(rule_based=50, llm=3), SessionCounts(rule_based=5, llm=1)

HUMAN_VALUES = {
    "mean squared error": 429.8,
    "RD": 1.32,
    "peak of the mean price": 46.3,
    "round of that peak": 19.0,
}
PUBLISHED_NOTES = (
    "The paper column is for 19 markets of people in the built-in design (Henning et al., arXiv "
    "2502.15800). The theory column is for rational traders.",
    "That paper's LLMs, as mean squared error and RD: Claude 3.5 Sonnet 0.536 and 0.035; GPT-4o "
    "0.789 and 0.056; Gemini 1.5 Pro 3.10 and -0.073; Mistral Large 5.69 and 0.076; GPT-3.5 26.4 "
    "and 0.344. RD is computed from the authors' data. Their prompts differ from these.",
)


def run_study(config: StudyConfig) -> Study:
    arms = run_arms("bubble", config, QUICK if config.quick else FULL, _check_scenario)
    return Study(
        "Bubbles in a laboratory asset market",
        [row for arm in arms for row in mispricing.iter_price_rows(arm, HUMAN_VALUES)],
        [*describe_arms(arms), mispricing.MEASURE_NOTE, *PUBLISHED_NOTES],
        lambda figure: mispricing.draw_prices(figure, arms),
        data=build_tables(arms) | {"forecasts": mispricing.build_forecast_table(arms)},
    )


def _check_scenario(scenario: Scenario) -> None:
    if scenario.assets[0].redemption_value is None:
        key, hint = f"assets.{scenario.assets[0].name}.redemption_value", "set it, to 0 if need be"
        raise SettingError("missing, so the asset has no known value", parameter=key, hint=hint)
