"""Draws each step's dividends, declares redemptions, and values the payouts that remain."""

from collections.abc import Mapping, Sequence
from math import log, log1p
from typing import NamedTuple

from herdlab.core.errors import SettingError
from herdlab.core.rng import create_rng
from herdlab.market.exchange import Exchange
from herdlab.market.orders import to_millionths
from herdlab.simulation.distributions import compute_mean, draw_sample
from herdlab.simulation.scenario import MAX_PAYOUT, AssetSettings, Scenario
from herdlab.storage.codes import RATE, UNIT


class PayoutTerms(NamedTuple):
    """The last fields of `Market`, which documents them."""

    dividend: float = 0.0
    dividend_distribution: Mapping[str, Sequence[float]] | None = None
    last_dividend: float | None = None
    redemption_value: float | None = None
    fundamental_value: float | None = None


_NO_PAYOUTS = PayoutTerms()


class PayoutSchedule:
    """The dividends and redemptions of a scenario's assets.

    Attributes:
        terms: For each asset, what traders know at the start of the current step.
        redeemable_values: The fundamental value of each asset that has a redemption value.
    """

    def __init__(self, scenario: Scenario, exchange: Exchange) -> None:
        self._exchange, self._step_count = exchange, scenario.steps
        self._rngs = [create_rng(scenario.seed, "dividend", a.name) for a in scenario.assets]
        self._last_dividends: dict[int, float] = {}
        self.terms = [_NO_PAYOUTS] * len(scenario.assets)
        self.redeemable_values: dict[int, float] = {}
        _check_compound_interest(scenario, exchange)

    def advance(self, step: int, assets: Sequence[AssetSettings]) -> None:
        """Declare the payouts of `step`, given the current settings of the assets."""
        for index, asset in enumerate(assets):
            has_payouts = asset.dividend or asset.redemption_value is not None
            if has_payouts or self.terms[index] is not _NO_PAYOUTS:
                self._advance_asset(step, index, asset)

    def _advance_asset(self, step: int, index: int, asset: AssetSettings) -> None:
        exchange, redemption_value = self._exchange, asset.redemption_value
        if isinstance(asset.dividend, Mapping):
            distribution, mean = dict(asset.dividend), round(compute_mean(asset.dividend), 9)
            draw = draw_sample("dividend", distribution, self._rngs[index])
        else:
            distribution, mean, draw = None, asset.dividend, asset.dividend
        remaining_steps, rate = self._step_count - step, exchange.rules.interest_rate / RATE
        value = compute_fundamental_value(mean, redemption_value, rate, remaining_steps)
        last_dividend = self._last_dividends.pop(index, None)
        self.terms[index] = PayoutTerms(mean, distribution, last_dividend, redemption_value, value)
        if asset.dividend:
            amount = to_millionths(min(draw, MAX_PAYOUT))
            exchange.declare_dividend(index, amount)
            self._last_dividends[index] = amount / UNIT
        self.redeemable_values.pop(index, None)
        if redemption_value is not None and value is not None:
            self.redeemable_values[index] = value
            if remaining_steps == 1:
                exchange.declare_redemption(index, to_millionths(redemption_value))


def compute_fundamental_value(
    dividend: float, redemption_value: float | None, rate: float, step_count: int
) -> float | None:
    """Discount the mean `dividend` of `step_count` steps, and the redemption, at `rate`.

    Without a redemption the asset is a perpetuity, which has a value only if `rate` is positive.
    """
    if redemption_value is None:
        return round(dividend / rate, 6) if dividend and rate else None
    discount = (1 + rate) ** -step_count
    annuity = (1 - discount) / rate if rate else step_count
    return round(dividend * annuity + redemption_value * discount, 6)


def _check_compound_interest(scenario: Scenario, exchange: Exchange) -> None:
    """Refuse a constant rate at which an opening balance would overflow the ledger."""
    key, rate = "market.interest_rate", scenario.market.interest_rate
    cash = max(account.cash for account in exchange.ledger.accounts)
    if rate and cash and not any(key in event.set for event in scenario.events):
        max_step_count = log(2**63 / cash) / log1p(rate)
        if scenario.steps > max_step_count:
            message = (
                f"overflows a balance of {cash / UNIT:,.0f} after {int(max_step_count):,} steps"
            )
            hint = "it is per step; decrease it or `steps`"
            raise SettingError(message, parameter=key, value=rate, hint=hint)
