"""Pool deposits and withdrawals. Each returns the units transferred and a reason code."""

from herdlab.market.journal import Journal
from herdlab.market.ledger import Account, Ledger
from herdlab.market.orders import Order
from herdlab.market.pool import Pool
from herdlab.storage import codes
from herdlab.storage.codes import UNIT


def add_liquidity(
    ledger: Ledger, journal: Journal, pool: Pool, account: Account, order: Order
) -> tuple[int, int]:
    asset = order.asset
    if account.on_margin:
        return 0, codes.MARGIN_PROVIDER
    if order.quantity <= 0:
        return 0, codes.INVALID_QUANTITY
    units, reason = min(
        (order.quantity, codes.NO_REASON),
        (ledger.compute_max_sell(account, asset), codes.INSUFFICIENT_UNITS),
        (
            ledger.compute_buying_power(account, asset) * pool.units // pool.cash,
            codes.INSUFFICIENT_CASH,
        ),
    )
    if units * pool.shares < pool.units:
        return 0, reason or codes.TOO_SMALL
    cash, shares = pool.deposit_units(units)
    _transfer_to_pool(journal, account, asset, cash, units, shares)
    return units, reason


def withdraw_liquidity(
    journal: Journal, pool: Pool, account: Account, order: Order
) -> tuple[int, int]:
    if not 0 < order.quantity <= UNIT:
        return 0, codes.INVALID_SHARE
    shares = account.shares[order.asset] * order.quantity // UNIT
    if not shares:
        return 0, codes.NO_SHARES
    cash, units = pool.redeem_shares(shares)
    _transfer_to_pool(journal, account, order.asset, -cash, -units, -shares)
    return units, codes.NO_REASON


def _transfer_to_pool(
    journal: Journal, account: Account, asset: int, cash: int, units: int, shares: int
) -> None:
    account.cash -= cash
    account.units[asset] -= units
    account.shares[asset] += shares
    amounts = {"cash": cash / UNIT, "units": units / UNIT, "shares": shares / UNIT}
    journal.record_event("liquidity", account.trader, asset, **amounts)
