import numpy as np
import pandas as pd
import pytest

from herdlab import InputError
from herdlab.tables.bars import read_bars
from herdlab.tables.kinds import read_any

TIMES = pd.date_range("2024-01-11 22:00", periods=6, freq="13h", tz="UTC", unit="ns", name="time")
CLOSES = [1000.5, 1001.25, 999.75, 1002.0, 1003.5, 998.25]
UNIX = [int(time.timestamp()) for time in TIMES]


def format_bars(timestamps, header="time,close"):
    return (
        "\n".join([header, *(f'"{t}",{c}' for t, c in zip(timestamps, CLOSES, strict=True))]) + "\n"
    )


def assert_expected_bars(bars, times=TIMES):
    assert bars.closes.tolist() == CLOSES
    assert bars.closes.index.tolist() == list(times)


TIME_VARIANTS = {
    variant: TIMES.strftime(variant)
    for variant in (
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z", "%Y/%m/%d %H:%M", "%Y.%m.%d %H:%M"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M", "%m/%d/%y %H:%M"),
        *("%b %d, %Y %H:%M", "%d-%b-%y %H:%M", "%a, %d %B %Y %H:%M:%S GMT", "%Y-%m-%d %I-%p"),
        *("%Y%m%d%H%M", "%Y%m%d %H:%M:%S", "%Y-%m-%d %H:%M:%S UTC", "%Y%m%dT%H%M%S"),
    )
} | {
    "seconds": UNIX,
    "float seconds": [f"{t}.0" for t in UNIX],
    "milliseconds": [t * 10**3 for t in UNIX],
    "microseconds": [t * 10**6 for t in UNIX],
    "nanoseconds": [t * 10**9 for t in UNIX],
    "mixed units": [t * 1000 ** (index % 3) for index, t in enumerate(UNIX)],
    "serial": [f"{t / 86400 + 25569:.10f}" for t in UNIX],
    "offset": TIMES.tz_convert("Asia/Kolkata").astype(str),
    "named zone": TIMES.tz_convert("America/New_York").strftime("%m/%d/%Y %H:%M %Z"),
}


@pytest.mark.parametrize("variant", TIME_VARIANTS)
def test_time_formats(write_file, variant):
    assert_expected_bars(read_bars(write_file(format_bars(TIME_VARIANTS[variant]))))


def test_date_and_time_in_two_columns(write_file):
    rows = [
        f"{t:%d.%m.%Y};{t:%H:%M};{c}".replace(".5", ",5")
        for t, c in zip(TIMES, CLOSES, strict=True)
    ]
    text = "\n".join(["Date;Time;Close", *rows]).replace(".25", ",25").replace(".75", ",75")
    assert_expected_bars(read_bars(write_file(text.replace("1002.0", "1002"))))


@pytest.mark.parametrize(("name", "variant"), [("timestamp", "%H:%M"), ("time", "%Y-%m-%d %H:%M")])
def test_a_date_column_beside_a_finer_one(name, variant):
    columns = {name: TIMES.strftime(variant), "date": TIMES.date, "close": CLOSES}
    assert_expected_bars(read_bars(pd.DataFrame(columns)))


def test_an_ambiguous_date_order_is_refused(write_file):
    path = write_file(format_bars([f"0{day}/02/2024" for day in range(1, 7)]))
    with pytest.raises(InputError, match=r"01/02/2024.*date_order='dmy' or date_order='mdy'"):
        read_bars(path)
    assert_expected_bars(
        read_bars(path, date_order="dmy"), pd.date_range("2024-02-01", periods=6, tz="UTC")
    )
    assert read_bars(path, date_order="mdy").closes.index.month.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("timestamps", "pattern"),
    [
        (["13/01/2024", "01/14/2024"] * 3, "different orders"),
        ([f"24-01-{day}" for day in range(13, 19)], "which field is the year"),
        (["2024-01-01 10:00+02:00", "2024-01-01 11:00"] * 3, "no time zone.*timezone"),
        ([f"2024-01-01 1{hour}:00 CST" for hour in range(6)], "CST"),
        ([34200.5 + n for n in range(6)], "time_unit="),
        ([f"{year}/12/31" for year in range(19, 25)], "which field is the year"),
        (["soon"] * 6, "not times.*'soon'"),
        (["2024-01-01"] * 6, "several rows that differ"),
    ],
)
def test_ambiguous_times_name_the_cause(write_file, timestamps, pattern):
    with pytest.raises(InputError, match=pattern):
        read_bars(write_file(format_bars(timestamps)))


