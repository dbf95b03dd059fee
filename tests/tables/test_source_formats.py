"""Public exports give the trades that they were generated from, or an error that resolves."""

from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from helpers.trade_exports import (
    EXPORTS,
    TRADE_COUNT,
    TRADES,
    Export,
    choose_by_side,
    list_daily_actions,
    list_party_legs,
    to_address,
)

from herdlab import InputError
from herdlab.tables.errors import AmbiguousTableError, MissingColumnError
from herdlab.tables.holdings import Holdings
from herdlab.tables.kinds import read_any
from herdlab.tables.read_report import DropReason

DAILY = {"bucket": "1d", "min_trades": 1}
BUY_COUNT = sum(trade.side > 0 for trade in TRADES)
ORDERS = {"time": attrgetter("iso"), "symbol": attrgetter("symbol"), "size": attrgetter("size")}


def get_choices(source, **options):
    with pytest.raises(AmbiguousTableError) as exception_info:
        read_any(source, **options)
    return exception_info.value.choices


@pytest.mark.parametrize("name", EXPORTS)
def test_export_gives_its_trades(write_file, name):
    tape = read_any(write_file(EXPORTS[name].build_frame().to_csv(index=False)), **DAILY)
    assert list_daily_actions(tape) == EXPORTS[name].list_expected_actions()
    counts = tape.read_report.counts
    assert (counts["row_count"], counts["trader_count"]) == (TRADE_COUNT, 12)
    legs = [size for trade in TRADES for *_, size in EXPORTS[name].list_legs(trade)]
    assert counts["buy_count"] == sum(size > 0 for size in legs)
    assert counts["sell_count"] == sum(size < 0 for size in legs)


def test_typed_block_date_does_not_hide_block_time(tmp_path):
    EXPORTS["Dune dex.trades"].build_frame().to_parquet(tmp_path / "trades.parquet")
    tape = read_any(tmp_path / "trades.parquet")
    assert tape.read_report.columns["time"] == "block_time"
    assert tape.steps.tolist() == [trade.time for trade in TRADES]


def test_counts_of_one_requested_token():
    counts = read_any(EXPORTS["Dune v1 dex.trades"].build_frame(), asset="ALFA").read_report.counts
    sides = [trade.side for trade in TRADES if trade.symbol == "ALFA"]
    assert (counts["buy_count"], counts["sell_count"]) == (sides.count(1), sides.count(-1))


def test_placeholder_tickers_are_dropped_after_counting():
    frame = EXPORTS["Senate disclosures"].build_frame()
    frame.loc[:29, "ticker"] = ["--", "N/A", ""] * 10
    frame.loc[30, "type"] = "Exchange"
    report = read_any(frame).read_report
    assert report.counts == {
        "row_count": TRADE_COUNT,
        "trader_count": 12,
        "asset_count": 3,
        "buy_count": BUY_COUNT - (TRADES[30].side > 0),
        "sell_count": TRADE_COUNT - BUY_COUNT - (TRADES[30].side < 0),
    }
    assert report.left_out["no asset"] == 30
    assert report.left_out["not a trade (Exchange)"] == 1


def test_a_column_of_categories_is_not_the_trader():
    frame = EXPORTS["Senate disclosures"].build_frame().rename(columns={"senator": "who"})
    with pytest.raises(MissingColumnError, match="owner does not hold identifiers") as info:
        read_any(frame)
    assert (info.value.role, info.value.choices[0]) == ("trader", {"trader_column": "who"})


def test_indian_digit_groups_net_by_size(write_file):
    rows = 'A LTD,BUY,"5,00,000"\n', 'A LTD,SELL,"1,00,000"\n', 'B LTD,SELL,"2,500"\n'
    text = "Date,Client Name,Buy / Sell,Quantity Traded\n" + "01-JAN-2024,".join(["", *rows])
    tape = read_any(write_file(text))
    assert (tape.side * tape.size).tolist() == [400_000, -2_500]


