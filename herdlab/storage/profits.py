"""Each trader's profit in a run."""

import json

import numpy as np
from pydantic import BaseModel

from herdlab.core.array_types import BoolArray, FloatArray
from herdlab.storage.codes import RATE, UNIT
from herdlab.storage.reader import RunReader


class _EventDetail(BaseModel):
    interest_rate: int = 0
    amount: float = 0.0


def compute_trader_profits(reader: RunReader, step_count: int) -> FloatArray:
    """Profit relative to keeping the initial holdings, at the prices after `step_count` steps.

    Keeping them would earn interest, dividends and redemption too.
    Pool shares count at twice their part of the pool's cash. The shape is (trader_count,).
    """
    traders, last_step = reader.traders, [step_count - 1]
    shape = len(traders), len(reader.assets)
    query = "SELECT {} FROM {} WHERE step = ?".format
    closes, pool_cash = reader.query_integers(query("price, pool_cash", "price_rows"), last_step).T
    positions, cash = reader.query_integers(query("position, cash", "action_rows"), last_step).T
    if (len(closes), len(cash)) != (shape[1], shape[0] * shape[1]):
        raise reader.build_damage_error(f"step {step_count - 1} is incomplete")
    holdings = np.array([json.loads(trader.holdings) for trader in traders])
    opening_cash = np.array([trader.cash for trader in traders])
    interest, payouts, is_redeemed = _compute_passive_income(reader, step_count)
    cash_change = cash[:: shape[1]] - opening_cash - interest * opening_cash - holdings @ payouts
    bought = positions.reshape(shape) - holdings
    profits = (cash_change + bought @ np.where(is_redeemed, 0, closes / UNIT)) / UNIT
    if not pool_cash.any():
        return np.asarray(profits, np.float64)
    shares = np.zeros(shape)
    for trader, asset, detail in reader.query_rows(
        "SELECT trader, asset, detail FROM event_rows WHERE kind = 'liquidity' AND step <= ?",
        last_step,
    ):
        change = reader.decode_json(detail, dict[str, float]).get("shares")
        if change is None or trader not in range(shape[0]) or asset not in range(shape[1]):
            raise reader.build_damage_error("a liquidity event is invalid")
        shares[trader, asset] += change
    total_shares = [asset.pool_units / UNIT for asset in reader.assets] + shares.sum(axis=0)
    return np.asarray(profits + shares / total_shares @ (2.0 * pool_cash / UNIT), np.float64)


def _compute_passive_income(
    reader: RunReader, step_count: int
) -> tuple[float, FloatArray, BoolArray]:
    """Return the interest on one unit of cash and, per asset, the payouts and if it was redeemed.

    The payouts are per unit, with the interest that they earn until `step_count`.
    """
    payouts, is_redeemed = np.zeros(len(reader.assets)), np.zeros(len(reader.assets), bool)
    if not any(reader.query_rows("SELECT 1 FROM cash_flow_rows LIMIT 1")):
        return 0.0, payouts, is_redeemed
    rate_changes, payments = {}, []
    for step, kind, asset, text in reader.query_rows(
        "SELECT step, kind, asset, detail FROM event_rows "
        "WHERE kind IN ('rules', 'dividend', 'redemption') AND step >= 0 AND step < ?",
        [step_count],
        (int, str, int, str),
    ):
        detail = reader.decode_json(text, _EventDetail)
        if kind == "rules":
            rate_changes[step] = max(detail.interest_rate, 0) / RATE
        elif asset in range(len(payouts)):
            payments.append((step, asset, detail.amount))
            is_redeemed[asset] |= kind == "redemption"
    rates = np.zeros(step_count)
    for (start, rate), stop in zip(rate_changes.items(), [*rate_changes, None][1:], strict=False):
        rates[start:stop] = rate
    log_growth = np.cumsum(np.log1p(rates))
    for step, asset, amount in payments:
        payouts[asset] += amount * np.exp(log_growth[-1] - log_growth[step])
    return float(np.expm1(log_growth[-1])), payouts, is_redeemed