@pytest.mark.parametrize("order", [1, -1])
def test_the_repeated_hour_of_daylight_saving(write_file, order):
    times = pd.date_range("2024-11-03 03:00", periods=6, freq="h", tz="UTC")
    header, *rows = format_bars(times.tz_convert("America/New_York").tz_localize(None)).splitlines()
    path = write_file("\n".join([header, *rows[::order]]))
    assert_expected_bars(read_bars(path, timezone="America/New_York"), times)
    assert read_bars(path).read_report.used == 4


def test_order_repeats_and_contradictions(write_file):
    header, *rows = format_bars(UNIX).splitlines()
    extra = [rows[2], header, "1800000000,5", "1800000000,6", "1800003600,n/a", "1800007200,0"]
    bars = read_bars(write_file("\n".join([header, *rows[::-1], *extra])))
    assert_expected_bars(bars)
    assert (bars.read_report.rows, bars.read_report.used) == (12, 6)
    assert (
        bars.read_report.left_out[
            "different values for one time, first at 2027-01-15 08:00:00+00:00"
        ]
        == 2
    )


def test_overlapping_files_of_different_dialects(write_file):
    header, *rows = format_bars(UNIX).splitlines()
    first = write_file("\n".join([header, *rows[:4]]), "a.csv")
    later = [
        f"{c};{t:%Y-%m-%d %H:%M}".replace(".", ",") for t, c in zip(TIMES, CLOSES, strict=True)
    ]
    second = write_file("\n".join(["CLOSE;Time", *later[2:]]), "b.csv")
    assert_expected_bars(read_bars([second, first]))
    assert_expected_bars(read_bars(first.parent / "*.csv"))


def test_binance_without_a_header_in_microseconds(write_file):
    rows = [
        f"{t}000000,1,2,0.5,{c},10.5,{t + 59}999999,99.5,7,5.5,50.5,0"
        for t, c in zip(UNIX, CLOSES, strict=True)
    ]
    assert_expected_bars(read_bars(write_file("\n".join(rows))))


def build_yfinance_frame(tickers):
    fields = ["Close", "High", "Low", "Open", "Volume"]
    columns = pd.MultiIndex.from_product([fields, tickers], names=["Price", "Ticker"])
    values = np.outer(CLOSES, np.arange(1, len(columns) + 1))
    return pd.DataFrame(values, TIMES.rename("Datetime"), columns)


def test_yfinance_as_a_file_and_as_a_frame(write_file):
    one, two = build_yfinance_frame(["AAA"]), build_yfinance_frame(["AAA", "BBB"])
    for source in (one, write_file(one.to_csv())):
        assert_expected_bars(read_bars(source))
    for source in (
        two,
        write_file(two.to_csv()),
        write_file(two.swaplevel(axis=1).to_csv(), "by.csv"),
    ):
        assert_expected_bars(read_bars(source, asset="aaa"))
        assert read_any(source).closes["BBB"].tolist() == [2 * close for close in CLOSES]
        with pytest.raises(InputError, match=r"AAA, BBB.*asset="):
            read_bars(source)


def test_yfinance_with_a_ticker_that_is_a_number(write_file):
    assert_expected_bars(read_bars(write_file(build_yfinance_frame(["7203"]).to_csv())))


def test_export_details_as_wide_as_the_table(write_file):
    details = "Source,Yahoo\nExported,2024-05-01\n\n"
    assert_expected_bars(read_bars(write_file(details + format_bars(TIMES, "Date,SPX"))))


def test_timestamps_rounded_by_a_spreadsheet(write_file):
    rounded = [f"{t * 1000:.5E}" for t in UNIX]
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        read_bars(write_file(format_bars(rounded)))
    assert_expected_bars(read_bars(pd.DataFrame({"unix": rounded, "date": TIMES, "close": CLOSES})))


def test_two_digit_years_reach_back_to_1950(write_file):
    path = write_file("date,close\n12/31/68,1\n1/31/69,2\n1/31/05,3\n")
    assert read_bars(path).closes.index.year.tolist() == [1968, 1969, 2005]


