"""The false-positive rate and the power of the feedback verdict.

python benchmarks/errors/feedback_verdict.py [SEED]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from herdlab.core.confidence_intervals import compute_wilson_interval
from herdlab.diagnostics import sign_test
from herdlab.diagnostics.rolling import run_rolling_sign_test
from herdlab.diagnostics.stress import compute_stress_statistics

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from helpers.synthetic_prices import MARKETS, simulate_returns

SERIES_COUNT, BAR_COUNT = 1000, 5000


def format_rate(outcomes):
    low, high = compute_wilson_interval(np.mean(outcomes), len(outcomes))
    return f"{np.mean(outcomes):.1%} ({100 * low:.1f}-{100 * high:.1f})"


def run_tests(returns):
    """Return whether the verdict, the plain test, the rolling test and the stress test reject."""
    pairs = sign_test.build_sign_pairs(returns)
    agreement = pairs.compute_agreement()
    rolling = run_rolling_sign_test(returns, pairs, pd.RangeIndex(len(returns) + 1), 0.02, None)
    p_longer = compute_stress_statistics(returns, 0.02).p_longer
    return (
        sign_test.classify_feedback(agreement) != "none",
        abs(agreement.z_against_half) > sign_test.CRITICAL_Z,
        bool(rolling.spells),
        p_longer is not None and p_longer < sign_test.SIGNIFICANCE_LEVEL / 2,
    )


def has_positive_verdict(returns):
    agreement = sign_test.build_sign_pairs(returns).compute_agreement()
    return sign_test.classify_feedback(agreement) == "positive"


def main(seed):
    print(f"{SERIES_COUNT:,} series of {BAR_COUNT:,} bars per cell; 95% intervals")
    print("| Market | Wrong verdict | Plain sign test | Monitor | Stress test | Finds 0.1 |")
    print("|---|---|---|---|---|---|")
    markets = {"GARCH, Gaussian news, no drift": {"gaussian": True}} | MARKETS
    for index, (name, market) in enumerate(markets.items()):
        null_series = simulate_returns([seed, index], SERIES_COUNT, BAR_COUNT, **market)
        rejections = np.array([run_tests(returns) for returns in null_series])
        feedback_series = simulate_returns([seed, index, 1], SERIES_COUNT, BAR_COUNT, 0.1, **market)
        power = format_rate([has_positive_verdict(returns) for returns in feedback_series])
        other_rates = [f"{rate:.1%}" for rate in rejections.mean(axis=0)[1:]]
        print("|", " | ".join([name, format_rate(rejections[:, 0]), *other_rates, power]), "|")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2027)
