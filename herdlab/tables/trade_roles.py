"""Deciding how a tape encodes its sides, and which column has each role."""

import re
from enum import Enum, auto
from itertools import product

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.tables import actions, names
from herdlab.tables.column_detection import (
    assign_role,
    build_missing_column_error,
    detect_role,
    detect_trader_role,
    find_candidates,
    iter_candidates,
    list_identifier_columns,
)
from herdlab.tables.column_values import (
    contains_action_words,
    contains_actions,
    contains_assets,
    contains_binary_outcomes,
    contains_negative_values,
    contains_numbers,
    contains_position_effects,
    contains_position_sides,
    contains_questions,
    contains_sizes,
    contains_unknown_codes,
    has_repeats,
    is_mostly_filled,
)
from herdlab.tables.errors import MissingColumnError
from herdlab.tables.party_roles import (
    BUYER_SELLER,
    RECIPIENT_SENDER,
    assign_maker_and_taker,
    assign_parties,
    find_party_pairs,
    has_other_trader,
)
from herdlab.tables.read_report import format_list
from herdlab.tables.table import Table
from herdlab.tables.time_roles import require_time_role


class SideEncoding(Enum):
    ACTION = auto()
    """A column of words or codes."""
    SIGNED_SIZE = auto()
    PARTIES = auto()
    """A buyer and a seller; or bets, each of which buys its outcome."""
    TRANSFER = auto()
    """A recipient, who buys, and a sender, who sells."""
    SWAP = auto()
    """A token paid and a token received."""
    POOL = auto()
    """A pool's `amount0` and `amount1`."""


_TOKEN_STEMS = {
    "in": "tokenin fromtoken tokensold selltoken soldtoken inputtoken srctoken assetin fromasset"
    " sellasset swapfrom symbolin",
    "out": "tokenout totoken tokenbought buytoken boughttoken outputtoken dsttoken assetout toasset"
    " buyasset swapto symbolout",
    "0": "token0",
    "1": "token1",
}
_TOKEN_SUFFIXES = ("id", "address", "mintaddress", "mint", "", "symbol")
_AMOUNT_KEYS = {
    "in": "amountin amountsold sellamount soldamount fromamount inputamount",
    "out": "amountout amountbought buyamount boughtamount toamount outputamount",
}
_PRICE_KEYS = names.to_keys(
    "executionprice tradeprice tradepricewghtavgprice fillprice px rate contractrate"
)
_OUTCOME_NAME = re.compile("outcome|option|yes|answer|side|position|contract|token|bet|choice")
_CALLER_KEYS = names.to_keys("taker buyer receipt recipient sender to address")
_QUESTION_KEYS = names.to_keys("conditionid contractid slug title event")


def assign_trade_roles(table: Table) -> SideEncoding:
    require_time_role(table)
    encoding = _assign_sides(table)
    if not {"trader", "buyer", "seller"} & table.roles.keys():
        detect_trader_role(table, names.TRADER)
    if encoding is SideEncoding.POOL and "token 0" not in table.roles:
        # In v4, one contract holds every pool.
        contract_keys = () if table.source_format.required_roles else ("contractaddress", "address")
        detect_role(table, "asset", (*names.ASSET, *contract_keys))
    trader = table.roles.get("trader", "")
    is_on_chain = encoding in (SideEncoding.SWAP, SideEncoding.POOL)
    if is_on_chain and not table.options.trader_column and names.to_key(trader) in _CALLER_KEYS:
        table.report.add_note(
            f"no column names the transaction's signer, and a {trader} may be a router"
        )
    detect_role(table, "status", ("status", "succeeded", "success"), exact=True)
    assign_role(
        table,
        "price",
        find_candidates(table, "price", (*names.CLOSE, *_PRICE_KEYS), exact=True)[:1],
    )
    if encoding is not SideEncoding.SWAP and "token 0" not in table.roles:
        _check_asset_role(table)
    return encoding


def find_action_columns(table: Table) -> list[str]:
    """The best columns that give a side by both name and values."""
    groups = [
        *iter_candidates(table, "action", names.ACTION, contains_actions),
        *iter_candidates(table, "action", names.EVENT, contains_action_words),
    ]
    # `long` and `short` may describe the position, which a sale can close.
    return min(groups, key=lambda group: contains_position_sides(table, group[0]), default=[])


