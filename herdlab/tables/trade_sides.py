"""Reading what each row of a tape bought and sold, once its columns have roles."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from herdlab.core.array_types import BoolArray, FloatArray, Int8Array
from herdlab.core.formatting import to_single_line
from herdlab.tables import actions, names
from herdlab.tables.column_values import contains_ranges
from herdlab.tables.errors import AmbiguousTableError
from herdlab.tables.labels import Labels, to_text
from herdlab.tables.numbers import parse_range_midpoints
from herdlab.tables.read_report import DropReason, format_list
from herdlab.tables.row_filters import check_requested_assets, read_assets
from herdlab.tables.table import Table
from herdlab.tables.times import Times
from herdlab.tables.trade_roles import SideEncoding

_SWAP_EVENT = re.compile("swap|^trade|^tokenexchange")
_MIN_PRICE_MOVE_COUNT = 20


@dataclass(frozen=True)
class Legs:
    """What the first party of each row did. Arrays have shape (leg_count, row_count).

    An order has one leg and a swap has two. A counterparty does the opposite in each leg.

    Attributes:
        side: 1 buy, -1 sell, 0 hold or no trade.
        mask: The legs whose asset was requested.
        price: Shape (row_count,); None if the rows imply no price.
    """

    asset: Labels
    side: Int8Array
    size: FloatArray | None
    mask: BoolArray
    price: FloatArray | None = None


def read_legs(table: Table, encoding: SideEncoding, times: Times) -> Legs:
    if encoding is SideEncoding.SWAP:
        return _read_swaps(table)
    if encoding is SideEncoding.POOL:
        return _read_pool_swaps(table, times)
    return _read_orders(table, encoding)


def _read_orders(table: Table, encoding: SideEncoding) -> Legs:
    roles, row_count = table.roles, len(table.row_mask)
    if "event" in roles:  # Beside a signed size, a deposit would pass for a buy.
        events = table.encode_labels(roles["event"])
        codes = actions.look_up_actions(table, events.names)
        _drop_events(
            table,
            events,
            [n for n, c in zip(events.names, codes, strict=True) if c == actions.SKIP],
        )
    assets = _read_tokens(table, ["asset"])[0] if "asset name" in roles else read_assets(table)

    side, size = np.ones(row_count, np.int8), None
    if "action" in roles:
        side, size = _read_actions(table, roles["action"])
    if "seller" in roles and "buyer" not in roles:
        side = -side
    if "position effect" in roles:
        side *= _read_position_effects(table, roles["position effect"])
    if column := roles.get("size"):
        size = _read_sizes(table, column)
        if "size out" in roles:
            size += table.parse_numbers(roles["size out"])
        if "size sold" in roles:
            size = np.nan_to_num(size) - np.nan_to_num(table.parse_numbers(roles["size sold"]))
        table.drop_unreadable_rows(column, np.isnan(size) & (side != 0), "size")
        if encoding is SideEncoding.SIGNED_SIZE:
            is_pool_amount = bool(names.match_columns([column], ("amount0", "amount1")))
            side = _compute_signs(-size if is_pool_amount else size)
            sign = "negative" if is_pool_amount else "positive"
            amount = " minus ".join(roles[role] for role in ("size", "size sold") if role in roles)
            table.report.add_note(f"a {sign} {to_single_line(amount, 80)} is a buy")
        size = np.where(side == 0, 0.0, np.abs(size))
    if encoding is SideEncoding.TRANSFER:
        table.report.add_note("each transfer is a buy by its recipient and a sale by its sender")

    price = _read_stated_prices(table)
    if "answer" in roles:
        assets = assets.append_qualifier(table.encode_labels(roles["answer"]))
    if "outcome" in roles:
        assets, is_inverted = _apply_outcomes(table, assets, table.encode_labels(roles["outcome"]))
        side = np.where(is_inverted, -side, side)
        if price is not None and is_inverted.any():
            payout = 1 if np.nanmax(price, initial=0) <= 1 else 100  # Some markets quote cents.
            price = np.where(is_inverted, payout - price, price)
    return _build_single_leg(assets, side, size, price)


def _build_single_leg(
    assets: Labels, side: Int8Array, size: FloatArray | None, price: FloatArray | None
) -> Legs:
    asset = Labels(assets.codes.reshape(1, -1), assets.names)
    sizes = None if size is None else size[None]
    return Legs(asset, side[None], sizes, np.ones((1, len(side)), bool), price)


def _read_stated_prices(table: Table) -> FloatArray | None:
    column = table.roles.get("price")
    return table.parse_numbers(column, strict=bool(table.options.price_column)) if column else None


def _read_sizes(table: Table, column: str) -> FloatArray:
    if not contains_ranges(table, column):
        return table.parse_numbers(column)
    table.report.add_note(f"{to_single_line(column, 60)} holds ranges, so a size is the midpoint")
    sizes = parse_range_midpoints(to_text(table.get_cells(column)))
    table.check_readable(column, np.isnan(sizes), "numbers")
    return sizes


def _read_actions(table: Table, column: str) -> tuple[Int8Array, FloatArray | None]:
    """The sides, and the sizes if the column holds signed amounts."""
    words, name = table.encode_labels(column), to_single_line(column, 60)
    table.drop_rows(words.codes < 0, DropReason.MISSING_VALUE, "no action")
    codes = dict(zip(words.names, actions.look_up_actions(table, words.names), strict=True))
    present = sorted(words.list_names(table.row_mask))
    if unknown := [word for word in present if codes[word] is None]:
        signed = table.parse_numbers(column, strict=False)
        used = signed[table.row_mask]
        if table.options.map or np.isnan(used).any() or not (used < 0).any():
            stated = [f"{code}={action}" for code, action in table.options.map.items()]
            example = actions.suggest_mapping(unknown[:12], {codes[word] for word in present})
            raise AmbiguousTableError(
                f"column {name}: cannot tell whether {format_list(unknown, 8)} means buy, sell, "
                "hold or skip, so correct this example if it is wrong",
                [{"map": ",".join([*stated, *example])}],
            )
        if np.isin(used, (-1, 0, 1)).all():
            return _compute_signs(signed), None
        table.report.add_note(f"a positive {name} is a buy")
        return _compute_signs(signed), np.abs(signed)
    is_mapped = table.options.map or table.source_format.actions
    if present == ["0", "1"] and not is_mapped and names.to_key(column) != "action":
        raise AmbiguousTableError(
            f"column {name} has only 0 and 1, and 0 may be a sale, a hold or a buy",
            [{"map": "1=buy,0=sell"}, {"map": "1=buy,0=hold"}, {"map": "0=buy,1=sell"}],
        )
    _drop_events(table, words, [word for word, code in codes.items() if code == actions.SKIP])
    sides = [code if code in (1, -1) else 0 for code in codes.values()]
    return np.array([*sides, 0], np.int8)[words.codes], None


def _read_position_effects(table: Table, column: str) -> Int8Array:
    effects = table.encode_labels(column)
    opening, closing = (
        [name for name in effects.names if re.fullmatch(pattern, name, re.IGNORECASE)]
        for pattern in (actions.OPENING_PATTERN, actions.CLOSING_PATTERN)
    )
    _drop_events(table, effects, sorted({*effects.names} - {*opening, *closing}))
    table.drop_rows(effects.codes < 0, DropReason.MISSING_VALUE, "no action")
    table.report.add_note("to close a long position is to sell, and to close a short one to buy")
    return np.where(effects.is_in(closing), -1, 1).astype(np.int8)


def _apply_outcomes(table: Table, assets: Labels, outcomes: Labels) -> tuple[Labels, BoolArray]:
    """The assets, and the rows that trade the negative outcome of a binary market."""
    rows = pd.DataFrame({"asset": assets.codes, "outcome": outcomes.codes})[table.row_mask]
    if "asset" in table.roles and not rows.drop_duplicates()["asset"].duplicated().any():
        table.report.add_note("each asset has one outcome, so sides are taken as they are")
        return assets, np.zeros(len(assets.codes), bool)
    is_inverted = outcomes.is_in(actions.NEGATIVE_OUTCOMES)
    is_binary = is_inverted | outcomes.is_in(actions.POSITIVE_OUTCOMES)
    if is_inverted.any():
        name = outcomes.list_names(is_inverted)[0]
        table.report.add_note(f"a buy of {name} is a sale of the opposite outcome, and the reverse")
    if (~is_binary & table.row_mask).any():
        table.report.add_note("each named outcome is an asset")
    named = Labels(np.where(is_binary, -1, outcomes.codes), outcomes.names)
    return assets.append_qualifier(named), is_inverted


def _drop_events(table: Table, events: Labels, dropped: list[str], kind: str = "trade") -> None:
    description = f"not a {kind} ({format_list(sorted(dropped), 5)})"
    table.drop_rows(events.is_in(dropped), DropReason.NOT_A_TRADE, description)


def _drop_other_events(table: Table) -> None:
    """If the event column marks some rows as swaps, drop the others."""
    if "event" in table.roles:
        events = table.encode_labels(table.roles["event"])
        others = [name for name in events.names if not _SWAP_EVENT.search(names.to_key(name))]
        if len(others) < len(events.names):
            _drop_events(table, events, others, "swap")


def _read_tokens(table: Table, roles: list[str]) -> tuple[Labels, BoolArray]:
    """The token of each leg, named by its symbol, and which legs are of a requested asset."""
    requested = table.options.asset
    tokens = table.encode_labels(*(table.roles[role] for role in roles))
    if "pool" in table.roles:
        tokens = tokens.append_qualifier(table.encode_labels(table.roles["pool"]))
    mask, known_names = tokens.is_in(requested), tokens.names
    if all(f"{role} name" in table.roles for role in roles):
        symbols = table.encode_labels(*(table.roles[f"{role} name"] for role in roles))
        symbol_codes = np.full(len(tokens.names) + 1, -1)
        np.maximum.at(symbol_codes, tokens.codes, symbols.codes)
        token_counts = Counter(symbol_codes[:-1].tolist())
        display_names = [
            name if code < 0 else symbols.names[code] + f" {name}" * (token_counts[code] > 1)
            for name, code in zip(tokens.names, symbol_codes.tolist(), strict=False)
        ]
        mask |= symbols.is_in(requested)
        known_names, tokens = [*symbols.names, *known_names], Labels(tokens.codes, display_names)
    if requested:
        check_requested_assets(table, known_names)
        is_other = ~np.atleast_2d(mask).any(axis=0)
        table.drop_rows(is_other, DropReason.FILTER, f"not {format_list(requested)}")
    else:
        mask = ~tokens.is_in(filter(None, [table.source_format.cash_token]))
    is_missing = np.atleast_2d(tokens.codes < 0).any(axis=0)
    table.drop_rows(is_missing, DropReason.MISSING_VALUE, "no token")
    return tokens, mask


def _read_swaps(table: Table) -> Legs:
    _drop_other_events(table)
    tokens, mask = _read_tokens(table, ["token in", "token out"])
    sizes = None
    if "amount in" in table.roles:
        sizes = np.abs([_read_amounts(table, role) for role in ("amount in", "amount out")])
    table.report.add_note("each swap is a sale of the token in and a buy of the token out")
    side = np.repeat(np.array([[-1], [1]], np.int8), len(table.row_mask), axis=1)
    return Legs(tokens, side, sizes, mask, _read_stated_prices(table))


def _read_amounts(table: Table, role: str) -> FloatArray:
    amounts = table.parse_numbers(table.roles[role])
    table.drop_unreadable_rows(table.roles[role], np.isnan(amounts), "amount")
    return amounts


def _read_pool_swaps(table: Table, times: Times) -> Legs:
    _drop_other_events(table)
    has_tokens = "token 0" in table.roles
    assets, mask = _read_tokens(table, ["token 0", "token 1"]) if has_tokens else (None, None)
    pools = read_assets(table, default_name="token0") if assets is None else assets
    bought = -np.array([_read_amounts(table, f"amount {digit}") for digit in "01"])
    if "amount 0 out" in table.roles:
        bought += [_read_amounts(table, f"amount {digit} out") for digit in "01"]
    elif _is_trader_signed(table, times, pools, -bought[0]):
        table.report.add_note("amounts are signed from the trader's side: positive is received")
        bought = -bought
    side = _compute_signs(bought)
    description = "not a swap (both amounts have one sign)"
    table.drop_rows(side[0] == side[1], DropReason.NOT_A_TRADE, description)
    side = np.sign(side - side[::-1])  # An amount may have been rounded to zero.
    sizes, price = np.abs(bought), _read_stated_prices(table)
    if mask is not None:
        table.report.add_note("each swap sells the token that the pool gains and buys the other")
        return Legs(pools, side, sizes, mask, price)
    table.report.add_note("a buy takes token 0 out of the pool, and a sale puts it in")
    with np.errstate(all="ignore"):
        price = sizes[1] / sizes[0] if price is None else price
    return _build_single_leg(pools, side[0], sizes[0], price)


def _is_trader_signed(table: Table, times: Times, pools: Labels, amount0: FloatArray) -> bool:
    """Whether a positive `amount0` leaves the pool.

    The pool's price decides where it can, since it rises exactly when token 0 leaves.
    """
    if columns := names.match_columns(table.list_free_columns(), ["sqrtpricex96"]):
        swaps = pd.DataFrame(
            {
                "pool": np.atleast_2d(pools.codes).T @ [len(pools.names), 1][-pools.codes.ndim :],
                "time": times.values,
                "price": table.parse_numbers(columns[0], strict=False),
                "amount": amount0,
            }
        )[table.row_mask][:100_000]
        # The order of swaps within one block is unknown.
        swaps = swaps.sort_values(["pool", "time"])
        swaps["price"] = swaps["price"].mask(swaps.duplicated(["pool", "time"], keep=False))
        agreement = np.sign(swaps.groupby("pool")["price"].diff()) * np.sign(swaps["amount"])
        moves = agreement[agreement.abs() == 1]
        if len(moves) >= _MIN_PRICE_MOVE_COUNT and abs(moves.mean()) > 0.8:
            return bool(moves.mean() > 0)
    return table.source_format.is_trader_signed


def _compute_signs(values: FloatArray) -> Int8Array:
    return (values > 0).astype(np.int8) - (values < 0)
