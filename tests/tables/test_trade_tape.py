from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers.external_data import get_shared_file

from herdlab import InputError, analyze
from herdlab.tables.holdings import Holdings
from herdlab.tables.kinds import read_any
from herdlab.tables.tape import read_tape


def list_actions(tape):
    columns = (tape.step, tape.trader, tape.asset, tape.side, tape.size)
    return [
        (tape.steps[step], tape.traders[trader], tape.assets[asset], side * size)
        for step, trader, asset, side, size in zip(*columns, strict=True)
    ]


def generate_trades(rows=3000, seed=1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": pd.to_datetime(
                1_700_000_000 + rng.integers(86_400, size=rows), unit="s", utc=True
            ),
            "wallet": [f"0xa{n:03x}" for n in rng.integers(20, size=rows)],
            "symbol": rng.choice(["ETH", "BTC"], rows),
            "side": rng.choice(["buy", "sell"], rows),
            "amount": rng.integers(1, 9, rows) / 4,
        }
    )


def test_netting_agrees_with_a_plain_loop():
    trades = generate_trades()
    net = Counter()
    for time, wallet, symbol, side, amount in trades.itertuples(index=False):
        net[time.floor("h"), wallet, symbol] += amount if side == "buy" else -amount
    tape = read_tape(trades, bucket="1h")
    assert list_actions(tape) == [(*cell, size) for cell, size in sorted(net.items())]


def test_names_keep_their_rows_across_blocks(write_file):
    trades = generate_trades(40_000).assign(remark="x" * 60)
    whole = list_actions(read_tape(trades, bucket="6h"))
    assert list_actions(read_tape(write_file(trades.to_csv(index=False)), bucket="6h")) == whole


def test_every_container_and_order_gives_one_tape(write_file, tmp_path):
    trades = generate_trades()
    clean = list_actions(read_tape(trades))
    messy = pd.concat([trades, trades[:50]]).sample(frac=1, random_state=1)
    messy["wallet"] = [
        w.upper() if index % 3 else f" {w}" for index, w in enumerate(messy["wallet"])
    ]
    messy["side"] = messy["side"].str.upper()
    trades[:2000].to_parquet(tmp_path / "a.parquet")
    trades[1000:].rename(columns=str.upper).to_csv(tmp_path / "b.csv.gz", sep=";", decimal=",")
    signed = trades.assign(
        amount=trades["amount"].where(trades["side"] == "buy", -trades["amount"])
    )
    for source in (
        write_file(messy.to_csv(index=False)),
        [tmp_path / "a.parquet", tmp_path / "b.csv.gz"],
        trades.set_index("time").astype({"wallet": "category", "side": object}),
        signed.drop(columns="side"),
    ):
        assert list_actions(read_tape(source)) == clean


def test_equal_trades_with_different_ids_both_count(write_file):
    path = write_file("id,step,trader,side,size\na,0,x,buy,2\nb,0,x,buy,2\nb,0,x,buy,2\n")
    assert read_tape(path).size.tolist() == [4]
    assert read_tape(path, keep_repeats=True).size.tolist() == [6]


@pytest.mark.parametrize(
    "actions", [["buy", "hold", "sell"], [1, 0, -1], ["B", "H", "S"], ["+1", "0.0", "(1)"]]
)
def test_the_simplest_tape(actions):
    frame = pd.DataFrame({"step": [10, 10, 13], "trader": [10, 2, 2], "action": actions})
    frame.loc[3] = [11, 2, actions[0]]
    tape = read_tape(frame)
    assert (tape.steps.tolist(), tape.traders) == ([10, 11, 12, 13], ["2", "10"])
    assert tape.side.tolist() == [0, 1, 1, -1]
    assert tape.step.tolist() == [0, 0, 1, 3]


def test_contradictions_are_dropped_and_reported(write_file):
    tape = read_tape(write_file("step,trader,action\n0,a,buy\n0,b,buy\n0,b,sell\n1,b,sell\n1,a,\n"))
    assert list_actions(tape) == [(0, "a", "asset", 1), (1, "b", "asset", -1)]
    assert sorted(tape.read_report.left_out.values()) == [1, 2]
    assert "different actions" in str(tape.read_report)


def test_a_stated_side_survives_a_size_of_zero_and_rounding_is_no_trade(write_file):
    rows = "0,a,sell,0\n0,b,buy,0.1\n0,b,buy,0.2\n0,b,sell,0.3\n0,c,hold,\n"
    assert read_tape(write_file("step,trader,action,size\n" + rows)).side.tolist() == [-1, 0, 0]


