"""Cash, units and pool shares are conserved under random orders and rules."""

from collections import Counter

import pytest
from helpers.exchange import ExchangeHarness, make_market
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from herdlab.market.ledger import compute_cost
from herdlab.market.orders import Terms
from herdlab.simulation.scenario import MarketSettings
from herdlab.storage import codes
from herdlab.storage.codes import BUY, RATE, SELL, STOP, UNIT

TRADERS, ASSETS = 6, 2

rules = st.fixed_dictionaries(
    {
        "pool_fee": st.sampled_from([0, 0.003, 0.05]),
        "taker_fee": st.sampled_from([0, 0.0017]),
        "maker_rebate": st.sampled_from([0, 0.0031]),
        "trade_cost": st.sampled_from([0, 7.3]),
        "holding_cost": st.sampled_from([0, 0.37]),
        "circuit_breaker": st.sampled_from([0, 0, 0.15]),
        "halt_steps": st.sampled_from([0, 1]),
        "ordering": st.sampled_from(["lot", "priority"]),
        "interest_rate": st.sampled_from([0, 0, 0.013]),
        "credit_limit": st.sampled_from(["unlimited", 10, 0.05]),
    }
)


def make_random_order(random, harness):
    asset = random.randrange(ASSETS)
    market = make_market(asset, harness.ledger.mark_prices[asset] / UNIT)
    create_order = random.choice([market.buy, market.sell])
    size = random.choice([1e-6, 1, 30, 300, 3_000]) * random.uniform(0.5, 1.5)
    price = market.price * random.choice([1, random.uniform(0.99, 1.01), random.uniform(0.8, 1.2)])
    if not harness.pool.units and random.random() < 0.3:
        # Without a pool, other orders need a resting counterparty.
        return market.buy(size, limit=market.price * random.uniform(0.7, 1))
    return random.choice(
        [
            create_order(size),
            create_order(size, priority_fee=random.uniform(0, 50)),
            create_order(size, limit=price),
            create_order(size, limit=price, lifetime=random.randint(1, 3)),
            create_order(size, limit=price, immediate=True),
            create_order(size, stop=price, lifetime=3),
            market.cancel(random.choice([None, random.randrange(100)])),
            market.absorb(random.randrange(2), random.uniform(0.1, 1), random.uniform(0, 0.02)),
            market.add_liquidity(size),
            market.withdraw_liquidity(random.choice([1, random.random()])),
        ]
    )


