"""One set of synthetic trades, written in the column layouts of public exports.

Each layout maps a column name to a function of a trade. The expected actions follow from the
trades themselves, and not from any reader.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pandas as pd

TRADE_COUNT = 120
SYMBOLS = ("ALFA", "BRVO", "CHRL")
EXCHANGE = "0x4bfb41d5b3570defd03c39a9a4d8de6bd8b8982e"
POOL_MANAGER = "0x000000000004444c5dc75cb358380d2e3de08a90"


def to_address(name, digit_count=40):
    return "0x" + sha256(str(name).encode()).hexdigest()[:digit_count]


def generate_trades():
    """`trader` trades `size` of `symbol` with `other`; `side` is 1 for a buy."""
    rng = np.random.default_rng(7)
    for index in range(TRADE_COUNT):
        first, second = rng.choice(12, 2, replace=False).tolist()
        side, size = int(rng.choice([1, -1])), int(rng.integers(1, 90)) * 10
        trader, other, symbol = to_address(first), to_address(second), str(rng.choice(SYMBOLS))
        time = datetime(2024, 1, 13, tzinfo=UTC) + timedelta(hours=5 * index, minutes=index % 7)
        yield SimpleNamespace(
            index=index,
            time=time,
            unix=int(time.timestamp()),
            iso=f"{time:%Y-%m-%d %H:%M:%S}",
            date=f"{time:%Y-%m-%d}",
            hash=to_address(f"tx{index}", 64),
            trader=trader,
            other=other,
            buyer=trader if side > 0 else other,
            seller=other if side > 0 else trader,
            symbol=symbol,
            token=to_address(symbol),
            side=side,
            size=size,
            cash=size * 3,
            is_flagged=bool(rng.integers(2)),
            category=str(rng.choice(["Self", "Spouse", "Joint"])),
        )


TRADES = list(generate_trades())


def list_order_legs(trade):
    return [(trade.trader, trade.symbol, trade.side * trade.size)]


def list_pool_legs(trade):
    return [(trade.trader, trade.token, trade.side * trade.size)]


def list_party_legs(trade):
    return [(trade.buyer, trade.symbol, trade.size), (trade.seller, trade.symbol, -trade.size)]


def list_swap_legs(trade):
    return [*list_order_legs(trade), (trade.trader, "USDC", -trade.side * trade.cash)]


def choose_by_side(if_buy, if_sell):
    """A column whose value depends on the side. Each value is a constant or a function."""

    def get_value(trade):
        value = if_buy if trade.side > 0 else if_sell
        return value(trade) if callable(value) else value

    return get_value


TRADER, OTHER, BUYER, SELLER = map(attrgetter, ("trader", "other", "buyer", "seller"))
SYMBOL, TOKEN, SIZE, CASH = map(attrgetter, ("symbol", "token", "size", "cash"))
UNIX, ISO, DATE, HASH = map(attrgetter, ("unix", "iso", "date", "hash"))


def get_outcome(trade):
    return "No" if trade.is_flagged else "Yes"


def get_outcome_side(trade):
    """The side in the traded outcome that amounts to `trade.side` in Yes."""
    return -trade.side if trade.is_flagged else trade.side


@dataclass(frozen=True)
class Export:
    columns: dict
    list_legs: Callable = list_order_legs

    def build_frame(self):
        return pd.DataFrame(
            {
                name: [value(trade) if callable(value) else value for trade in TRADES]
                for name, value in self.columns.items()
            }
        )

    def list_expected_actions(self):
        """(day, trader, asset, net signed size), sorted."""
        totals = Counter()
        for trade in TRADES:
            for trader, asset, size in self.list_legs(trade):
                totals[trade.date, trader, asset] += size
        return sorted((*key, float(size)) for key, size in totals.items())


def list_daily_actions(tape):
    columns = (tape.step, tape.trader, tape.asset, tape.side * tape.size)
    return sorted(
        (f"{tape.steps[step]:%Y-%m-%d}", tape.traders[trader], tape.assets[asset], float(size))
        for step, trader, asset, size in zip(*columns, strict=True)
    )


_UNISWAP_EVENT = {
    "evt_tx_hash": HASH,
    "evt_tx_from": TRADER,
    "evt_tx_to": to_address("router"),
    "evt_block_time": lambda t: f"{t.iso}.000 UTC",
    "evt_block_number": lambda t: 21_000_000 + 3 * t.index,
    "evt_block_date": DATE,
    "sender": to_address("router"),
    "sqrtPriceX96": 2**96,
    "tick": lambda t: 2000 + t.index % 3,
}

EXPORTS = {
    "NEPSE floorsheet": Export(
        {
            "contractId": lambda t: 7000 + t.index,
            "stockSymbol": SYMBOL,
            "buyerMemberId": BUYER,
            "sellerMemberId": SELLER,
            "contractQuantity": SIZE,
            "contractRate": 3,
            "contractAmount": CASH,
            "businessDate": DATE,
            "buyerBrokerName": lambda t: f"Broker {t.buyer[2:8]}",
            "sellerBrokerName": lambda t: f"Broker {t.seller[2:8]}",
            "tradeTime": ISO,
        },
        list_party_legs,
    ),
    "Merolagani floorsheet": Export(
        {
            "Date": DATE,
            "S.N.": lambda t: t.index + 1,
            "Transact. No.": lambda t: 2024011301000000 + t.index,
            "Symbol": SYMBOL,
            "Buyer": BUYER,
            "Seller": SELLER,
            "Quantity": SIZE,
            "Rate": 3,
            "Amount": lambda t: f"{t.cash:,.2f}",
        },
        list_party_legs,
    ),
    "Senate disclosures": Export(
        {
            "transaction_date": lambda t: f"{t.time:%m/%d/%Y}",
            "owner": attrgetter("category"),
            "ticker": SYMBOL,
            "asset_type": "Stock",
            "type": choose_by_side(
                "Purchase", lambda t: f"Sale ({'Full' if t.is_flagged else 'Partial'})"
            ),
            "amount": lambda t: f"${t.size - 5:,} - ${t.size + 5:,}",
            "senator": TRADER,
            "disclosure_date": lambda t: f"{t.time + timedelta(30):%m/%d/%Y}",
        }
    ),
    "House disclosures": Export(
        {
            "disclosure_year": 2024,
            "disclosure_date": lambda t: f"{t.time + timedelta(30):%m/%d/%Y}",
            "transaction_date": DATE,
            "owner": lambda t: "--" if t.is_flagged else t.category.lower(),
            "ticker": SYMBOL,
            "type": choose_by_side(
                "purchase", lambda t: "sale_full" if t.is_flagged else "sale_partial"
            ),
            "amount": lambda t: f"${t.size} -" if t.index % 9 == 0 else f"$0 - ${2 * t.size:,}",
            "representative": TRADER,
        }
    ),
    "NSE bulk deals": Export(
        {
            "Date ": lambda t: f"{t.time:%d-%b-%Y}".upper(),
            "Symbol ": SYMBOL,
            "Security Name ": lambda t: f"{t.symbol} Ltd",
            "Client Name ": TRADER,
            "Buy / Sell ": choose_by_side("BUY", "SELL"),
            "Quantity Traded ": SIZE,
            "Trade Price / Wght. Avg. Price ": "3.00",
            "Remarks ": "-",
        }
    ),
    "BSE bulk deals": Export(
        {
            "Deal Date": lambda t: f"{t.time:%d/%m/%Y}",
            "Security Code": SYMBOL,
            "Security Name": lambda t: f"{t.symbol} Ltd",
            "Client Name": TRADER,
            "Deal Type *": choose_by_side(lambda t: "P" if t.is_flagged else "B", "S"),
            "Quantity": SIZE,
            "Price **": "3.05",
        }
    ),
    "prediction trades": Export(
        {
            "user_id": TRADER,
            "trade_direction": lambda t: "BUY" if get_outcome_side(t) > 0 else "SELL",
            "shares": SIZE,
            "option_yes_no": get_outcome,
            "option_type": lambda t: f"Will {t.symbol} win?",
            "price": lambda t: 0.7 if t.is_flagged else 0.3,
            "timestamp": ISO,
        },
        lambda t: [(t.trader, f"Will {t.symbol} win?", t.side * t.size)],
    ),
    "Polymarket Data API": Export(
        {
            "proxyWallet": TRADER,
            "side": lambda t: "BUY" if get_outcome_side(t) > 0 else "SELL",
            "asset": lambda t: str(int(to_address((t.symbol, t.is_flagged), 64), 16)),
            "conditionId": TOKEN,
            "size": SIZE,
            "price": 0.5,
            "timestamp": UNIX,
            "title": lambda t: f"Will {t.symbol} win?",
            "outcome": get_outcome,
            "outcomeIndex": lambda t: int(t.is_flagged),
            "name": lambda t: t.trader[2:9],
        },
        list_pool_legs,
    ),
    "Polymarket OrderFilled": Export(
        {
            "timestamp": UNIX,
            "orderHash": HASH,
            "maker": TRADER,
            "taker": lambda t: EXCHANGE if t.is_flagged else t.other,
            "makerAssetId": choose_by_side("0", TOKEN),
            "takerAssetId": choose_by_side(TOKEN, "0"),
            "makerAmountFilled": choose_by_side(CASH, SIZE),
            "takerAmountFilled": choose_by_side(SIZE, CASH),
            "fee": 0,
        },
        list_pool_legs,
    ),
    "maker and taker directions": Export(
        {
            "timestamp": ISO,
            "market_id": SYMBOL,
            "maker": TRADER,
            "taker": OTHER,
            "nonusdc_side": lambda t: "token2" if t.is_flagged else "token1",
            "maker_direction": lambda t: "BUY" if get_outcome_side(t) > 0 else "SELL",
            "taker_direction": lambda t: "SELL" if get_outcome_side(t) > 0 else "BUY",
            "price": 0.5,
            "usd_amount": CASH,
            "token_amount": SIZE,
            "transactionHash": HASH,
        },
        list_party_legs,
    ),
    "Manifold bets": Export(
        {
            "id": HASH,
            "userId": TRADER,
            "contractId": SYMBOL,
            "createdTime": lambda t: t.unix * 1000,
            "amount": lambda t: get_outcome_side(t) * t.size / 2,
            "shares": lambda t: get_outcome_side(t) * t.size,
            "outcome": lambda t: get_outcome(t).upper(),
            "probBefore": 0.5,
            "probAfter": 0.5,
            "isRedemption": False,
        }
    ),
    "Etherscan token holder export": Export(
        {
            "Txhash": HASH,
            "Blockno": lambda t: 19_000_000 + 2 * t.index,
            "UnixTimestamp": UNIX,
            "DateTime (UTC)": ISO,
            "From": SELLER,
            "To": BUYER,
            "TokenValue": SIZE,
            "USDValueDayOfTx": lambda t: f"${t.cash}",
            "ContractAddress": TOKEN,
            "TokenName": lambda t: f"{t.symbol} token",
            "TokenSymbol": SYMBOL,
        },
        list_party_legs,
    ),
    "Ethereum ETL transfers": Export(
        {
            "token_address": SYMBOL,
            "from_address": SELLER,
            "to_address": BUYER,
            "value": SIZE,
            "transaction_hash": HASH,
            "log_index": lambda t: t.index % 5,
            "block_timestamp": lambda t: f"{t.iso} UTC",
        },
        list_party_legs,
    ),
    "Hyperliquid trade history": Export(
        {
            "Account": TRADER,
            "Coin": SYMBOL,
            "Execution Price": 3.5,
            "Size Tokens": SIZE,
            "Size USD": CASH,
            "Side": choose_by_side("BUY", "SELL"),
            "Timestamp IST": lambda t: f"{t.time:%d-%m-%Y %H:%M}",
            "Start Position": 0,
            "Direction": choose_by_side("Close Short", "Open Short"),
            "Transaction Hash": HASH,
            "Timestamp": "1.71E+12",
        }
    ),
    "Hyperliquid API fills": Export(
        {
            "user": TRADER,
            "coin": SYMBOL,
            "px": 3.5,
            "sz": SIZE,
            "side": choose_by_side("B", "A"),
            "time": lambda t: t.unix * 1000,
            "startPosition": 0,
            "dir": choose_by_side("Open Long", "Close Long"),
            "hash": HASH,
            "feeToken": "USDC",
        }
    ),
    "position changes": Export(
        {
            "timestamp": UNIX,
            "account": TRADER,
            "indexToken": SYMBOL,
            "isLong": attrgetter("is_flagged"),
            "event": lambda t: f"{'In' if t.is_flagged == (t.side > 0) else 'De'}creasePosition",
            "sizeDelta": SIZE,
        }
    ),
    "Uniswap v2 events": Export(
        {
            "timestamp": UNIX,
            "contract_address": TOKEN,
            "sender": to_address("router"),
            "to": TRADER,
            "amount0In": choose_by_side(0, SIZE),
            "amount1In": choose_by_side(CASH, 0),
            "amount0Out": choose_by_side(SIZE, 0),
            "amount1Out": choose_by_side(0, CASH),
        },
        list_pool_legs,
    ),
    "Uniswap v3 events": Export(
        {
            "contract_address": TOKEN,
            **_UNISWAP_EVENT,
            "amount0": lambda t: -t.side * t.size,
            "amount1": lambda t: t.side * t.cash,
            "recipient": OTHER,
        },
        list_pool_legs,
    ),
    "Uniswap v4 events": Export(
        {
            "contract_address": POOL_MANAGER,
            **_UNISWAP_EVENT,
            "amount0": lambda t: t.side * t.size,
            "amount1": lambda t: -t.side * t.cash,
            "id": TOKEN,
            "fee": 500,
        },
        list_pool_legs,
    ),
    "Dune v1 dex.trades": Export(
        {
            "block_time": ISO,
            "token_a_symbol": choose_by_side(SYMBOL, "USDC"),
            "token_b_symbol": choose_by_side("USDC", SYMBOL),
            "token_a_amount": choose_by_side(SIZE, CASH),
            "token_b_amount": choose_by_side(CASH, SIZE),
            "usd_amount": CASH,
            "trader_a": TRADER,
        },
        list_swap_legs,
    ),
    "Dune dex.trades": Export(
        {
            "block_month": "2024-01-01",
            "block_date": lambda t: pd.Timestamp(t.date, tz="UTC"),
            "block_time": attrgetter("time"),
            "token_bought_symbol": choose_by_side(SYMBOL, "USDC"),
            "token_sold_symbol": choose_by_side("USDC", SYMBOL),
            "token_bought_amount": choose_by_side(SIZE, CASH),
            "token_sold_amount": choose_by_side(CASH, SIZE),
            "amount_usd": CASH,
            "taker": to_address("router"),
            "maker": OTHER,
            "tx_from": TRADER,
            "tx_to": to_address("router"),
        },
        list_swap_legs,
    ),
    "Curve TokenExchange": Export(
        {
            "buyer": TRADER,
            "sold_id": choose_by_side(1, 0),
            "tokens_sold": choose_by_side(CASH, SIZE),
            "bought_id": choose_by_side(0, 1),
            "tokens_bought": choose_by_side(SIZE, CASH),
            "event": "TokenExchange",
            "address": TOKEN,
            "timestamp": UNIX,
        },
        lambda t: [
            (t.trader, f"0 {t.token}", t.side * t.size),
            (t.trader, f"1 {t.token}", -t.side * t.cash),
        ],
    ),
    "Solscan DeFi activities": Export(
        {
            "Signature": HASH,
            "Block Time": UNIX,
            "Human Time": lambda t: f"{t.time:%Y-%m-%dT%H:%M:%S}.000Z",
            "Action": "TOKEN SWAP",
            "From": TRADER,
            "Token1": choose_by_side(to_address("USDC"), TOKEN),
            "Amount1": choose_by_side(CASH, SIZE),
            "TokenDecimals1": 6,
            "Token2": choose_by_side(TOKEN, to_address("USDC")),
            "Amount2": choose_by_side(SIZE, CASH),
            "TokenDecimals2": 6,
            "Value": CASH,
        },
        lambda t: [*list_pool_legs(t), (t.trader, to_address("USDC"), -t.side * t.cash)],
    ),
    "SEC insider transactions": Export(
        {
            "ACCESSION_NUMBER": HASH,
            "FILING_DATE": lambda t: f"{t.time + timedelta(2):%d-%b-%Y}".upper(),
            "ISSUERTRADINGSYMBOL": SYMBOL,
            "RPTOWNERCIK": TRADER,
            "TRANS_DATE": lambda t: f"{t.time:%d-%b-%Y}".upper(),
            "TRANS_CODE": choose_by_side("P", "S"),
            "TRANS_SHARES": SIZE,
            "TRANS_PRICEPERSHARE": 3.5,
            "TRANS_ACQUIRED_DISP_CD": choose_by_side("A", "D"),
        }
    ),
    "OpenInsider": Export(
        {
            "X": "M",
            "Filing Date": lambda t: f"{t.time + timedelta(2):%Y-%m-%d %H:%M:%S}",
            "Trade Date": DATE,
            "Ticker": SYMBOL,
            "Insider Name": TRADER,
            "Title": "CEO",
            "Trade Type": choose_by_side(
                "P - Purchase", lambda t: "S - Sale" + "+OE" * t.is_flagged
            ),
            "Price": "$3.50",
            "Qty": lambda t: f"{t.side * t.size:+,}",
            "Owned": "1,000,000",
            "Value": lambda t: f"{'+' if t.side > 0 else '-'}${t.cash:,}",
        }
    ),
    "ARK daily trades": Export(
        {
            "date": lambda t: f"{t.time:%m/%d/%Y}",
            "fund": TRADER,
            "direction": choose_by_side("Buy", "Sell"),
            "ticker": SYMBOL,
            "cusip": lambda t: t.token[2:11],
            "shares": SIZE,
            "% of etf": 0.05,
        }
    ),
}
