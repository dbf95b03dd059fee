"""Finds the first row in which a replayed step differs from the stored step."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from math import isclose

from herdlab.core.errors import HerdlabError
from herdlab.core.formatting import to_single_line
from herdlab.storage.codes import CASH_FLOW_KINDS, KINDS, OUTCOMES, STATUSES, UNIT, VENUES
from herdlab.storage.reader import RunReader
from herdlab.storage.rows import (
    ActionRow,
    CashFlowRow,
    EventRow,
    FillRow,
    OrderRow,
    PostReadRow,
    PriceRow,
    RecordRow,
    StepRows,
)

_SIDES = ("sell", "hold", "buy")
# The values to compare, the id of the trader if there is one, and a description.
_Entry = tuple[tuple[object, ...], int | None, str]


class DivergenceError(HerdlabError):
    """A replay differs from its run file."""


def check_step(stored: StepRows, replayed: StepRows, reader: RunReader) -> None:
    if stored == replayed:
        return
    # The remaining differences in records and post reads are not divergences.
    replayed = replace(replayed, records=_match_close_records(stored.records, replayed.records))
    if stored.step < reader.format_1_step_count:
        replayed = replace(replayed, records=stored.records, post_reads=stored.post_reads)
    if stored != replayed:
        difference = _describe_difference(stored, replayed, [t.name for t in reader.traders])
        message = f"the replay diverged at step {stored.step}: {difference}"
        raise DivergenceError(message, context=reader.path)


def _match_close_records(
    stored: Sequence[RecordRow], replayed: Sequence[RecordRow]
) -> list[RecordRow]:
    """Return `replayed`, with each float that is close to the stored one replaced by it.

    The last bits of `exp` and `log` differ between platforms. Orders are rounded; records are not.
    """
    rows = list(replayed)
    for index, (old, new) in enumerate(zip(stored, replayed, strict=False)):
        old_value, new_value = old[3], new[3]
        are_floats = isinstance(old_value, float) and isinstance(new_value, float)
        if are_floats and isclose(old_value, new_value, abs_tol=1e-12):  # type: ignore[arg-type]
            rows[index] = (*new[:3], old_value)
    return rows


def _describe_difference(stored: StepRows, replayed: StepRows, trader_names: list[str]) -> str:
    for tables in zip(_describe_tables(stored), _describe_tables(replayed), strict=True):
        for old, new in zip_longest(*tables):
            if old != new:
                trader = (old or new)[1]
                prefix = "" if trader is None else f"trader {_get_name(trader_names, trader)}: "
                expected, actual = (entry[2] if entry else "nothing" for entry in (old, new))
                if expected == actual:
                    expected, actual = str(tuple(old[0])), str(tuple(new[0]))
                return f"{prefix}the run file has {expected}, the replay has {actual}"
    return "the rows match but the stored digest does not, so the file was modified"


def _describe_tables(rows: StepRows) -> tuple[Iterable[_Entry], ...]:
    """Describe the rows in causal order: decisions, orders, fills, balances, prices, the rest."""
    actions = [*map(ActionRow._make, rows.actions)]
    return (
        map(_describe_action, actions),
        map(_describe_order, map(OrderRow._make, rows.orders)),
        map(_describe_fill, map(FillRow._make, rows.fills)),
        map(_describe_cash_flow, map(CashFlowRow._make, rows.cash_flows)),
        map(_describe_balance, actions),
        map(_describe_price, map(PriceRow._make, rows.prices)),
        map(_describe_event, rows.events),
        map(_describe_record, rows.records),
        map(_describe_post_read, map(PostReadRow._make, rows.post_reads)),
    )


def _get_name(names: Sequence[str], index: int) -> str:
    return names[index] if index in range(len(names)) else "(invalid)"


def _describe_action(row: ActionRow) -> _Entry:
    side, status = _get_name(_SIDES, row.side + 1), _get_name(STATUSES, row.status)
    return row._replace(position=0, cash=0), row.trader, f"{side} {row.quantity / UNIT} ({status})"


def _describe_order(row: OrderRow) -> _Entry:
    kind, side = _get_name(KINDS, row.kind), _get_name(_SIDES, row.side + 1)
    limit = f" at {row.price / UNIT}" if row.price else ""
    outcome = f"{_get_name(OUTCOMES, row.outcome)}, {row.filled / UNIT} filled"
    return (
        row,
        row.trader,
        f"order {row.id}, {kind} {side} {row.quantity / UNIT}{limit} ({outcome})",
    )


def _describe_fill(row: FillRow) -> _Entry:
    terms = f"{_get_name(VENUES, row.venue)}, fee {row.fee / UNIT}, rebate {row.rebate / UNIT}"
    return row, row.taker, f"a fill of {row.quantity / UNIT} for {row.cash / UNIT} ({terms})"


def _describe_balance(row: ActionRow) -> _Entry:
    return row, row.trader, f"{row.position / UNIT} units and {row.cash / UNIT} in cash"


def _describe_price(row: PriceRow) -> _Entry:
    return row, None, f"price {row.price / UNIT} and reference {row.reference / UNIT}"


def _describe_event(row: EventRow) -> _Entry:
    _, kind, _, _, detail = row
    return row, None, to_single_line(f"the event {kind} {detail}", 150)


def _describe_cash_flow(row: CashFlowRow) -> _Entry:
    return row, row.trader, f"{_get_name(CASH_FLOW_KINDS, row.kind)} of {row.amount / UNIT}"


def _describe_record(row: RecordRow) -> _Entry:
    _, trader, name, value = row
    return row, trader, to_single_line(f"the record {name} = {value!r}", 150)


def _describe_post_read(row: PostReadRow) -> _Entry:
    return row, row.reader, f"a read of trader {row.author}'s post of step {row.post_step}"
