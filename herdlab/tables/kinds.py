"""Telling a tape from holdings and from a panel of prices."""

from typing import Any, Literal

from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.core.progress import Progress, ignore_progress
from herdlab.tables import names
from herdlab.tables.column_detection import detect_source_format
from herdlab.tables.column_values import contains_dates, contains_numbers
from herdlab.tables.errors import AmbiguousTableError
from herdlab.tables.holdings import Holdings, build_holdings
from herdlab.tables.opening import Source, open_table
from herdlab.tables.panel import Panel, build_panel
from herdlab.tables.table import Table
from herdlab.tables.tape import Tape, build_tape
from herdlab.tables.trade_roles import (
    find_action_columns,
    find_size_columns,
    find_unnamed_action_columns,
    has_two_sided_columns,
)

Kind = Literal["tape", "holdings", "panel"]

_REPORTING_PERIOD = names.to_keys(
    "quarter periodofreport reportperiod reportcalendarorquarter reportdate rdate"
)
_POSITION_CHANGE = r"new( buy)?|add(ed)?|reduced?|trim(med)?|sold ?(out|all)|unchanged|no change"


def read_any(
    source: Source, *, progress: Progress = ignore_progress, **options: Any
) -> Tape | Holdings | Panel:
    """Read a tape, holdings or a panel. The option `kind` overrides the detection."""
    with open_table(source, options, progress) as table:
        detect_source_format(table)
        kind = table.options.kind or _detect_kind(table)
        if kind == "tape":
            return build_tape(table)
        if not table.options.kind:
            description = "holdings by period" if kind == "holdings" else "a panel of prices"
            table.report.add_note(Message(f"read as {description}; see ", Option("kind")))
        return build_holdings(table) if kind == "holdings" else build_panel(table)


def _detect_kind(table: Table) -> Kind:
    """The most likely kind. Each reader then requires the columns and values of its kind."""
    options = table.options

    def has_column(*keys: str, exact: bool = False) -> bool:
        return bool(names.match_columns(table.columns, keys, exact=exact))

    if any((options.action_column, options.token_in_column, options.map)):
        return "tape"
    if options.buyer_column or options.seller_column:
        return "tape"
    if table.ticker_columns:
        return "panel"
    if not table.has_header:
        is_numeric = all(contains_numbers(table, column) for column in table.columns[2:6])
        return "panel" if is_numeric and not options.trader_column else "tape"
    if has_column("sshprnamt", exact=True):
        return "holdings"
    if has_two_sided_columns(table):
        return "tape"

    has_period = has_column(*_REPORTING_PERIOD, exact=True)
    has_position = has_column(*names.POSITION, exact=True)
    action_columns = names.match_columns(table.columns, (*names.ACTION, "activity"))
    has_price = has_column(*names.CLOSE)
    has_holder = options.trader_column or has_column(*names.HOLDER)
    for column in action_columns if has_period or has_position else []:
        if table.compute_match_share(column, rf"({_POSITION_CHANGE})\b.*") > 0:
            return "holdings"  # The action only describes the change from the previous period.
        if has_period and table.compute_match_share(column, "hold") > 0 and has_column(*names.FUND):
            raise _build_kind_error(
                f"{to_single_line(column, 60)} may be trades or may describe positions"
            )
    if find_action_columns(table) or has_column(*names.ACTION):
        return "tape"
    if (has_holder or not has_price) and not has_period and find_unnamed_action_columns(table):
        return "tape"

    has_time = has_column(*names.CLOCK, *names.STEP, *names.BLOCK, *names.PERIOD) or any(
        contains_dates(table, column) for column in table.columns[:20]
    )
    if not has_time and has_column(*names.ASSET) and not has_price:
        return "holdings"
    if not has_holder:
        if has_column("cusip", "periodofreport", exact=True) and not has_price:
            return "holdings"
        is_sized = has_column(*names.SIZE, exact=True) and not has_price
        is_known_tape = table.source_format.name and not has_price
        return "tape" if is_sized or is_known_tape or options.size_column else "panel"

    is_fund_table = has_column(*names.FUND) and has_column(*names.ASSET)
    is_fund_table &= not has_column("amount", "size", "qty", "quantity")
    if not (is_fund_table or has_position or has_period or has_column("cusip", "cik", exact=True)):
        return "tape"
    if not has_period:
        if has_column(*names.EVENT, exact=True):
            return "tape"
        for column in find_size_columns(table):
            if table.compute_match_share(column, r"[-\u2212(].*") > 0.25:
                raise _build_kind_error(
                    f"a negative {to_single_line(column, 60)} may be a sale or a short position"
                )
    return "holdings"


def _build_kind_error(cause: str) -> AmbiguousTableError:
    return AmbiguousTableError(
        f"could be a tape or holdings: {cause}", [{"kind": "tape"}, {"kind": "holdings"}]
    )
