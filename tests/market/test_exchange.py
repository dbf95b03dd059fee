from math import inf, nan, sqrt

import pytest
from helpers.exchange import ExchangeHarness, make_market
from pytest import approx

from herdlab.market.orders import Terms
from herdlab.storage.codes import BUY, NO_ID, RATE, SELL, UNIT

market = make_market(0)
PRICE_LIMIT = "nothing left within the price limit"


def test_taker_is_routed_to_the_better_of_pool_and_book():
    harness = ExchangeHarness(pool_fee=0)
    harness.execute_step((0, market.sell(10, limit=101)), (1, market.sell(10, limit=102)))
    harness.execute_step((2, market.buy(150)))
    to_101, to_102 = (10_000 * (1 - sqrt(100 / price)) for price in (101, 102))
    assert [fill[0] for fill in harness.fills] == ["pool", "book", "pool", "book", "pool"]
    sizes = [to_101, 10, to_102 - to_101, 10, 130 - to_102]
    assert [fill[1] for fill in harness.fills] == approx(sizes, abs=1e-5)
    # A swap's mean price is the geometric mean of the prices at its ends.
    assert [fill[2] for fill in harness.fills[:4]] == approx(
        [sqrt(100 * 101), 101, sqrt(101 * 102), 102]
    )


def test_quotes_inside_the_pool_fee_trade_first_by_price_then_time():
    harness = ExchangeHarness()
    harness.execute_step(
        (0, market.buy(1, limit=99.8)),
        (1, market.buy(1, limit=99.9)),
        (2, market.buy(1, limit=99.8)),
    )
    harness.execute_step((3, market.sell(4)))
    assert [fill[4] for fill in harness.fills] == [1, 0, 2, NO_ID]


def test_limit_order_fills_partially_and_the_remainder_stays_open():
    harness = ExchangeHarness(pool_fee=0)
    harness.execute_step((0, market.buy(100, limit=101)))
    assert harness.results == [("open", "", approx(49.628, abs=1e-3))]
    assert harness.price == approx(101)
    assert harness.exchange.engines[0].book[BUY].depth / UNIT == approx(100 - 49.628, abs=1e-3)


@pytest.mark.parametrize("options", [{"limit": 101, "immediate": True}, {"slippage": 0.01}])
def test_immediate_order_cancels_the_unfilled_quantity(options):
    harness = ExchangeHarness(pool_fee=0)
    harness.execute_step((0, market.buy(100, **options)))
    assert harness.results == [("cut short", PRICE_LIMIT, approx(49.628, abs=1e-3))]
    assert not harness.accounts[0].open_orders


def test_order_expires_after_its_lifetime_and_its_owner_is_notified():
    harness = ExchangeHarness()
    harness.execute_step((0, market.buy(1, limit=90, lifetime=2)))
    assert harness.accounts[0].reserved_cash == 90 * UNIT
    harness.execute_step()
    assert harness.events == ["order closed"]
    assert harness.accounts[0].reserved_cash == 0
    assert [rejection.order for rejection in harness.exchange.rejections[0]] == [0]


def test_only_the_owner_cancels():
    harness = ExchangeHarness()
    harness.execute_step((0, market.buy(1, limit=90), market.sell(1, limit=110)))
    harness.execute_step((1, market.cancel(0)), (0, market.cancel(0)))
    assert harness.results == [("rejected", "no such open order", 0), ("done", "", 0)]
    assert list(harness.accounts[0].open_orders) == [1]


def test_self_trade_is_prevented():
    harness = ExchangeHarness()
    harness.execute_step((0, market.sell(1, limit=100.1), market.buy(1)))
    assert [fill[0] for fill in harness.fills] == ["pool"]
    assert harness.events == ["order closed"]


