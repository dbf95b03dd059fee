"""The state of the market in a run: the treasury, price gaps, and steps with no trade."""

from typing import TypedDict

from herdlab.storage.codes import TRANSFER, UNIT
from herdlab.storage.reader import RunReader
from herdlab.storage.run_queries import read_event_details


class PriceGap(TypedDict):
    """The step and asset at which the price was furthest from its reference, in log terms."""

    step: int
    asset: str
    ratio: float
    """The price divided by the reference."""
    final_ratio: float


class MarketSummary(TypedDict):
    mechanism: str
    treasury: float
    """The final balance. It starts at 0."""
    treasury_loss: float
    """Rebates, bad debt and transfers in excess of fees, or 0. Payouts do not count."""
    treasury_loss_mostly: str | None
    """`rebates`, `bad debt` or `transfers`, whichever is largest, if there is a loss."""
    no_trade_step_count: int
    """Steps in which no asset traded."""
    largest_price_gap: PriceGap


def read_market_summary(reader: RunReader, step_count: int) -> MarketSummary | None:
    """Summarize the first `step_count` steps. None if there are none."""
    if not step_count:
        return None
    treasury = _compute_treasury(reader, step_count)
    loss = max(0, -treasury - _sum_cash_flows(reader, f"kind != {TRANSFER}", step_count))
    query = "SELECT count(DISTINCT step) FROM price_rows WHERE step < ? AND volume > 0"
    return {
        "mechanism": reader.assets[0].mechanism,
        "treasury": treasury / UNIT,
        "treasury_loss": loss / UNIT,
        "treasury_loss_mostly": _find_largest_expense(reader, step_count) if loss else None,
        "no_trade_step_count": step_count - next(reader.query_rows(query, [step_count]))[0],
        "largest_price_gap": _find_largest_price_gap(reader, step_count),
    }


def _compute_treasury(reader: RunReader, step_count: int) -> int:
    """Cash is conserved, so the treasury has what the accounts and pools no longer have."""
    query = (
        "SELECT cash FROM action_rows WHERE step = ?1 AND asset = 0 "
        "UNION ALL SELECT pool_cash FROM price_rows WHERE step = ?1"
    )
    closing: list[int] = reader.query_integers(query, [step_count - 1])[:, 0].tolist()
    opening = [row.cash for row in reader.traders] + [row.pool_cash for row in reader.assets]
    if len(closing) != len(opening):
        raise reader.build_damage_error(f"step {step_count - 1} is incomplete")
    return sum(opening) - sum(closing)


def _sum_cash_flows(reader: RunReader, condition: str, step_count: int) -> int:
    # In two parts, since the exact sum may exceed 64 bits.
    ((high, low),) = reader.query_integers(
        "SELECT coalesce(sum(amount >> 32), 0), coalesce(sum(amount & 0xFFFFFFFF), 0) "
        f"FROM cash_flow_rows WHERE step < ? AND {condition}",
        [step_count],
    ).tolist()
    return int((high << 32) + low)


def _find_largest_expense(reader: RunReader, step_count: int) -> str:
    ((rebates,),) = reader.query_rows("SELECT total(rebate) FROM fill_rows")
    debts = [detail.get("cash") for detail in read_event_details(reader, "bad debt")]
    expenses = {
        "rebates": rebates / UNIT,
        "bad debt": sum(debt for debt in debts if isinstance(debt, float)),
        "transfers": _sum_cash_flows(reader, f"kind = {TRANSFER}", step_count) / UNIT,
    }
    return max(expenses, key=expenses.__getitem__)


def _find_largest_price_gap(reader: RunReader, step_count: int) -> PriceGap:
    # With max(), SQLite takes the other columns from the row that has the maximum.
    ((step, asset, ratio, _),) = reader.query_rows(
        "SELECT step, asset, 1.0 * price / reference, "
        "max(max(1.0 * price / reference, 1.0 * reference / price)) FROM price_rows WHERE step < ?",
        [step_count],
        (int, int, float, float),
    )
    query = "SELECT 1.0 * price / reference FROM price_rows WHERE step = ? AND asset = ?"
    final = list(reader.query_rows(query, [step_count - 1, asset], (float,)))
    if not final or asset not in range(len(reader.assets)):
        raise reader.build_damage_error(f"a price of step {step} has an unknown asset")
    name = reader.assets[asset].name
    return {"step": step, "asset": name, "ratio": ratio, "final_ratio": final[0][0]}
