"""Payments between the treasury and the accounts: interest, dividends and redemption.

A stake in a pool earns on its share of both reserves. The payment goes to the owner's account, so
it never moves the price. Amounts are rounded down, which favours the treasury.
"""

from collections.abc import Sequence

from herdlab.market.journal import Journal
from herdlab.market.ledger import Account, Ledger
from herdlab.market.liquidity import withdraw_liquidity
from herdlab.market.matching import MatchingEngine
from herdlab.market.orders import Order
from herdlab.storage import codes
from herdlab.storage.codes import NO_ID, RATE, UNIT


def pay_cash_flow(
    ledger: Ledger, journal: Journal, account: Account, asset: int, kind: int, amount: int
) -> None:
    """Move `amount` from the treasury to `account`, or back if it is negative, and log it."""
    if amount:
        account.cash += amount
        ledger.treasury -= amount
        journal.cash_flows.append((journal.step, account.trader, asset, kind, amount))


def pay_interest(
    ledger: Ledger, journal: Journal, engines: Sequence[MatchingEngine], rate: int
) -> None:
    for account in ledger.accounts:
        cash = account.cash
        if any(account.shares):
            cash += sum(e.pool.get_share_value(account.shares[e.asset])[0] for e in engines)
        pay_cash_flow(ledger, journal, account, NO_ID, codes.INTEREST, cash * rate // RATE)


def pay_dividend(ledger: Ledger, journal: Journal, engine: MatchingEngine, dividend: int) -> None:
    asset = engine.asset
    for account in ledger.accounts:
        units = account.units[asset] + engine.pool.get_share_value(account.shares[asset])[1]
        pay_cash_flow(ledger, journal, account, asset, codes.DIVIDEND, units * dividend // UNIT)


def redeem_asset(ledger: Ledger, journal: Journal, engine: MatchingEngine, value: int) -> None:
    """Close every order, pool stake and position in the asset, at `value` per unit."""
    asset = engine.asset
    withdrawal = Order(codes.WITHDRAW, asset, 0, UNIT, 0, 0, 0, 0)
    for account in ledger.accounts:
        for order in list(account.open_orders.values()):
            if order.asset == asset:
                engine.close_order(order, codes.EXPIRED)
        if account.shares[asset]:
            withdraw_liquidity(journal, engine.pool, account, withdrawal)
        units, account.units[asset] = account.units[asset], 0
        ledger.redeemed_units[asset] += units
        pay_cash_flow(ledger, journal, account, asset, codes.REDEMPTION, units * value // UNIT)