def test_the_sole_sender_of_a_token_sale_is_not_a_trader():
    columns = {
        "UnixTimestamp": attrgetter("unix"),
        "From": to_address("sale"),
        "To": attrgetter("trader"),
    }
    sale = Export(
        columns | {"Quantity": attrgetter("size")}, lambda t: [(t.trader, "asset", t.size)]
    )
    tape = read_any(sale.build_frame().assign(Method="Buy Tokens"), **DAILY)
    assert list_daily_actions(tape) == sale.list_expected_actions()
    counts = tape.read_report.counts
    assert [counts[f"{key}_count"] for key in ("trader", "buy", "sell")] == [12, TRADE_COUNT, 0]


def test_a_mint_is_a_buy_with_no_seller():
    frame = EXPORTS["Ethereum ETL transfers"].build_frame()
    frame.loc[:39, "from_address"] = "0x" + "0" * 40
    tape = read_any(frame, **DAILY)
    assert len(tape.traders) == 12
    assert tape.side @ tape.size == sum(trade.size for trade in TRADES[:40])


def test_etherscan_transactions_add_both_values_and_drop_errors():
    columns = {
        "UnixTimestamp": attrgetter("unix"),
        "From": attrgetter("seller"),
        "To": attrgetter("buyer"),
    }
    values = {
        "Value_IN(ETH)": choose_by_side(attrgetter("size"), 0),
        "Value_OUT(ETH)": choose_by_side(0, attrgetter("size")),
    }
    frame = Export(columns | values | {"ContractAddress": "", "Status": ""}).build_frame()
    frame.loc[0, "Status"] = "Error(0)"
    tape = read_any(frame, min_trades=1)
    assert tape.size.sum() == 2 * sum(trade.size for trade in TRADES[1:])
    assert tape.read_report.left_out == {"Status is Error(0)": 1}


@pytest.mark.parametrize(
    ("buyer", "seller"),
    [
        ("BUYER_ID", "SELLER_ID"),
        ("account_buyer", "account_seller"),
        ("buyeraddress", "selleraddress"),
        ("Buy Broker", "Sell Broker"),
        ("receiver", "sender"),
        ("transfer.to", "transfer.from"),
    ],
)
def test_parties_under_any_affix(buyer, seller):
    columns = {
        buyer: attrgetter("buyer"),
        seller: attrgetter("seller"),
        "buyer_fee": 1,
        "seller_fee": 2,
    }
    export = Export(ORDERS | columns, list_party_legs)
    tape = read_any(export.build_frame(), **DAILY)
    assert list_daily_actions(tape) == export.list_expected_actions()


def test_an_aggressor_side_does_not_reverse_buyer_and_seller():
    columns = {
        "buyer": attrgetter("buyer"),
        "seller": attrgetter("seller"),
        "side": choose_by_side("buy", "sell"),
    }
    export = Export(ORDERS | columns, list_party_legs)
    for options in ({}, {"buyer_column": "buyer", "seller_column": "seller"}):
        tape = read_any(export.build_frame(), **options, **DAILY)
        assert list_daily_actions(tape) == export.list_expected_actions()


def test_a_bare_side_of_maker_and_taker_offers_both_interpretations():
    columns = {
        "taker": attrgetter("trader"),
        "maker": attrgetter("other"),
        "side": choose_by_side("buy", "sell"),
    }
    export = Export(ORDERS | columns, list_party_legs)
    frame = export.build_frame()
    as_taker, as_maker = (read_any(frame, **choice, **DAILY) for choice in get_choices(frame))
    assert list_daily_actions(as_taker) == export.list_expected_actions()
    assert (as_maker.side == -as_taker.side).all()
    flagged = frame.assign(is_buyer_maker=frame.pop("side") == "sell")
    assert list_daily_actions(read_any(flagged, **DAILY)) == export.list_expected_actions()


