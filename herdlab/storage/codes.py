"""The units and integer codes of a run file. Both are part of its format.

Names are append-only, and a new one needs a new format whose views decode it.
The codes are plain integers because enum access costs more than matching an order.
"""

UNIT = 1_000_000
"""Cash, quantities and prices are integer millionths."""

RATE = 1_000_000_000
"""Fees and other ratios are integer billionths."""

NO_ID = -1
"""An absent trader, asset or order. As the maker of a fill, it denotes the pool."""

SELL, HOLD, BUY = -1, 0, 1

INTERRUPTED = "Interrupted"
"""The `stop_reason` of a run that a signal stopped."""

MECHANISMS = ("amm", "book", "call")

STATUSES = ("decided", "not asked", "failed", "passive")
DECIDED, NOT_ASKED, FAILED, PASSIVE = range(4)

KINDS = (
    "market",
    "limit",
    "stop",
    "cancel",
    "absorb",
    "add liquidity",
    "withdraw liquidity",
    "triggered stop",
    "forced",
)
MARKET, LIMIT, STOP, CANCEL, ABSORB, ADD, WITHDRAW, TRIGGERED, FORCED = range(9)

OUTCOMES = ("done", "open", "cut short", "rejected")
DONE, OPEN, PARTIAL, REJECTED = range(4)

REASONS = (
    "",
    "the quantity is not a positive number",
    "the price is not a positive number",
    "the quantity or price is too large",
    "not enough cash",
    "not enough of the asset",
    "over the leverage limit",
    "nothing left within the price limit",
    "trading is halted",
    "no such open order",
    "too many open orders",
    "the account is being liquidated",
    "a margin account cannot provide liquidity",
    "no pool shares to withdraw",
    "no flow to absorb",
    "too small to trade",
    "expired",
    "would trade with its own order",
    "the share or spread is not between 0 and 1",
    "no order on the other side",
    "the market has no pool",
    "over the credit limit",
)
(
    NO_REASON,
    INVALID_QUANTITY,
    INVALID_PRICE,
    TOO_LARGE,
    INSUFFICIENT_CASH,
    INSUFFICIENT_UNITS,
    INSUFFICIENT_MARGIN,
    PRICE_LIMIT,
    HALTED,
    UNKNOWN_ORDER,
    TOO_MANY_ORDERS,
    LIQUIDATING,
    MARGIN_PROVIDER,
    NO_SHARES,
    NO_FLOW,
    TOO_SMALL,
    EXPIRED,
    SELF_TRADE,
    INVALID_SHARE,
    NO_COUNTERPARTY,
    NO_POOL,
    CREDIT_LIMIT,
) = range(22)

VENUES = ("pool", "book", "midpoint", "call")
POOL, BOOK, MIDPOINT, CALL = range(4)

CASH_FLOW_KINDS = ("interest", "dividend", "redemption", "transfer")
INTEREST, DIVIDEND, REDEMPTION, TRANSFER = range(4)
