"""Shuffling, renaming or dropping columns never changes the trades without a message."""

from collections import Counter

import numpy as np
import pytest
from helpers.trade_exports import EXPORTS, list_daily_actions

from herdlab import InputError
from herdlab.tables.kinds import read_any
from herdlab.tables.tape import Tape

DAILY = {"bucket": "1d", "min_trades": 1}
RESPELLINGS = (str.upper, str.lower, lambda name: f" {name.replace('_', ' ')} ")
UNKNOWN_NAMES = ("x0q", "x1q")
SUBSTITUTES = {
    *("buyerBrokerName", "sellerBrokerName", "Security Name", "cusip", "title"),
    *("contractAmount", "Amount", "amount", "usd_amount", "Size USD", "Value"),
}
"""Columns that describe the same trades in other terms: a name for an ID, cash for a quantity."""


def has_substitute_column(tape, clean):
    report, clean_report = tape.read_report, clean.read_report
    new_columns = {*report.columns.values()} - {*clean_report.columns.values()}
    lost_roles = clean_report.columns.keys() - report.columns.keys()
    return (
        report.counts == clean_report.counts
        and bool(new_columns or lost_roles)
        and new_columns <= {*SUBSTITUTES, *UNKNOWN_NAMES}
        and lost_roles <= {"asset name"}
    )


def list_messages(tape):
    return {*tape.read_report.notes, *tape.read_report.warnings}


@pytest.mark.parametrize("name", EXPORTS)
def test_order_and_spelling_do_not_change_the_trades(name):
    rng, frame = np.random.default_rng(1), EXPORTS[name].build_frame()
    for respell in RESPELLINGS:
        shuffled = frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])]
        tape = read_any(shuffled.rename(columns=respell), **DAILY)
        assert list_daily_actions(tape) == EXPORTS[name].list_expected_actions()


@pytest.mark.parametrize("name", EXPORTS)
def test_lost_columns_give_the_same_trades_an_error_or_a_message(name):
    """Each column is dropped, and renamed to a meaningless name; then random pairs are."""
    rng, frame = np.random.default_rng(2), EXPORTS[name].build_frame()
    expected, clean = EXPORTS[name].list_expected_actions(), read_any(frame, **DAILY)
    selections = [[column] for column in frame]
    selections += [rng.choice(frame.columns, 2, replace=False).tolist() for _ in range(4)]
    outcomes, silent_changes = Counter(), []
    for columns in selections:
        renamed = frame.rename(columns=dict(zip(columns, UNKNOWN_NAMES, strict=False)))
        for changed in (frame.drop(columns=columns), renamed):
            try:
                tape = read_any(changed.iloc[:, rng.permutation(changed.shape[1])], **DAILY)
            except InputError:
                outcomes["error"] += 1
                continue
            if isinstance(tape, Tape) and list_daily_actions(tape) == expected:
                outcomes["same"] += 1
            elif not (
                list_messages(tape) - list_messages(clean) or has_substitute_column(tape, clean)
            ):
                silent_changes.append((columns, changed is renamed, tape.read_report.columns))
    assert silent_changes == []
    assert outcomes["same"]
