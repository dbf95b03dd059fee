"""The built-in measures of a run. A boolean is averaged as a proportion, and None is undefined."""

import numpy as np

from herdlab.runner.result import Run
from herdlab.storage.codes import UNIT
from herdlab.storage.profits import compute_trader_profits
from herdlab.storage.reader import RunReader
from herdlab.storage.run_queries import read_event_details, read_market_series

Measures = dict[str, float | bool | None]

MARKET_MEASURES = (
    "volatility",
    "sign_agreement",
    "mispricing",
    "drawdown",
    "volume",
    "margin_calls",
    "bad_debt",
)
HERD_MEASURES = ("herded", "onset_step", "alarmed", "alarm_step")
ANALYSIS_VERSION = 2
"""Increment this when the default detector changes, so that a sweep never mixes two detectors."""


def is_builtin_measure(name: str) -> bool:
    other_names = ("llm_failure_rate", "order_parameter")
    return name in (*MARKET_MEASURES, *HERD_MEASURES, *other_names) or name.startswith("profit.")


def compute_market_measures(run: Run) -> Measures:
    """Price measures are means over the assets, and profits are means over a group's traders."""
    with RunReader(run) as reader:
        initial_prices = [asset.opening_price for asset in reader.assets]
        price, reference, volume = read_market_series(reader)
        margin_calls = read_event_details(reader, "margin call")
        bad_debts = read_event_details(reader, "bad debt")
        profits = compute_trader_profits(reader, run.steps)
        groups = np.array([trader.group_name for trader in reader.traders])
    levels = np.log(np.vstack([initial_prices, price]))
    returns = np.diff(levels, axis=0)
    products = returns[1:] * returns[:-1]
    return {
        "volatility": float(returns.std(axis=0).mean()),
        "sign_agreement": float((products[products != 0] > 0).mean()) if products.any() else None,
        "mispricing": float(np.abs(np.log(price / reference)).mean()),
        "drawdown": float(1 - np.exp((levels - np.maximum.accumulate(levels)).min(axis=0)).mean()),
        "volume": float(volume.mean() / UNIT),
        "margin_calls": len(margin_calls),
        "bad_debt": sum(detail["cash"] for detail in bad_debts),
        **{
            f"profit.{name}": float(profits[groups == name].mean())
            for name in dict.fromkeys(groups)
        },
    }


def compute_herd_measures(run: Run) -> Measures:
    from herdlab.analysis.pipeline import run_analysis

    analysis = run_analysis(run, flow=False, threads=1)
    return {
        "herded": analysis.onset is not None,
        "onset_step": analysis.onset,
        "alarmed": analysis.alarm is not None if analysis.judged else None,
        "alarm_step": analysis.alarm,
    }