def test_codes_are_mapped_and_never_guessed(write_file):
    votes = write_file("Roll Call,Member,Vote\n1,Ann,Yea\n1,Bo,NAY\n2,Ann,Not Voting\n2,Bo,Yea\n")
    with pytest.raises(InputError, match=r"NAY, Not Voting, Yea.*map="):
        read_tape(votes)
    tape = read_tape(votes, map="yea=buy,nay=sell,not voting=skip")
    assert tape.side.tolist() == [1, -1, 1]
    for other in (0, 2):
        path = write_file(f"step,trader,side\n0,a,1\n0,b,{other}\n")
        with pytest.raises(InputError, match="map="):
            read_tape(path)
        assert read_tape(path, map={1: "buy", other: "sell"}).side.tolist() == [1, -1]


def test_swaps_have_two_legs_and_tokens_are_told_apart_by_address(write_file):
    path = write_file(
        "block,sender,tokenIn_id,tokenIn_symbol,amountIn,tokenOut_id,tokenOut_symbol,amountOut\n"
        "5,a,0x1,USD,3000,0x2,ETH,1\n5,a,0x2,ETH,1,0x3,USD,2900\n"
    )
    assert list_actions(read_tape(path)) == [
        (5, "a", "ETH", 0),
        (5, "a", "USD 0x1", -3000),
        (5, "a", "USD 0x3", 2900),
    ]
    assert list_actions(read_tape(path, asset="0x3")) == [(5, "a", "USD 0x3", 2900)]


def test_pool_amounts_are_signed_from_the_pools_side(write_file):
    v3 = "step,origin,amount0,amount1\n0,a,-5,10\n0,b,7,-14\n0,c,3,3\n"
    v2 = "step,origin,amount0In,amount1In,amount0Out,amount1Out\n0,a,0,10,5,0\n0,b,7,0,0,14\n"
    for text in (v3, v2):
        assert list_actions(read_tape(write_file(text))) == [
            (0, "a", "token0", 5),
            (0, "b", "token0", -7),
        ]


def test_options_name_columns_and_filter_rows(write_file):
    path = write_file("when,who,how,venue\n0,a,buy,X\n0,b,sell,Y\n1,c,sell,x\n")
    with pytest.raises(InputError, match=r"when, who, how, venue.*time_column"):
        read_tape(path)
    columns = {"time_column": "When", "trader_column": "2", "action_column": "how"}
    assert read_tape(path, **columns, where="venue=x").traders == ["a", "c"]
    assert read_tape(path, **columns, where="venue!=x", exclude="c").traders == ["b"]
    assert "no such trader" in read_tape(path, **columns, exclude="d").read_report.warnings[0]


def test_an_amount_that_is_never_negative_is_no_side():
    with pytest.raises(InputError, match="never negative"):
        read_tape(generate_trades().drop(columns="side"))


def test_activity_filter_and_router_warning():
    trades = generate_trades()
    assert not read_tape(trades).read_report.warnings
    trades.loc[:899, "wallet"] = "0xrouter"
    trades.loc[900:908, "wallet"] = "0xseldom"
    tape = read_tape(trades)
    assert len(tape.traders) == 21
    assert "0xrouter has 30% of the trades" in tape.read_report.warnings[0]
    assert "0xseldom" in read_tape(trades, min_trades=9).traders
    assert not read_tape(trades, exclude="0xROUTER").read_report.warnings
    busiest = trades["wallet"].value_counts().index[:2]
    assert set(read_tape(trades, max_traders=2).traders) == set(busiest)


def test_buckets():
    trades = generate_trades()
    assert read_tape(trades).bucket == "2min"
    assert read_tape(trades, bucket="1 week").steps[0].day_name() == "Monday"
    assert len(read_tape(trades, bucket="30 minutes").steps) == 49
    for invalid in ("10", "0h", "1M", "soon"):
        with pytest.raises(InputError, match="bucket must"):
            read_tape(trades, bucket=invalid)


def test_holdings(write_file):
    holdings = read_any(
        write_file(
            "Quarter,Manager,CUSIP,Shares\n2024Q2,B,037833100,5\n2024Q1,A,037833100,10\n"
            "2024Q1,A,037833100,2\n2024Q1,A,594918104,0\n2024Q2,B,037833100,5\n"
        )
    )
    assert isinstance(holdings, Holdings)
    assert holdings.steps.strftime("%F").tolist() == ["2024-03-31", "2024-06-30"]
    assert (holdings.assets, holdings.trader.tolist(), holdings.size.tolist()) == (
        ["037833100"],
        [0, 1],
        [12, 5],
    )


def test_a_column_about_something_else_takes_no_role(write_file):
    tape = read_tape(
        write_file(
            "step,user,fee_account,symbol,commissionAsset,side\n0,a,x,ETH,BNB,buy\n0,b,x,SOL,BNB,sell\n"
        )
    )
    assert list_actions(tape) == [(0, "a", "ETH", 1), (0, "b", "SOL", -1)]