class MarketStateMachine(RuleBasedStateMachine):
    def __init__(self, mechanism, coverage):
        super().__init__()
        self.mechanism, self.coverage = mechanism, coverage

    def complete_rules(self, overrides):
        rebate = 0 if self.mechanism == "call" else overrides["maker_rebate"]
        return overrides | {"mechanism": self.mechanism, "maker_rebate": rebate}

    @initialize(overrides=rules)
    def create_exchange(self, overrides):
        self.harness = ExchangeHarness(
            TRADERS,
            cash=10_000,
            units=100,
            pool=2_000,
            assets=ASSETS,
            **self.complete_rules(overrides),
        )
        for trader, short in ((1, False), (4, True), (5, True)):
            self.harness.exchange.set_terms(self.harness.accounts[trader], Terms(8 * RATE, short))
        self.engines = self.harness.exchange.engines
        self.initial_totals = self.compute_totals()

    def compute_totals(self):
        accounts = self.harness.accounts
        cash = sum(a.cash for a in accounts) + sum(v.pool.cash for v in self.engines)
        units = [v.pool.units + sum(a.units[v.asset] for a in accounts) for v in self.engines]
        units = [*map(sum, zip(units, self.harness.ledger.redeemed_units, strict=True))]
        unowned = [v.pool.shares - sum(a.shares[v.asset] for a in accounts) for v in self.engines]
        return cash + self.harness.ledger.treasury, units, unowned

    @rule(overrides=rules)
    def change_rules(self, overrides):
        overrides["pool_fee"] = self.harness.exchange.rules.pool_fee / RATE
        self.harness.exchange.set_rules(
            MarketSettings(**self.complete_rules(overrides)).build_rules()
        )

    @rule(random=st.randoms(use_true_random=True), steps=st.integers(1, 5))
    def execute_random_steps(self, random, steps):
        for _ in range(steps):
            before = [(v.pool.cash * v.pool.units, v.pool.shares) for v in self.engines]
            self.declare_random_cash_flows(random)
            self.harness.execute_step(
                *[
                    (
                        trader,
                        *[
                            make_random_order(random, self.harness)
                            for _ in range(random.randint(1, 3))
                        ],
                    )
                    for trader in random.sample(range(TRADERS), random.randint(1, TRADERS))
                ]
            )
            for (product, shares), engine in zip(before, self.engines, strict=True):
                pool = engine.pool
                assert pool.cash * pool.units * shares**2 >= product * pool.shares**2
            self.check_fills()
            self.coverage.update(
                codes.CASH_FLOW_KINDS[f[3]] for f in self.harness.journal.cash_flows
            )
            self.coverage.update(self.harness.events + [fill[0] for fill in self.harness.fills])
            self.coverage.update(
                codes.KINDS[order[6]] for order in self.harness.journal.orders if order[3]
            )

    def declare_random_cash_flows(self, random):
        exchange, asset = self.harness.exchange, random.randrange(ASSETS)
        if random.random() < 0.3:
            exchange.declare_dividend(asset, random.randrange(3 * UNIT))
        if random.random() < 0.01:
            exchange.declare_redemption(asset, random.randrange(200 * UNIT))
        if random.random() < 0.2:
            amount = random.randrange(-3_000 * UNIT, 3_000 * UNIT)
            exchange.transfer_cash(random.choice(self.harness.accounts), amount)

    def check_fills(self):
        journal = self.harness.journal
        filled_by_order = Counter()
        limits = {order[0]: order[10] for order in journal.orders}
        for _, _, venue, side, size, cash, taker, order, maker, maker_order, *_ in journal.fills:
            assert size > 0 and cash >= 0 and taker != maker
            filled_by_order[order] += size
            if venue == codes.CALL:
                filled_by_order[maker_order] += size
                assert cash >= size * limits.get(maker_order, 0) // UNIT
            if limits.get(order):
                assert side * (cash - size * limits[order] // UNIT) <= 1
        for order in journal.orders:
            if order[6] not in (codes.ABSORB, codes.ADD, codes.WITHDRAW):
                assert filled_by_order[order[0]] == order[3] <= order[9]

    @invariant()
    def check_conservation(self):
        assert self.compute_totals() == self.initial_totals

    @invariant()
    def check_reservations(self):
        for account in self.harness.accounts:
            resting = [order for order in account.open_orders.values() if order.kind != STOP]
            bids = [order for order in resting if order.side == BUY]
            assert account.reserved_cash == sum(compute_cost(o.remaining, o.price) for o in bids)
            for asset in range(ASSETS):
                for side, reserved in (
                    (BUY, account.open_buy_units),
                    (SELL, account.open_sell_units),
                ):
                    sizes = [o.remaining for o in resting if (o.asset, o.side) == (asset, side)]
                    assert reserved[asset] == sum(sizes)
                assert account.terms.short or account.units[asset] >= account.open_sell_units[asset]
            assert account.on_margin or account.cash >= account.reserved_cash

    @invariant()
    def check_book_is_not_crossed(self):
        step = self.harness.exchange.journal.step
        net_rate = 1 - self.harness.exchange.rules.pool_fee / RATE
        for engine in self.engines:
            bid, ask = engine.book[BUY].best_price, engine.book[SELL].best_price
            # An auction that the circuit breaker cut short leaves orders that could match.
            is_interrupted = self.mechanism == "call" and engine.halted_until >= step - 1
            assert is_interrupted or not (bid and ask and bid >= ask)
            if engine.has_pool:
                # The pool's price moves in steps of a millionth of a unit.
                resolution = 5 / engine.pool.units
                assert bid <= (engine.pool.price / net_rate + 2) * (1 + resolution)
                assert not ask or ask >= (engine.pool.price * net_rate - 2) * (1 - resolution)
            for side, reserved in ((BUY, "open_buy_units"), (SELL, "open_sell_units")):
                total = sum(getattr(a, reserved)[engine.asset] for a in self.harness.accounts)
                assert engine.book[side].depth == total


@pytest.mark.parametrize(
    ("mechanism", "specific_states"),
    [
        ("amm", {"pool", "book", "midpoint", "liquidity", "withdraw liquidity"}),
        ("book", {"book"}),
        ("call", {"call"}),
    ],
)
def test_random_orders_preserve_all_invariants(mechanism, specific_states):
    coverage = Counter()
    run_machine(
        lambda: MarketStateMachine(mechanism, coverage),
        settings=settings(
            max_examples=60,
            stateful_step_count=25,
            deadline=None,
            derandomize=True,
            phases=[Phase.generate],
        ),
    )
    # The invariants are meaningful only if these states were reached.
    required_states = {"margin call", "bad debt", "halt", "order closed", "forced"}
    required_states |= {"triggered stop", *codes.CASH_FLOW_KINDS}
    assert required_states | specific_states <= set(coverage)