def find_unnamed_action_columns(table: Table) -> list[str]:
    """Columns under any name whose values are words for both buying and selling."""
    return [
        column
        for column in table.list_free_columns()[:100]
        if not names.QUALIFIERS & {*names.split_words(column)}
        and contains_action_words(table, column)
        and {1, -1} <= actions.sample_actions(table, column) <= {1, 0, -1, actions.SKIP}
    ]


def has_two_sided_columns(table: Table) -> bool:
    """Whether the table has a pair of parties, of tokens or of pool amounts."""
    return bool(
        find_party_pairs(table, (*BUYER_SELLER, *RECIPIENT_SENDER, ("maker", "taker")))
        or _find_token_columns(table, "in")
        or names.match_columns(table.columns, ("amount0", "amount0in", "amountin"))
    )


def find_size_columns(table: Table) -> list[str]:
    """Whole names rank first, then names such as `order_qty`, then `Quantity Traded`."""
    leading = [
        column
        for column in table.list_free_columns()
        if {*names.split_words(column)[:-1]} & {"quantity", "qty", "size", "shares", "amount"}
        and re.search("trade|trd|fill|exec|token|coin|base|usd", names.split_words(column)[-1])
        and contains_sizes(table, column)
    ]
    return (
        find_candidates(table, "size", names.SIZE, contains_sizes, exact=True)
        or find_candidates(table, "size", names.SIZE[:3], contains_sizes)
        or leading
        or find_candidates(table, "size", (*names.SIZE, "range"), contains_sizes)
    )


def _assign_sides(table: Table) -> SideEncoding:
    options = table.options
    if options.buyer_column or options.seller_column:
        for role in ("buyer", "seller", "action"):
            if column := table.get_stated_column(role):
                table.roles[role] = column
        return _assign_order_roles(table, SideEncoding.PARTIES)

    action_columns = find_action_columns(table)
    is_side_stated = options.action_column or options.size_column
    if options.token_in_column or options.token_out_column or not is_side_stated:
        has_side = action_columns and names.to_key(action_columns[0]) in names.ACTION
        if _assign_swap_roles(table, has_side=bool(has_side)):
            return SideEncoding.SWAP
        if not has_side and _assign_pool_roles(table):
            return SideEncoding.POOL

    if not options.trader_column:
        pairs = find_party_pairs(table, BUYER_SELLER)
        if pairs and not (action_columns and has_other_trader(table, pairs)):
            assign_parties(table, pairs)
            return _assign_order_roles(table, SideEncoding.PARTIES)
        pairs = find_party_pairs(table, (("maker", "taker"),))
        if pairs and not has_other_trader(table, pairs):
            assign_maker_and_taker(
                table, *pairs[0], action_columns or find_unnamed_action_columns(table)
            )
            return _assign_order_roles(table, SideEncoding.ACTION)

    unknown_columns = find_candidates(table, "action", names.ACTION, contains_unknown_codes)
    if options.map:
        unknown_columns = unknown_columns or find_candidates(table, "action", names.EVENT)
    if assign_role(table, "action", action_columns or (unknown_columns if options.map else [])):
        return _assign_order_roles(table, SideEncoding.ACTION)

    size_columns = find_size_columns(table)
    is_signed = detect_role(table, "size sold") or any(
        contains_negative_values(table, column) for column in size_columns
    )
    pairs = [] if options.trader_column else find_party_pairs(table, RECIPIENT_SENDER)
    if pairs and not is_signed and not has_other_trader(table, pairs):
        assign_parties(table, pairs)
        return _assign_order_roles(table, SideEncoding.TRANSFER)
    if is_signed and not unknown_columns:
        assign_role(table, "size", size_columns)
        return _assign_order_roles(table, SideEncoding.SIGNED_SIZE)
    if assign_role(table, "action", find_unnamed_action_columns(table) or unknown_columns):
        return _assign_order_roles(table, SideEncoding.ACTION)
    if find_candidates(table, "outcome", ["outcome"], contains_binary_outcomes):
        table.report.warnings.append("no column gives a side, so each row buys its outcome")
        return _assign_order_roles(table, SideEncoding.PARTIES)
    raise _build_missing_side_error(table, size_columns)