def test_parties_with_unknown_names_are_suggested():
    export = Export(
        ORDERS | {"left": attrgetter("buyer"), "right": attrgetter("seller")}, list_party_legs
    )
    frame = export.build_frame()
    with pytest.raises(AmbiguousTableError):
        read_any(frame)
    choice = {"buyer_column": "left", "seller_column": "right"}
    assert choice in get_choices(frame)
    assert list_daily_actions(read_any(frame, **choice, **DAILY)) == export.list_expected_actions()


def test_an_inactive_party_is_dropped_without_its_counterparty():
    frame = EXPORTS["Merolagani floorsheet"].build_frame()
    frame.loc[0, "Buyer"] = "newcomer"
    tape = read_any(frame, min_trades=2, bucket="1d")
    assert tape.read_report.used == TRADE_COUNT
    assert tape.side @ tape.size == -TRADES[0].size
    expected = [(TRADES[0].date, "newcomer", TRADES[0].symbol, TRADES[0].size)]
    assert list_daily_actions(tape.inactive) == expected


def test_outcome_prices_are_those_of_yes():
    tape = read_any(EXPORTS["prediction trades"].build_frame())
    np.testing.assert_allclose(tape.prices.trades["price"], 0.3)


def test_named_outcomes_are_separate_assets():
    frame = EXPORTS["Polymarket Data API"].build_frame()
    frame["outcome"] = frame["outcome"].map({"Yes": "Lions", "No": "Tigers"})
    assert len(read_any(frame).assets) == 6


@pytest.mark.parametrize("sign", [1, -1])
def test_the_pool_price_decides_the_sign_convention(sign):
    columns = {
        "time": attrgetter("iso"),
        "origin": attrgetter("trader"),
        "amount1": lambda t: sign * t.side,
    }
    export = Export(
        columns | {"amount0": lambda t: -sign * t.side * t.size},
        lambda t: [(t.trader, "token0", t.side * t.size)],
    )
    prices = 10**6 + np.cumsum([trade.side * trade.size for trade in TRADES])
    tape = read_any(export.build_frame().assign(sqrtPriceX96=prices), **DAILY)
    assert list_daily_actions(tape) == export.list_expected_actions()


def test_an_ambiguous_zone_in_the_header_gives_a_warning():
    frame = EXPORTS["Hyperliquid trade history"].build_frame()
    tape = read_any(frame)
    assert "timezone='Asia/Kolkata'" in tape.read_report.warnings[0]
    converted = read_any(frame, timezone="Asia/Kolkata")
    assert not converted.read_report.warnings
    assert tape.steps[0] - converted.steps[0] == pd.Timedelta("5h30min")


@pytest.mark.parametrize(
    ("name", "hours"), [("Time (EST)", -5), ("Date(UTC+8)", 8), ("time_utc", 0)]
)
def test_an_unambiguous_zone_in_the_header_is_applied(name, hours):
    frame = Export(
        {name: attrgetter("iso"), "user": attrgetter("trader"), "side": "buy"}
    ).build_frame()
    assert read_any(frame).steps[0] == TRADES[0].time - pd.Timedelta(hours=hours)


def test_identifiers_rounded_by_a_spreadsheet_are_refused(write_file):
    with pytest.raises(InputError, match="rounded the identifiers"):
        read_any(write_file("step,account,side\n0,1.23457E+15,buy\n1,1.23457E+15,sell\n"))


def build_13f_table():
    return pd.DataFrame(
        [
            (f"{cik}-{period}", f"{filed}-2024", cik, f"{period}-2024", f"03783310{n}", 100)
            for period, filed in (("31-MAR", "02-MAY"), ("30-JUN", "02-AUG"))
            for cik in (1000, 1001)
            for n in range(3)
        ],
        columns=["ACCESSION_NUMBER", "FILING_DATE", "CIK", "PERIODOFREPORT", "CUSIP", "SSHPRNAMT"],
    ).assign(SSHPRNAMTTYPE="SH", PUTCALL="", OTHER_MANAGER="1")


