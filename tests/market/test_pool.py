import csv
from fractions import Fraction
from random import Random

import pytest
from helpers.external_data import get_shared_file
from hypothesis import given, settings
from hypothesis import strategies as st

from herdlab.market.pool import Pool, get_amount_in, get_amount_out
from herdlab.storage.codes import BUY, RATE, SELL, UNIT

reserves = st.integers(10**3, 10**30)
fees = st.sampled_from([0, 500_000, 3_000_000, 100_000_000])
property_settings = settings(max_examples=200, derandomize=True, deadline=None)


@pytest.mark.parametrize("name", ["uniswap_v2_test_vectors.csv", "mainnet_swaps.csv"])
def test_quotes_equal_uniswap_exactly(name):
    with get_shared_file(f"amm/{name}").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) >= 12
    for row in rows:
        pool = int(row["reserve_in"]), int(row["reserve_out"])
        if row.get("given") == "amount_out":
            assert get_amount_in(int(row["amount_out"]), *pool) == int(row["amount_in"])
        else:
            assert get_amount_out(int(row["amount_in"]), *pool) == int(row["amount_out"])


@property_settings
@given(st.integers(1, 10**30), reserves, reserves, fees)
def test_amount_out_is_the_maximum_that_preserves_the_invariant(
    amount_in, reserve_in, reserve_out, fee
):
    quote = get_amount_out(amount_in, reserve_in, reserve_out, fee)
    after_fee = reserve_in + amount_in * Fraction(RATE - fee, RATE)
    assert after_fee * (reserve_out - quote) >= reserve_in * reserve_out
    assert after_fee * (reserve_out - quote - 1) < reserve_in * reserve_out


@property_settings
@given(st.integers(1, 999), reserves, reserves, fees)
def test_amount_in_buys_at_least_the_requested_output(thousandths, reserve_in, reserve_out, fee):
    requested = reserve_out * thousandths // 1000
    assert (
        get_amount_out(
            get_amount_in(requested, reserve_in, reserve_out, fee), reserve_in, reserve_out, fee
        )
        >= requested
    )


@pytest.mark.parametrize("fee", [0, 3_000_000])
def test_marginal_price_reaches_the_limit_price(fee):
    pool = Pool(100_000 * UNIT, 1_000 * UNIT)
    increment = 1_000
    size = pool.compute_units_to_price(BUY, 110 * UNIT, fee, 10**18)
    costs = [get_amount_in(q, pool.cash, pool.units, fee) for q in (size - increment, size)]
    assert (costs[1] - costs[0]) / increment == pytest.approx(110, abs=2e-3)
    size = pool.compute_units_to_price(SELL, 90 * UNIT, fee, 10**18)
    gains = [get_amount_out(q, pool.units, pool.cash, fee) for q in (size - increment, size)]
    assert (gains[1] - gains[0]) / increment == pytest.approx(90, abs=2e-3)


@property_settings
@given(reserves, reserves, st.integers(1, 10**20))
def test_redemption_never_exceeds_the_deposit(cash, units, added):
    pool = Pool(cash, units)
    paid, shares = pool.deposit_units(added)
    redeemed_cash, redeemed_units = pool.redeem_shares(shares)
    assert redeemed_cash <= paid
    assert redeemed_units <= added


def test_swap_that_lowers_the_invariant_raises():
    with pytest.raises(ArithmeticError):
        Pool(100, 100).apply_swap(10, -10)


def test_float_fast_path_equals_integer_arithmetic():
    random = Random(1)
    for _ in range(20_000):
        units = int(10 ** random.uniform(1, 17))
        pool = Pool(int(units * 10 ** random.uniform(-1, 2)), units)
        side, fee = random.choice([BUY, SELL]), random.choice([0, 3_000_000, RATE // 2])
        marginal_price = pool.price * (1 - fee / RATE) ** -side
        price = (
            int(marginal_price * 2 ** (random.choice([-1, 1]) * 10 ** random.uniform(-10, 1))) + 1
        )
        exact = pool._compute_exact_units_to_price(side, price, fee)
        max_units = max(
            1, int(exact * random.choice([0.3, 0.999, 1.001, 3])) + random.randint(-2, 2)
        )
        assert pool.compute_units_to_price(side, price, fee, max_units) == min(max_units, exact)
