"""Finding two parties on one row: buyer and seller, recipient and sender, maker and taker."""

import re
from itertools import chain, product

from herdlab.core.formatting import to_single_line
from herdlab.tables import names
from herdlab.tables.column_detection import find_candidates, is_equivalent
from herdlab.tables.column_values import contains_identifiers
from herdlab.tables.errors import AmbiguousTableError
from herdlab.tables.read_report import format_list
from herdlab.tables.table import Table

BUYER_SELLER = (("buyer", "seller"), ("buying", "selling"), ("buy", "sell"), ("买方", "卖方"))
RECIPIENT_SENDER = (
    *(("to", "from"), ("recipient", "sender"), ("receiver", "sender")),
    ("destination", "source"),
)
_NOT_A_PARTY = re.compile(
    "order|fee|amount|price|qty|quantity|volume|value|size|token(?!account)|asset|symbol|currency"
    "|side|direction|date|time|country|type|balance|commission|chain|count$|tag|label"
)
_ENCLOSING = re.compile("tx|origin|transaction")
"""`evt_tx_from` and `evt_tx_to` belong to the transaction that contains a transfer."""
_PARTY_NOUN = re.compile("broker|member|account|user|trader|client|firm|participant|address|wallet")


def find_party_pairs(table: Table, stems: tuple[tuple[str, str], ...]) -> list[tuple[str, str]]:
    """Pairs of columns whose names differ only by a pair of `stems`, best first."""
    columns = {names.to_key(column): column for column in table.list_free_columns()}
    ranked = []
    for (key, column), (stem, other_stem) in product(columns.items(), stems):
        affixes = key.replace(stem, "", 1)
        other = columns.get(key.replace(stem, other_stem, 1))
        if stem not in key or not other or _NOT_A_PARTY.search(_PARTY_NOUN.sub("", affixes)):
            continue
        if stem == "buy" and not _PARTY_NOUN.search(affixes):
            continue
        if contains_identifiers(table, column) and contains_identifiers(table, other):
            ranked.append((bool(_ENCLOSING.search(affixes)), len(affixes), affixes, column, other))
    return [(column, other) for *_, column, other in sorted(ranked)]


def assign_parties(table: Table, pairs: list[tuple[str, str]]) -> None:
    buyer, seller = pairs[0]
    is_bare = len(names.split_words(buyer)) == 1
    alternatives = [
        pair
        for pair in pairs[1:]
        if not _ENCLOSING.search(names.to_key(pair[0]))
        and not is_equivalent(table, "trader", buyer, pair[0])
    ]
    if alternatives and not is_bare:
        raise AmbiguousTableError(
            f"{format_list([buyer, *(pair[0] for pair in alternatives)])} could each be the buyer",
            ({"buyer_column": b, "seller_column": s} for b, s in [pairs[0], *alternatives[:2]]),
        )
    table.roles.update(buyer=buyer, seller=seller)


def has_other_trader(table: Table, pairs: list[tuple[str, str]]) -> bool:
    """Whether a column outside `pairs` names the trader, and not just a transaction's sender."""
    keys = names.TRADER[: names.TRADER.index("origin")]
    excluded = list(chain.from_iterable(pairs))
    return bool(
        find_candidates(table, "trader", keys, contains_identifiers, exact=True, excluded=excluded)
    )


def assign_maker_and_taker(table: Table, maker: str, taker: str, sides: list[str]) -> None:
    """The side must say whose it is: sources differ on the meaning of a bare `side`."""
    for trader, counterparty, stem in ((maker, taker, "maker"), (taker, maker, "taker")):
        if own_sides := [column for column in sides if stem in names.to_key(column)]:
            table.roles.update(trader=trader, counterparty=counterparty, action=own_sides[0])
            return
    if not sides:
        raise AmbiguousTableError(
            f"no column says which of {format_list([maker, taker])} buys",
            ({"buyer_column": b, "seller_column": s} for b, s in ((taker, maker), (maker, taker))),
        )
    raise AmbiguousTableError(
        f"{to_single_line(sides[0], 60)} may be the side of the taker or of the maker",
        (
            {"buyer_column": owner, "seller_column": other, "action_column": sides[0]}
            for owner, other in ((taker, maker), (maker, taker))
        ),
    )