@pytest.mark.parametrize(
    ("order", "reason"),
    [
        (market.buy(0), "the quantity is not a positive number"),
        (market.buy(-1), "the quantity is not a positive number"),
        (market.sell(nan), "the quantity is not a positive number"),
        (market.buy(inf), "the quantity or price is too large"),
        (market.buy(1, limit=0), "the price is not a positive number"),
        (market.buy(1, limit=nan), "the price is not a positive number"),
        (market.sell(1, stop=-5), "the price is not a positive number"),
        (market.withdraw_liquidity(), "no pool shares to withdraw"),
        (market.absorb(1, 2.0), "the share or spread is not between 0 and 1"),
    ],
)
def test_invalid_order_is_rejected_with_its_reason(order, reason):
    harness = ExchangeHarness()
    harness.execute_step((0, order))
    assert harness.results == [("rejected", reason, 0)]


def test_orders_are_limited_by_account_balances():
    harness = ExchangeHarness(cash=1_000, units=3, taker_fee=0.01, trade_cost=2)
    harness.execute_step((0, market.buy(50)), (1, market.sell(50)), (1, market.sell(0)))
    assert [result[:2] for result in harness.results] == [
        ("cut short", "not enough cash"),
        ("cut short", "not enough of the asset"),
        ("rejected", "not enough of the asset"),
    ]
    assert 0 <= harness.accounts[0].cash < 1_000
    assert harness.accounts[1].units == [0]


def test_cash_reserved_by_a_bid_cannot_be_spent():
    harness = ExchangeHarness(cash=1_000)
    harness.execute_step((0, market.buy(20, limit=50), market.buy(1)))
    assert harness.results[1] == ("rejected", "not enough cash", 0)


def test_the_pool_is_never_emptied():
    harness = ExchangeHarness(cash=10**9, pool=10)
    harness.execute_step((0, market.buy(11)))
    assert harness.results[0][:2] == ("cut short", "not enough cash")
    assert harness.pool.units > 0


def test_fees_rebates_and_costs():
    harness = ExchangeHarness(taker_fee=0.002, maker_rebate=0.001, trade_cost=3, holding_cost=0.01)
    harness.execute_step((0, market.sell(10, limit=100)), (1, market.buy(10)))
    assert harness.accounts[0].cash / UNIT == approx(100_000 + 1_000 + 1 - 9.9, abs=1e-6)
    assert harness.accounts[1].cash / UNIT == approx(100_000 - 1_000 - 2 - 3 - 10.1, abs=1e-6)
    assert harness.ledger.treasury / UNIT == approx(2 - 1 + 3 + 40, abs=1e-6)


def test_stops_cascade_within_a_step():
    harness = ExchangeHarness(pool_fee=0)
    harness.execute_step(
        (0, market.sell(100, stop=99)),
        (1, market.sell(100, stop=97.5)),
        (2, market.sell(100, stop=90)),
    )
    harness.execute_step((3, market.sell(60)))
    assert [fill[3] for fill in harness.fills] == [3, 0, 1]
    assert harness.price == approx(100 / 1.026**2)
    assert harness.accounts[2].open_orders


def test_the_circuit_breaker_caps_the_move_then_halts_then_reopens():
    harness = ExchangeHarness(circuit_breaker=0.05, halt_steps=1, pool_fee=0)
    harness.execute_step((0, market.sell(1_000)), (1, market.buy(1)))
    assert harness.price == approx(95)
    assert [result[1] for result in harness.results] == ["trading is halted"] * 2
    harness.execute_step((1, market.buy(1)))
    assert harness.results == [("rejected", "trading is halted", 0)]
    harness.execute_step((1, market.buy(1)))
    assert harness.results == [("done", "", 1)]


def test_priority_depends_on_the_fee_actually_paid():
    harness = ExchangeHarness(ordering="priority", cash=10)
    harness.accounts[3].cash = 0
    bids = [(0, 1), (3, 10**6), (1, 5), (2, 1)]
    harness.execute_step(*[(trader, market.sell(1, priority_fee=fee)) for trader, fee in bids])
    assert [fill[3] for fill in harness.fills] == [1, 0, 2, 3]
    assert harness.ledger.treasury == 7 * UNIT


