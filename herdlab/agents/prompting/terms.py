"""The part of a prompt that states the market's mechanism, cash flows and experimental design."""

from collections.abc import Iterator, Mapping

from herdlab.agents.design import Design
from herdlab.agents.prompting.template import Template
from herdlab.agents.view import Market
from herdlab.core.errors import SettingError


def has_terms(design: Design, group: int) -> bool:
    """Return whether traders of `group` must be told anything that a plain pool does not imply."""
    return (
        design.mechanism != "amm"
        or design.has_cash_flows
        or design.is_sequential
        or design.signal_accuracies[group] is not None
    )


def check_template_shows_terms(template: Template, name: str, mode: str) -> None:
    if "terms" not in template.placeholders[mode]["system"]:
        raise SettingError(
            "does not show the mechanism, cash flows or experimental design of this scenario",
            parameter="template",
            value=name,
            hint=f"add $terms to its {mode}.system",
        )


def format_terms(
    template: Template,
    design: Design,
    group: int,
    markets: Mapping[str, Market],
    price_scales: Mapping[str, float],
) -> str:
    """Return one line per term, each preceded by a line break.

    Args:
        markets: The trader's markets, by the names that its prompt uses.
        price_scales: For each of those names, the factor applied to prices in the prompt.
    """
    lines = list(_iter_design_lines(template, design, group))
    formatters = template.formatters["terms"]
    if rate := next(iter(markets.values())).interest_rate:
        lines.append(formatters["interest"](rate=format_percentage(rate)))
    for name, market in markets.items():
        lines += _iter_asset_lines(template, name, market, price_scales[name], design.step_count)
    return "".join(f"\n{line}" for line in lines if line)


def format_percentage(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def _iter_design_lines(template: Template, design: Design, group: int) -> Iterator[str]:
    formatters = template.formatters["terms"]
    if pricing := design.forecast_pricing:
        yield formatters["forecast_pricing"](
            rate=format_percentage(pricing.interest_rate),
            dividend=f"{pricing.dividend:g}",
            max_forecast=f"{pricing.max_forecast:g}",
        )
    elif design.mechanism != "amm":
        yield formatters[design.mechanism]()
    if (accuracy := design.signal_accuracies[group]) is not None:
        yield formatters["signal"](accuracy=format_percentage(accuracy))
    if design.is_sequential:
        yield formatters["sequential"]()


def _iter_asset_lines(
    template: Template, name: str, market: Market, scale: float, step_count: int
) -> Iterator[str]:
    formatters, mean = template.formatters["terms"], f"{market.dividend * scale:.4g}"
    if outcomes := (market.dividend_distribution or {}).get("choice"):
        values = ", ".join(f"{outcome * scale:.4g}" for outcome in outcomes)
        yield formatters["dividend_choice"](asset=name, values=values, mean=mean)
    elif market.dividend_distribution:
        yield formatters["dividend_random"](asset=name, mean=mean)
    elif market.dividend:
        yield formatters["dividend"](asset=name, mean=mean)
    if market.redemption_value is not None:
        value = f"{market.redemption_value * scale:g}"
        yield formatters["redemption"](asset=name, value=value, last_step=step_count - 1)