def test_prices_without_times(write_file):
    bare = "\n".join(map(str, CLOSES))
    sources = [
        *(CLOSES, np.array(CLOSES), pd.Series(CLOSES), write_file(bare, "a.csv")),
        write_file(f"Reference\n{bare}".replace(".", ","), "b.csv"),
        write_file(pd.Series(CLOSES).to_csv(), "c.csv"),
        write_file(pd.Series(CLOSES).to_csv(header=False), "d.csv"),
    ]
    for source in sources:
        assert_expected_bars(read_bars(source), range(6))
    commas = write_file(bare.replace(".", ","))
    with pytest.raises(InputError, match="decimal="):
        read_bars(commas)
    assert_expected_bars(read_bars(commas, decimal=","), range(6))


def test_dates_under_an_unknown_name_still_order_the_bars(write_file):
    header, *rows = format_bars(TIMES, "Handelstag,close").splitlines()
    assert_expected_bars(read_bars(write_file("\n".join([header, *rows[::-1]]))))


def test_a_panels_dates_under_an_unknown_name_still_order_it(write_file):
    wide = pd.DataFrame({"Handelstag": TIMES, "SAP": CLOSES, "BMW": 2.5})[::-1]
    resaved = pd.read_csv(write_file(wide.to_csv())).to_csv(index=False)
    closes = read_any(write_file(resaved)).closes
    assert closes.to_dict("list") == {"BMW": [2.5] * 6, "SAP": CLOSES}


def test_a_volume_that_looks_like_unix_time_does_not_order_the_bars():
    volumes = [1_700_000_000 - 1000 * n for n in range(6)]
    assert_expected_bars(read_bars(pd.DataFrame({"volume": volumes, "close": CLOSES})), range(6))


@pytest.mark.parametrize("variant", ["%y-%m-%d", "%d/%m/%y"])
def test_the_order_of_the_rows_tells_which_end_has_the_year(variant):
    days = pd.date_range(
        "2023-01-01", periods=24, freq="MS" if variant[1] == "y" else "17D", tz="UTC"
    )
    bars = read_bars(pd.DataFrame({"date": days.strftime(variant), "close": range(1, 25)}))
    assert bars.closes.index.tolist() == days.tolist()


def test_dates_in_unknown_digits_are_not_sorted_as_numbers():
    with pytest.raises(InputError, match="30012024 is a date in no known format"):
        read_bars(pd.DataFrame({"date": [30012024, 31012024, 1022024], "close": 1}))


def test_values_that_are_not_prices_are_refused(write_file):
    with pytest.raises(InputError, match="as returns would be"):
        read_bars([0.01, -0.02, 0.01, -0.01])
    with pytest.raises(InputError, match="price_column"):
        read_bars(write_file(format_bars(UNIX, "time,volume")))
    with pytest.raises(InputError, match="asset must name"):
        read_bars(write_file(format_bars(UNIX)), asset="BTC")


def test_filters(write_file):
    path = write_file(format_bars(TIMES))
    assert read_bars(path, where="time>=2024-01-13").closes.tolist() == CLOSES[2:]
    assert read_bars(path, where=["close<1002", "CLOSE>999"]).closes.tolist() == CLOSES[:3]
    with pytest.raises(InputError, match="did you mean 'close'"):
        read_bars(path, where="clos>1")


def test_long_and_wide_panels_agree(write_file):
    tickers = ["A", "B", "C", "COIN", "D", "E", "F", "G", "H", "I", "MID", "STEP"]
    wide = pd.DataFrame(np.outer(CLOSES, range(1, 13)), TIMES, tickers)
    wide.iloc[0, 1] = np.nan
    long = wide.stack().dropna().rename("close").rename_axis(["date", "ticker"]).reset_index()
    for source in (
        wide,
        write_file(wide.reset_index().iloc[::-1, ::-1].to_csv(index=False)),
        long.sample(frac=1, random_state=1),
    ):
        pd.testing.assert_frame_equal(read_any(source).closes, wide, check_freq=False)
    assert_expected_bars(read_bars(long, asset="A"))
    assert read_bars(wide, asset="coin").closes.tolist() == wide["COIN"].tolist()


def test_an_unadjusted_split_gives_a_warning():
    closes = 100 * np.exp(np.cumsum(np.random.default_rng(1).normal(0, 0.02, 300)))
    assert read_bars(closes).read_report.warnings == []
    closes[200:] /= 2
    assert "at 200. If that is a split" in read_bars(closes).read_report.warnings[0]