@pytest.mark.parametrize(
    ("amendment_type", "expected"),
    [(None, [70, 100, 100]), ("RESTATEMENT", [70]), ("NEW HOLDINGS", [170, 100, 100])],
)
def test_13f_options_bonds_and_amendments(write_file, amendment_type, expected):
    table = build_13f_table()
    amendment = {"ACCESSION_NUMBER": "0-9", "FILING_DATE": "20-JUN-2024", "SSHPRNAMT": 70}
    amendment |= {"AMENDMENTTYPE": amendment_type} if amendment_type else {}
    extras = [amendment, {"PUTCALL": "Put"}, {"SSHPRNAMTTYPE": "PRN"}]
    table = pd.concat([*(table[:1].assign(**extra) for extra in extras), table])
    holdings = read_any(write_file(table.to_csv(index=False, sep="\t")))
    assert holdings.size.tolist() == [*expected, *[100] * 9]
    dropped = holdings.read_report.dropped
    assert sum(e.row_count for e in dropped if e.reason is DropReason.NOT_A_TRADE) == 2


def test_holdings_with_a_column_that_describes_the_change():
    table = build_13f_table()[["CIK", "PERIODOFREPORT", "CUSIP"]].set_axis(
        ["cik", "quarter", "cusip"], axis=1
    )
    holdings = read_any(table.assign(shares=range(5, 29, 2), action=["HOLD", "ADD", "NEW"] * 4))
    assert isinstance(holdings, Holdings)
    assert (len(holdings.traders), len(holdings.assets), len(holdings.steps)) == (2, 3, 2)
    choices = get_choices(table.assign(shares=7, action=["HOLD", "BUY", "SELL"] * 4))
    assert choices == [{"kind": "tape"}, {"kind": "holdings"}]


@pytest.mark.parametrize("holder", ["guru", "who"])
def test_a_snapshot_of_holdings_names_the_missing_period(holder):
    frame = pd.DataFrame({holder: [*"AABB"], "issuer": [*"XYXY"], "value_kusd": [5, 9, 2, 7]})
    with pytest.raises(MissingColumnError, match="need a period"):
        read_any(frame)


def test_signed_amounts_beside_a_balance_are_ambiguous():
    columns = {
        "time": attrgetter("iso"),
        "account": attrgetter("trader"),
        "balance": attrgetter("cash"),
    }
    frame = Export(columns | {"amount": lambda t: t.side * t.size}).build_frame()
    assert get_choices(frame) == [{"kind": "tape"}, {"kind": "holdings"}]


@pytest.mark.parametrize("names", [("a", "b", "c"), ("left_id", "right_id", "px")])
def test_a_table_of_identifiers_is_not_a_panel(names):
    rng = np.random.default_rng(1)
    columns = {name: rng.integers(1, 60, TRADE_COUNT) for name in names}
    frame = pd.DataFrame({"time": [trade.iso for trade in TRADES], **columns})
    assert get_choices(frame)[-1] == {"kind": "panel"}
    assert read_any(frame, kind="panel").closes.shape == (TRADE_COUNT, 3)


def test_anonymous_trades_are_not_a_panel():
    assert {"kind": "panel"} in get_choices(Export(ORDERS | {"price": 3.5}).build_frame())


def test_totals_bought_and_sold_are_netted():
    columns = {
        "date": attrgetter("date"),
        "broker": attrgetter("trader"),
        "symbol": attrgetter("symbol"),
    }
    totals = {"buy_qty": lambda t: 1000 + t.side * t.size, "sell_qty": 1000}
    export = Export(columns | totals)
    assert (
        list_daily_actions(read_any(export.build_frame(), **DAILY))
        == export.list_expected_actions()
    )


def test_each_outcome_index_is_an_asset():
    columns = {"trader": attrgetter("trader"), "type": "Buy", "outcomeIndex": lambda t: t.index % 2}
    assert len(read_any(Export(ORDERS | columns).build_frame(), **DAILY).assets) == 6
