"""Closed forms for the feedback studies, in units of the standard deviation of the news.

A return is `feedback * sign(previous return) + news`, with standard normal news. A step is
stressed if its return is below `-threshold`, and an episode is a run of stressed steps. `herd` is
the herd's flow. `net_capital` is the riders' capital minus the herd flow that makers absorb.
"""

from math import ceil, log
from statistics import NormalDist

from scipy.optimize import brentq
from scipy.stats import binom

phi = NormalDist().cdf


def compute_mean_episode(feedback: float, threshold: float) -> float:
    """Return the mean length of an episode, which is geometrically distributed."""
    return 1 / phi(threshold - feedback)


def compute_stress_frequency(feedback: float, threshold: float) -> float:
    return (phi(feedback - threshold) + phi(-feedback - threshold)) / 2


def compute_value_at_risk(feedback: float, tail_probability: float) -> float:
    return float(brentq(lambda x: compute_stress_frequency(feedback, x) - tail_probability, 0, 10))


def compute_follower_episode(feedback: float, threshold: float) -> float:
    """Return the half-step follower's mean episode length, from the Markov chain of its exposure.

    An episode has a second step only if it starts at full exposure, and never has a third.
    """
    p_full = phi(-threshold - feedback)
    p_half_after_fall = phi(feedback - 2 * threshold)
    p_half = phi(-feedback) * (p_half_after_fall + phi(-feedback - 2 * threshold))
    return (p_full + p_half) / (p_full + p_half - p_full * p_half_after_fall)


def compute_sign_test_error(feedback: float, period_count: int) -> float:
    """Return the probability that at most half of the signs repeat in a herding market."""
    return float(binom.cdf(period_count // 2, period_count, phi(feedback)))


def compute_sufficient_periods(feedback: float, error_rate: float) -> int:
    """Return a sample size with which the sign test's error is at most `error_rate`."""
    return ceil(9 * log(1 / error_rate) / feedback**2)


def compute_necessary_periods(feedback: float, error_rate: float) -> int:
    """Return a lower bound on the sample size with which any test reaches `error_rate`."""
    return ceil(log(1 / (4 * error_rate)) / (2 * feedback**2))


def compute_repeat_rate(herd: float, net_capital: float) -> float:
    """Return the stationary probability that a return has the sign of the previous one."""
    p_repeat_after_reversal = phi(herd + 2 * net_capital)
    return p_repeat_after_reversal / (phi(-herd) + p_repeat_after_reversal)


def compute_down_run(herd: float, net_capital: float) -> float:
    """Return the mean length of a run of negative returns."""
    return 1 + phi(herd + 2 * net_capital) / phi(-herd)


def compute_rider_earnings(herd: float, net_capital: float) -> float:
    """Return earnings per step on a unit position, before fees. Leaners and makers lose as much."""
    return herd * compute_repeat_rate(herd, net_capital)


def solve_break_even(herd: float, income: float) -> float:
    """Return the `net_capital` at which a rider's earnings equal `income`."""
    return float(brentq(lambda capital: compute_rider_earnings(herd, capital) - income, -5, 5))