def test_leverage_limits_a_position_on_both_sides():
    harness = ExchangeHarness(cash=1_000, units=0, pool=10**8, pool_fee=0)
    harness.exchange.set_terms(harness.accounts[0], Terms(leverage=3 * RATE))
    harness.exchange.set_terms(harness.accounts[1], Terms(leverage=2 * RATE, short=True))
    harness.execute_step((0, market.buy(100)), (1, market.sell(100)), (2, market.sell(1)))
    assert harness.results == [
        ("cut short", "over the leverage limit", approx(30, rel=1e-5)),
        ("cut short", "over the leverage limit", 20),
        ("rejected", "not enough of the asset", 0),
    ]


@pytest.mark.parametrize(("sell_size", "bad_debt"), [(800, False), (2_000, True)])
def test_margin_call_liquidates_and_the_treasury_absorbs_bad_debt(sell_size, bad_debt):
    harness = ExchangeHarness(cash=1_000, units=0, pool_fee=0)
    borrower = harness.accounts[0]
    harness.accounts[1].units[0] = sell_size * UNIT
    harness.exchange.set_terms(borrower, Terms(leverage=5 * RATE))
    harness.execute_step((0, market.buy(45)))
    harness.execute_step((1, market.sell(sell_size)))
    loan = -borrower.cash
    harness.execute_step((0, market.buy(1)))
    assert harness.results[0][:2] == ("rejected", "the account is being liquidated")
    assert borrower.units == [0]
    assert harness.events == ["margin call"] + ["bad debt"] * bad_debt
    shortfall = loan - harness.journal.fills[0][5]
    assert harness.ledger.bad_debt == -harness.ledger.treasury == max(0, shortfall)
    assert borrower.cash == max(0, -shortfall)


def test_margin_call_closes_a_short_position():
    harness = ExchangeHarness(cash=1_000, units=0)
    harness.accounts[1].cash = 10**6 * UNIT
    harness.exchange.set_terms(harness.accounts[0], Terms(leverage=4 * RATE, short=True))
    harness.execute_step((0, market.sell(40)), (1, market.buy(700)))
    harness.execute_step()
    assert harness.events == ["margin call"]
    assert harness.accounts[0].units == [0]


def test_a_provider_earns_its_share_of_the_fees():
    harness = ExchangeHarness(pool=1_000)
    harness.execute_step((0, market.add_liquidity(1_000)))
    assert harness.price == 100
    harness.execute_step((1, market.buy(10), market.sell(10)))
    harness.execute_step((0, market.withdraw_liquidity()))
    fees = 100_000 * UNIT - harness.accounts[1].cash
    assert harness.accounts[0].cash - 100_000 * UNIT == approx(fees / 2, abs=2)


@pytest.mark.parametrize("side", [BUY, SELL])
def test_absorbed_flow_trades_at_the_midpoint_of_the_batch(side):
    harness = ExchangeHarness(pool_fee=0)
    harness.execute_step(
        (0, market.trade(side * 100)),
        (2, market.absorb(0, 0.6, spread=0.01)),
        (3, market.trade(side * 7)),
    )
    close = 100 / (1 - side * 47 / 10_000) ** 2
    assert harness.price == approx(close)
    assert harness.fills[-1] == (
        "midpoint",
        60,
        approx((100 + close) / 2 * (1 + side * 0.01)),
        0,
        2,
    )


def test_cancelled_orders_do_not_accumulate_in_the_heap():
    harness = ExchangeHarness()
    harness.execute_step((1, market.buy(1, limit=99)))
    for _ in range(1_000):
        harness.execute_step((0, market.cancel(), market.buy(1, limit=50)))
    assert len(harness.exchange.engines[0].book[BUY].heap) < 100
