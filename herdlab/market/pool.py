"""A constant-product pool. All arithmetic is in integers, and rounding favours the pool."""

from math import isqrt

from herdlab.storage.codes import BUY, RATE, UNIT

UNISWAP_FEE = 3_000_000


def get_amount_out(
    amount_in: int, reserve_in: int, reserve_out: int, fee: int = UNISWAP_FEE
) -> int:
    """Return the maximum output for an input, as Uniswap v2's `getAmountOut` does.

    It is floor(x * reserve_out / (reserve_in + x)), where x is `amount_in` net of `fee`, which is
    in billionths of the input.
    """
    net_input = amount_in * (RATE - fee)
    return net_input * reserve_out // (reserve_in * RATE + net_input)


def get_amount_in(
    amount_out: int, reserve_in: int, reserve_out: int, fee: int = UNISWAP_FEE
) -> int:
    """Return the input for `amount_out` < `reserve_out`, as Uniswap v2's `getAmountIn` does."""
    return reserve_in * amount_out * RATE // ((reserve_out - amount_out) * (RATE - fee)) + 1


class Pool:
    """Reserves of cash and of one asset. The initial shares have no owner and are locked.

    Under a mechanism without a pool both reserves are 0, and there is no price.
    """

    __slots__ = ("cash", "shares", "units")

    def __init__(self, cash: int, units: int) -> None:
        self.cash = cash
        self.units = units
        self.shares = units

    @property
    def price(self) -> int:
        return self.cash * UNIT // self.units or 1

    def compute_units_to_price(self, side: int, price: int, fee: int, max_units: int) -> int:
        """Return the units, up to `max_units`, that take the marginal price with fee to `price`."""
        # Floats decide the cases far from the boundary, much faster than big integers.
        units, net_rate = float(self.units), 1.0 - fee * 1e-9
        ratio = self.cash * 1e6 / (units * price)
        slack = 1.0 - (ratio / net_rate if side == BUY else 1.0 / (ratio * net_rate))
        if slack < -1e-9:
            return 0
        # Trading a fraction x of the units reduces `slack` by less than 2x.
        if slack > 1e-9 + 2.0 * (max_units + 3) / units:
            return max_units
        return min(max_units, self._compute_exact_units_to_price(side, price, fee))

    def _compute_exact_units_to_price(self, side: int, price: int, fee: int) -> int:
        cash, units, net_rate = self.cash * UNIT, self.units, RATE - fee
        if side == BUY:
            if cash * RATE >= price * net_rate * units:
                return 0
            return units - isqrt(cash * units * RATE // (net_rate * price)) - 1
        if cash * net_rate <= price * RATE * units:
            return 0
        return (isqrt(cash * units * net_rate // (RATE * price)) - units) * RATE // net_rate

    def apply_swap(self, cash_in: int, units_in: int) -> None:
        cash, units = self.cash + cash_in, self.units + units_in
        if cash * units < self.cash * self.units:
            raise ArithmeticError("a swap would lower the pool's invariant")
        self.cash, self.units = cash, units

    def deposit_units(self, units: int) -> tuple[int, int]:
        """Add `units` and proportional cash. Return that cash and the shares issued."""
        cash = -(-units * self.cash // self.units)
        shares = units * self.shares // self.units
        self.cash += cash
        self.units += units
        self.shares += shares
        return cash, shares

    def get_share_value(self, shares: int) -> tuple[int, int]:
        """Return the cash and units for which `shares` can be redeemed."""
        if not shares:
            return 0, 0
        return shares * self.cash // self.shares, shares * self.units // self.shares

    def redeem_shares(self, shares: int) -> tuple[int, int]:
        cash, units = self.get_share_value(shares)
        self.cash -= cash
        self.units -= units
        self.shares -= shares
        return cash, units