def generate_bars(count=120):
    rng = np.random.default_rng(3)
    close = (50 * np.exp(np.cumsum(rng.normal(0, 0.02, count)))).round(2)
    frame = pd.DataFrame({"open": np.append(50, close[:-1]), "close": close})
    frame["high"] = (frame.max(axis=1) + rng.random(count)).round(2)
    frame["low"] = (frame.min(axis=1) - rng.random(count)).round(2)
    frame["volume"] = rng.integers(1_000, 9_000, count)
    frame["time"] = 1_700_006_400 + 86_400 * np.arange(count)
    days = pd.to_datetime(frame["time"], unit="s").dt
    return frame.assign(date=days.strftime("%Y.%m.%d"), clock="10:30")


@pytest.mark.parametrize(
    "order",
    [
        "time open high low close volume",  # Binance, Bybit, Kraken, OKX
        "time low high open close volume",  # Coinbase
        "time open close high low volume",  # Bitfinex, KuCoin
        "time volume close high low open",  # Gate
        "date clock open high low close volume",  # MetaTrader
    ],
)
def test_headerless_bars_in_each_column_order(write_file, order):
    bars = generate_bars()
    path = write_file(bars[order.split()].to_csv(header=False, index=False))
    assert read_bars(path).closes.tolist() == bars["close"].tolist()
    with pytest.raises(InputError, match="one asset"):
        read_any(path)


def test_headerless_columns_that_form_no_bars_are_refused(write_file):
    bars = generate_bars()[["time", "high", "open", "close", "low", "volume"]]
    with pytest.raises(InputError, match="price_column"):
        read_bars(write_file(bars.to_csv(header=False, index=False)))


def test_a_row_may_omit_only_an_unused_last_field(write_file):
    bars = generate_bars()
    lines = (
        bars[["date", "open", "high", "low", "close", "volume"]].to_csv(index=False).splitlines()
    )
    fields = lines[40].split(",")
    lines[40] = ",".join(fields[:-1])
    assert read_bars(write_file("\n".join(lines))).closes.tolist() == bars["close"].tolist()
    lines[40] = ",".join([fields[0], *fields[2:]])
    with pytest.raises(InputError, match="5 fields where the others have 6"):
        read_bars(write_file("\n".join(lines)))


def test_chinese_column_names_in_gbk(write_file):
    bars = generate_bars().assign(name="示例股份")
    header = {"date": "日期", "name": "名称", "close": "收盘价", "high": "最高价", "open": "开盘价"}
    text = bars[list(header)].rename(columns=header).to_csv(index=False)
    assert read_bars(write_file(text, encoding="gbk")).closes.tolist() == bars["close"].tolist()


def test_two_level_panels(write_file, tmp_path):
    frame = build_yfinance_frame(["AAA", "BBB"])
    frame.to_parquet(tmp_path / "panel.parquet")
    flattened = frame.set_axis(frame.columns.to_flat_index().map(str), axis=1)
    for source in (
        tmp_path / "panel.parquet",
        write_file(flattened.to_csv(), "flat.csv"),
        write_file(frame.reset_index().to_csv(), "numbered.csv"),
        write_file(frame.rename_axis(None).to_csv(), "unnamed.csv"),
    ):
        assert read_any(source).closes.to_dict("list") == frame["Close"].to_dict("list")


def test_row_numbers_are_not_prices():
    bars = generate_bars()
    frame = pd.DataFrame({"date": bars["date"], "n": range(len(bars))})
    with pytest.raises(InputError, match="found no price"):
        read_bars(frame)
    assert list(read_any(frame.assign(A=bars["open"], B=bars["close"])).closes) == ["A", "B"]


@pytest.mark.parametrize("gap", ["", "n/a", "-1"])
def test_a_very_wide_panel_with_a_gap(write_file, gap):
    frame = pd.DataFrame(np.outer(CLOSES, range(1, 251)), TIMES).add_prefix("S")
    path = write_file(frame.to_csv().replace(f",{2 * CLOSES[1]},", f",{gap},"))
    frame.iloc[1, 1] = np.nan
    pd.testing.assert_frame_equal(read_any(path).closes, frame.sort_index(axis=1), check_freq=False)
