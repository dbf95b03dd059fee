"""Measures and figures of a price against a fundamental value, and of forecasts against prices."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from herdlab.core.confidence_intervals import (
    Estimate,
    draw_resample_weights,
    estimate_from_resamples,
    estimate_mean,
)
from herdlab.studies.laboratory.sessions import Arm
from herdlab.studies.result import Row, build_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MEASURE_NOTE = (
    "RD is the mean of price minus value, over the mean value; RAD uses the "
    "absolute difference. Steps before a run's first trade are omitted. Intervals are over runs."
)


def get_prices(arm: Arm) -> pd.DataFrame:
    """Return the columns `seed`, `step`, `price`, `traded` and the fundamental `value`."""
    prices, pricing = arm.concatenate("prices"), arm.scenario.experiment.forecast_pricing
    value = pricing.dividend / pricing.interest_rate if pricing else prices.reference
    return prices.assign(value=value).drop(columns="reference")


def get_forecasts(arm: Arm) -> pd.DataFrame:
    """Return each forecast with its `horizon`, its `target_step` and the `price` at that step."""
    records = arm.concatenate("records")
    horizons = records["name"].astype(str).str.extract(r"^forecast_(\d{1,9})$")[0]
    forecasts = records.assign(
        horizon=pd.to_numeric(horizons), forecast=pd.to_numeric(records["value"], errors="coerce")
    ).dropna(subset=["horizon", "forecast"])
    forecasts = forecasts.astype({"horizon": int, "step": int, "seed": int})
    forecasts = forecasts.assign(target_step=forecasts.step + forecasts.horizon)
    prices = arm.concatenate("prices").rename(columns={"step": "target_step"})
    columns = ["seed", "step", "trader", "horizon", "target_step", "forecast", "price"]
    return forecasts.merge(prices, "left", on=["seed", "target_step"])[columns]


def build_forecast_table(arms: Sequence[Arm]) -> pd.DataFrame:
    forecasts = pd.concat({arm.name: get_forecasts(arm) for arm in arms}, names=["arm"])
    return forecasts.reset_index("arm").reset_index(drop=True)


def iter_price_rows(arm: Arm, published: Mapping[str, float]) -> Iterator[Row]:
    """Yield the arm's measures. `published` has the values of human subjects, by measure."""
    all_prices = get_prices(arm)
    prices = all_prices.dropna(subset="price")
    error = prices.price - prices["value"]
    means = (
        prices.assign(error=error, absolute=error.abs(), squared=error**2).groupby("seed").mean()
    )
    mean_value = round(float(all_prices["value"].mean()), 6)
    peak_price, peak_round = _estimate_peak(prices)
    measures = {
        "mean price": (estimate_mean(means.price), mean_value),
        "mean squared error": (estimate_mean(means.squared), 0.0),
        "RD": (estimate_mean(means.error / means["value"]), 0.0),
        "RAD": (estimate_mean(means.absolute / means["value"]), 0.0),
        "peak of the mean price": (peak_price, round(float(all_prices["value"].max()), 6)),
        "round of that peak": (peak_round, None),
        "share of rounds with a trade": (
            estimate_mean_share(all_prices.groupby("seed").traded.mean()),
            None,
        ),
    }
    for name, (estimate, theory) in measures.items():
        yield build_row(f"{arm.name}: {name}", estimate, published.get(name), theory)
    forecasts = get_forecasts(arm).dropna(subset="price")
    for horizon, group in forecasts.groupby("horizon"):
        errors = (group.forecast - group.price).abs().groupby(group.seed).mean()
        name = f"{arm.name}: absolute forecast error at horizon {horizon}"
        yield build_row(name, estimate_mean(errors), theory=0.0)


def estimate_mean_share(shares: ArrayLike) -> Estimate | None:
    """Estimate the mean of independent `shares`, with the interval clipped to [0, 1]."""
    estimate = estimate_mean(shares)
    return estimate and Estimate._make(x and min(max(x, 0.0), 1.0) for x in estimate)


def _estimate_peak(prices: pd.DataFrame) -> tuple[Estimate | None, Estimate | None]:
    """Estimate the height and one-based round of the mean path's maximum, by resampling runs."""
    if prices.empty:
        return None, None
    paths = prices.pivot_table(index="seed", columns="step", values="price")
    weights = draw_resample_weights(len(paths), 500, np.random.default_rng(0))
    totals = weights @ paths.notna().to_numpy()
    means = np.round(weights @ paths.fillna(0).to_numpy() / np.where(totals, totals, 1), 9)
    rounds = paths.columns.to_numpy(float)[means.argmax(axis=1)] + 1
    peak, peak_round = (
        estimate_from_resamples(x) if len(paths) > 1 else Estimate(float(x[0]), None, None)
        for x in (means.max(axis=1), rounds)
    )
    is_flat = np.ptp(means[0]) < 1e-5
    return peak, None if is_flat else peak_round


def draw_prices(figure: "Figure", arms: Sequence[Arm]) -> None:
    """Draw every arm's mean price path, then each arm's first run with its forecasts."""
    figure.set_size_inches(max(13, 3.6 * (len(arms) + 1)), 4.4)
    overview, *panels = figure.subplots(1, len(arms) + 1)
    for arm, axes in zip(arms, panels, strict=True):
        prices = get_prices(arm)
        by_round = prices.groupby(prices.step + 1).price
        (line,) = overview.plot(by_round.mean(), label=_escape_label(arm.name))
        band = by_round.quantile(0.1), by_round.quantile(0.9)
        overview.fill_between(band[0].index, *band, color=line.get_color(), alpha=0.15, lw=0)
        _draw_first_run(axes, arm, line.get_color())
    _draw_value(overview, get_prices(arms[0]))
    overview.set(title="Mean price; 10th to 90th percentile", xlabel="round", ylabel="price")
    entries = {
        label: handle
        for axes in (overview, *panels)
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=min(len(entries), 6))


def _draw_first_run(axes: "Axes", arm: Arm, color: object) -> None:
    prices, forecasts = get_prices(arm), get_forecasts(arm)
    prices = prices[prices.seed == prices.seed.iloc[0]]
    forecasts = forecasts[forecasts.seed == prices.seed.iloc[0]]
    if not forecasts.empty:
        # The shortest horizon that looks beyond the current step, if there is one.
        horizon = min(set(forecasts.horizon), key=lambda horizon: (horizon == 0, horizon))
        shown = forecasts[(forecasts.horizon == horizon) & forecasts.price.notna()]
        label = f"forecasts made {horizon} round(s) earlier"
        axes.scatter(shown.target_step + 1, shown.forecast, s=6, color="0.6", label=label)
    axes.plot(prices.step + 1, prices.price, color=color)
    _draw_value(axes, prices)
    axes.set(title=f"{_escape_label(arm.name)}: first run", xlabel="round")
    axes.ticklabel_format(axis="y", useOffset=False)


def _draw_value(axes: "Axes", prices: pd.DataFrame) -> None:
    value = prices.groupby(prices.step + 1)["value"].mean()
    axes.plot(value, color="black", linestyle="--", linewidth=1, label="value")


def _escape_label(text: str) -> str:
    """Prevent Matplotlib from parsing text between dollar signs as mathematics."""
    return text.replace("$", r"\$")