def _assign_order_roles(table: Table, encoding: SideEncoding) -> SideEncoding:
    """Assign the roles of a row that trades one asset."""
    if "size" not in table.roles and not assign_role(table, "size", find_size_columns(table)):
        table.report.add_note(
            Message("no column gives a size, so each row counts once; see ", Option("size_column"))
        )
    detect_role(table, "size out")
    if encoding is SideEncoding.SIGNED_SIZE:
        detect_role(table, "event", (*names.EVENT, "action"), exact=True)
    if (action := table.roles.get("action")) and contains_position_sides(table, action):
        columns = [
            c for c in table.list_free_columns()[:100] if contains_position_effects(table, c)
        ]
        if not assign_role(table, "position effect", columns[:1]):
            table.report.add_note("no column says which fills close a position, so long is a buy")
    if encoding is SideEncoding.TRANSFER:
        # Anyone can issue a token with another token's symbol.
        keys = ("tokenaddress", "contractaddress", "mint")
        if detect_role(table, "asset", keys, is_mostly_filled, exact=True):
            assign_role(table, "asset name", find_candidates(table, "asset name", ["symbol"])[:1])
    if "asset" not in table.roles and not detect_role(table, "asset", names.ASSET, contains_assets):
        columns = table.list_free_columns()[:100]
        assign_role(table, "asset", [c for c in columns if contains_questions(table, c)])
    _assign_outcome_roles(table)
    return encoding


def _assign_outcome_roles(table: Table) -> None:
    """In a prediction market, one column has the question and another the traded outcome."""
    has_probabilities = any(
        table.compute_match_share(column, r"0?[.,]\d+|[01]") > 0.95
        for column in names.match_columns(table.columns, ("price", "probbefore"), exact=True)
    )
    is_prediction_market = (
        "asset" in table.roles and contains_questions(table, table.roles["asset"])
    ) or (
        has_probabilities
        and names.match_columns(table.columns, ("conditionid", "marketid", "probbefore"))
    )
    columns = [
        column
        for column in table.list_free_columns()[:100]
        if not re.search("final|win|resol|result", column.lower())
        and contains_binary_outcomes(table, column)
    ]
    named = [column for column in columns if _OUTCOME_NAME.search(names.to_key(column))]
    candidates = names.match_columns(columns, ["outcome"]) or named
    if not candidates:
        # Elsewhere, an `outcome` may say that a trade was a win or a loss.
        keys = ("outcome", "answer", "option") if has_probabilities or is_prediction_market else ()
        candidates = find_candidates(table, "outcome", (*keys, "outcomeindex"), exact=True)
    if assign_role(table, "outcome", candidates or (columns if is_prediction_market else [])):
        detect_role(table, "answer")
        if "asset" not in table.roles:
            detect_role(table, "asset", _QUESTION_KEYS)
    elif is_prediction_market:
        table.report.add_note("no column names an outcome, so each asset is taken to have one")


def _check_asset_role(table: Table) -> None:
    if "asset" in table.roles:
        return
    candidates = [
        column
        for column in list_identifier_columns(table)
        if has_repeats(table, column)
        and not contains_numbers(table, column)
        and not names.match_columns([column], (*names.TRADER, *names.EVENT))
        and not {"to", "hash", "method"} & {*names.split_words(column)}
    ]
    if table.options.asset or "asset" in table.source_format.required_roles:
        raise build_missing_column_error(table, "asset", candidates)
    text = "no column names the asset, so all rows are one asset"
    if not candidates:
        table.report.add_note(text)
        return
    column = to_single_line(candidates[0], 60)
    table.report.warnings.append(
        Message(f"{text}; if {column} does, pass ", Option("asset_column", candidates[0]))
    )


def _find_token_columns(table: Table, direction: str) -> list[str]:
    stems = _TOKEN_STEMS[direction].split()
    keys = [stem + suffix for suffix, stem in product(_TOKEN_SUFFIXES, stems)]
    return find_candidates(table, f"token {direction}", keys)