def test_a_deposit_among_signed_amounts_is_no_buy(write_file):
    rows = "0,a,Deposit,100\n0,a,Trade,-2\n0,b,Trade,3\n1,b,Dividend,1\n"
    tape = read_tape(write_file("step,account,type,amount\n" + rows))
    assert list_actions(tape) == [(0, "a", "asset", -2), (0, "b", "asset", 3)]
    assert tape.read_report.left_out == {"not a trade (Deposit, Dividend)": 2}


def test_prices_come_from_all_executed_trades(write_file):
    tape = read_tape(
        write_file(
            "step,trader,asset,side,price,status\n0,a,X,buy,10,ok\n0,b,X,buy,12,ok\n0,b,X,buy,12,ok\n"
            "0,c,X,buy,99,failed\n1,a,Y,buy,7,ok\n2,a,X,sell,11.5,ok\n"
        ),
        exclude="b",
    )
    assert tape.prices.name == "X"
    np.testing.assert_array_equal(tape.prices.compute_step_medians(tape.steps), [11, np.nan, 11.5])
    assert read_tape(generate_trades()).prices is None


def test_traders_are_in_natural_order_under_their_most_frequent_spelling():
    traders = ["t10", "T2", "t 3", "ann", "Ann", "Ann", "0xB", "0xa9", "0xa10", "aB3", "Ab3"]
    tape = read_tape(pd.DataFrame({"step": range(11), "trader": traders, "action": "buy"}))
    assert tape.traders == ["0xa10", "0xa9", "0xb", "Ab3", "aB3", "Ann", "T2", "t10", "t 3"]


def test_a_herd_in_the_least_traded_of_forty_assets_is_detected():
    rng = np.random.default_rng(1)
    step = rng.integers(700, size=24_000)
    crowd = pd.DataFrame(
        {
            "step": step,
            "trader": rng.integers(30, size=len(step)),
            "asset": rng.integers(39, size=len(step)),
            "amount": rng.normal(size=len(step)),
        }
    )
    calls = {step: rng.choice([-1.0, 1.0]) for step in range(500, 700, 3)}
    rows = [(step, member, 39, amount) for step, amount in calls.items() for member in range(7)]
    tape = pd.concat([crowd, pd.DataFrame(rows, columns=crowd.columns)])
    assert tape["asset"].value_counts().index[-1] == 39
    analysis = analyze(tape, stride=50)
    assert analysis.alarm > 500
    assert sorted(analysis.herd) == list(range(7))


def test_real_uniswap_day():
    tape = read_any(get_shared_file("tapes/demeter_univ3_usdc_weth_2024-01-05.csv"), min_trades=1)
    assert (tape.read_report.used, tape.read_report.columns["trader"]) == (6046, "receipt")
    assert tape.read_report.warnings[0].startswith("0x3fc91a3afd70395cd496c647d5a6cc9d4b2b7fad has")


def test_real_curve_days():
    files = [
        get_shared_file(f"tapes/subgraph_curve_swaps_2023-10-0{day}.csv") for day in range(1, 6)
    ]
    tape = read_any(files, min_trades=1, asset="WETH")
    raw = pd.concat(pd.read_csv(file, dtype=str) for file in files)
    flows = {
        way: raw.loc[raw[f"swaps_token{way}_symbol"] == "WETH", f"swaps_amount{way}"].map(int).sum()
        for way in ("In", "Out")
    }
    assert tape.read_report.columns["trader"] == "swaps_from"
    assert tape.side @ tape.size == pytest.approx(flows["Out"] - flows["In"])


def test_real_parquet():
    path = get_shared_file("tapes/subgraph_univ3_sample_2023-11.parquet")
    assert len(read_any(path, min_trades=1).traders) == 8766
    assert len(read_any(path, min_trades=20).traders) == 51


def test_a_13f_table_is_holdings_whatever_its_manager_column_is_called(tmp_path):
    rows = "".join(
        f"2015-{month}-30,Fund {n},00000024{n},100\n" for month in ("06", "09") for n in range(3)
    )
    (tmp_path / "a.csv").write_text("PERIODOFREPORT,FILINGMANAGER_NAME,CUSIP,SSHPRNAMT\n" + rows)
    assert read_any(tmp_path / "a.csv").traders == ["Fund 0", "Fund 1", "Fund 2"]
    (tmp_path / "b.csv").write_text("PERIODOFREPORT,WHO,CUSIP,SSHPRNAMT\n" + rows)
    with pytest.raises(InputError, match="trader_column='WHO'"):
        read_any(tmp_path / "b.csv")
