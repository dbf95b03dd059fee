"""The usual column names of each role, best first, and how a table's names are matched to them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

# Databases change stockSymbol to stocksymbol. `candidate` is not a date.
_JOINED_WORDS = re.compile(r"^([a-z]{4,})(symbol|ticker|quantity|timestamp|time|(?<!i)date)$")


@lru_cache(maxsize=2**16)
def split_words(name: str) -> tuple[str, ...]:
    """`swaps_tokenIn` gives swaps, token, in. A trailing unit in brackets is dropped."""
    text = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    text = re.sub(r"(?<=\S)\s*[(\[][^()\[\]]*[)\]]$", "", text.strip())
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return tuple(re.findall(r"[^\W_]+", _JOINED_WORDS.sub(r"\1 \2", text)))


def to_key(name: str) -> str:
    """A name without letter case, accents and punctuation."""
    return "".join(split_words(name))


def to_keys(text: str) -> tuple[str, ...]:
    return tuple(map(to_key, text.split()))


STEP = to_keys("step round period tick bar")
DATE = to_keys("date day datum fecha 日期 交易日期 日付 날짜 일자")
TIME_OF_DAY = to_keys("timestamp datetime time timeutc zeit uhrzeit 时间")
CLOCK = to_keys(
    "timestamp unix opentime datetime date time timeutc dateutc ts epoch day createdat executedat"
    " datum zeit fecha traded created 日期 交易日期 时间 日付 날짜 일자"
)
BLOCK = to_keys("blocknumber block slot height proposal rollcall rollnumber t month year")
PERIOD = to_keys(
    "periodofreport reportperiod reportcalendarorquarter reportdate quarter rdate period asof"
)
TRADER = to_keys(
    "trader traderid account accountid wallet walletaddress user userid investor investorid agent"
    " agentid client clientid customer voter member legislator senator representative politician"
    " bioguideid"
    " insider insidername reportingowner fund fundid manager filer cik holder owner tradername"
    " accountname clientname customername investorname membername politicianname username fundname"
    " useraddress traderaddress origin txfrom swapper signer fromaddress taker from receipt"
    " recipient sender address broker brokerid participant"
)
FUND = to_keys(
    "fund fundid manager managername filingmanager filingmanagername mgrno filer cik holder"
    " institution"
)
HOLDER = (*FUND, *TRADER, "guru")
ACTION = to_keys("action side direction buysell bs vote votecast castcode choice support")
EVENT = to_keys(
    "txtype type event eventname eventtype transactiontype tradetype dealtype transaction dir"
)
SIZE = to_keys(
    "size quantity qty amount signedamount shares units volume tokenamount tokenvalue amountusd"
    " notional value contracts numberofitems"
)
ASSET = to_keys(
    "asset symbol ticker instrument cusip isin security stock pair nft market coin token poolid"
    " pool nameofissuer issuer assetid instrumentid marketid productid securityid securitycode"
    " scrip tokenaddress pooladdress pairaddress assetname securityname collection question"
    " 股票代码 证券代码 代码"
)
POSITION = to_keys("sshprnamt position holding holdings sharesheld balance weight")
CLOSE = to_keys(
    "adjclose adjustedclose close closeprice closingprice closelast price last lastprice priceusd"
    " settle mid schlusskurs schluss zuletzt kurs dernier cloture ultimo cierre 收盘价 收盘 收盤價"
    " 終値 종가"
)
BAR_FIELD = to_keys("open high low volume vol 开盘价 开盘 最高价 最高 最低价 最低 成交量")

KNOWN_KEYS = frozenset(
    (*STEP, *CLOCK, *BLOCK, *PERIOD, *HOLDER, *ACTION, *SIZE, *ASSET, *POSITION, *CLOSE, *BAR_FIELD)
) | {"source", "target", "to", "buyer", "seller"}

QUALIFIERS = frozenset(
    to_keys(
        "aggressor commission counterparty expiration expiry fee fees gas maturity next other prev"
        " previous prior quote referrer settle settlement tax update updated"
    )
)
"""Words that change the meaning of the name that they precede: `fee_asset`, `prev_close`."""


def iter_matches(
    columns: Iterable[str],
    keys: Sequence[str],
    *,
    exact: bool = False,
    qualifiers: Collection[str] = QUALIFIERS,
) -> Iterator[list[str]]:
    """Yield groups of equally good columns, in the order of `keys`.

    For each key, the columns with that name come first and then, unless `exact`, the columns
    whose name ends in it.
    """
    by_key: dict[str, list[str]] = {}
    by_suffix: dict[str, list[str]] = {}
    for column in columns:
        words = split_words(column)
        by_key.setdefault("".join(words), []).append(column)
        for start in range(1, 0 if exact else len(words)):
            if words[start - 1] in qualifiers:
                break
            by_suffix.setdefault("".join(words[start:]), []).append(column)
    for key in keys:
        if key in by_key:
            yield by_key[key]
        if len(key) > 2 and key in by_suffix:
            yield by_suffix[key]


def match_columns(columns: Iterable[str], keys: Sequence[str], *, exact: bool = False) -> list[str]:
    return next(iter_matches(columns, keys, exact=exact), [])


_TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.=/-]{0,9}")


def find_ticker_columns(columns: Sequence[str]) -> set[str]:
    """The columns of a wide panel, in which STEP, COIN and FUND are stocks and not roles."""
    tickers = set(filter(_TICKER.fullmatch, columns)) - {"DATE", "TIMESTAMP", "DATETIME"}
    if len(columns) == len(tickers):
        tickers.remove(next(iter(match_columns(columns, CLOCK)), columns[0]))
    unknown_count = sum(ticker.lower() not in KNOWN_KEYS for ticker in tickers)
    return tickers if unknown_count >= max(5, 0.75 * (len(columns) - 1)) else set()


def join_levels(levels: Sequence[Sequence[str]]) -> list[str]:
    """One name for each column of a multi-level header. Constant levels are omitted."""
    varying_levels = [level for level in levels if len(set(level)) > 1] or levels[:1]
    return [" ".join(filter(None, parts)) for parts in zip(*varying_levels, strict=True)]


def normalize_names(raw_names: Iterable[str]) -> list[str]:
    """Trim the names, and number those that are empty or repeated."""
    names: dict[str, None] = {}
    for number, raw_name in enumerate(raw_names, 1):
        name = " ".join(unicodedata.normalize("NFC", raw_name).split())
        if not name or name.startswith(("Unnamed: ", "__index_level_")):  # Written by pandas.
            name = format_unnamed_column(number)
        elif name.startswith("('"):  # Column levels that pandas flattened: ('Close', 'AAPL').
            name = " ".join(re.findall(r"'([^']*)'", name)).strip() or name
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def format_unnamed_column(number: int) -> str:
    return f"column {number}"