def _assign_token_roles(table: Table, direction: str) -> None:
    """Assign the column that identifies a token, and the symbol, which need not be unique."""
    assign_role(table, f"token {direction}", _find_token_columns(table, direction))
    keys = [f"{stem}symbol" for stem in _TOKEN_STEMS[direction].split()]
    detect_role(table, f"token {direction} name", (*keys, f"symbol{direction}"))


def _assign_swap_roles(table: Table, *, has_side: bool) -> bool:
    paid, received = _find_token_columns(table, "in"), _find_token_columns(table, "out")
    is_stated = table.options.token_in_column or table.options.token_out_column
    if is_stated and not (paid and received):
        role = "token out" if paid else "token in"
        raise build_missing_column_error(table, role, list_identifier_columns(table))
    if not (paid and received):
        return False
    if has_side and not is_stated:
        tokens = {*table.sample_values(paid[0]), *table.sample_values(received[0])}
        if len(tokens) <= 2 or find_candidates(table, "asset", names.ASSET, exact=True):
            return False  # The side refers to a known asset.
    for direction in ("in", "out"):
        _assign_token_roles(table, direction)
        stems = _TOKEN_STEMS[direction].split()
        keys = (*_AMOUNT_KEYS[direction].split(), *(f"{stem}amount" for stem in stems))
        detect_role(table, f"amount {direction}", keys)
    if not {"amount in", "amount out"} <= table.roles.keys():
        table.roles.pop("amount in", None)
        table.roles.pop("amount out", None)
        table.report.add_note("no two columns give the amounts, so each swap counts once")
    detect_role(table, "event", (*names.EVENT, "action"), exact=True)
    if "pool" in table.source_format.roles and not detect_role(table, "pool"):
        table.report.warnings.append("no column names the pool, so all rows are of one pool")
    if not table.options.trader_column:
        detect_role(table, "counterparty")
    return True


def _assign_pool_roles(table: Table) -> bool:
    """Uniswap v3 and v4 sign two amounts; v2 has each amount in and out."""
    keys = {digit: (f"amount{digit}", f"amount{digit}in") for digit in "01"}
    if not all(find_candidates(table, f"amount {digit}", keys[digit]) for digit in "01"):
        return False
    has_tokens = all(_find_token_columns(table, digit) for digit in "01")
    for digit in "01":
        amount = detect_role(table, f"amount {digit}", keys[digit]) or ""
        has_output = detect_role(table, f"amount {digit} out", [f"amount{digit}out"])
        if names.to_key(amount).endswith("in") and not has_output:
            raise InputError(
                f"has {to_single_line(amount, 60)} but no amount{digit}Out", hint="export both"
            )
        if has_tokens and not table.options.asset_column:
            _assign_token_roles(table, digit)
    detect_role(table, "event", (*names.EVENT, "action"), exact=True)
    return True


def _build_missing_side_error(table: Table, size_columns: list[str]) -> MissingColumnError:
    message = f"nothing among {format_list(table.columns)} tells buying from selling"
    if size_columns:
        message += f" ({to_single_line(size_columns[0], 60)} is never negative)"
    identifiers = [c for c in list_identifier_columns(table) if c not in size_columns]
    choices: list[dict[str, str]] = [
        {"action_column": column}
        for column in table.list_free_columns()[:100]
        if 1 < len(set(table.sample_values(column))) <= 4
        and not names.match_columns([column], (*names.TRADER, *names.ASSET, *names.SIZE))
        and not contains_numbers(table, column)
    ][:2]
    choices += [
        {"buyer_column": first, "seller_column": second}
        for first, second in product(identifiers[:6], repeat=2)
        if first != second and {*table.sample_values(first)} & {*table.sample_values(second)}
    ][:2]
    choices += [
        {"size_column": column}
        for column in table.list_free_columns()[:100]
        if contains_numbers(table, column) and table.compute_match_share(column, "-.*") > 0
    ][:2]
    if all(names.match_columns(table.columns, keys) for keys in (names.ASSET, names.HOLDER)):
        choices.append({"kind": "holdings"})
    return MissingColumnError(message, "action", choices)
