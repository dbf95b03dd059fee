"""What is known about particular sources, where the usual column names would not read them right.

A source whose columns have usual names needs no entry. Columns are given as keys (see
`names.to_key`), and also match as the end of a longer name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class SourceFormat:
    """The conventions of one source. A table has the first format whose conditions it meets.

    Attributes:
        name: Shown in the read report.
        columns: Condition: space-separated columns that are all present.
        absent_columns: Condition: space-separated columns of which none is present.
        patterns: Condition: for a column, a regular expression that most of its values match.
        roles: For a role, space-separated columns that are tried before the usual names.
        required_roles: Roles without which the trades would be wrong.
        actions: The meaning of action codes; "*" stands for every other code.
        excluded_rows: For a column, a regular expression for values that mark a row as no trade
            or no shareholding.
        is_trader_signed: `amount0` and `amount1` are positive if the trader receives them.
        cash_token: A token that is the unit of account, and not an asset.
    """

    name: str
    columns: str
    absent_columns: str = ""
    patterns: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    required_roles: tuple[str, ...] = ()
    actions: Mapping[str, str] = field(default_factory=dict)
    excluded_rows: Mapping[str, str] = field(default_factory=dict)
    is_trader_signed: bool = False
    cash_token: str | None = None


_HEX = r"(0x|\\x)?[0-9a-f]"
_TRUE_IS_BUY = {"true": "buy", "false": "sell", "1": "buy", "0": "sell"}

# Uniswap/v4-subgraph, src/mappings/swap.ts: unlike in v3, a negative amount enters the pool. The
# subgraph, which has `origin` and `amountUSD`, converts to the signs of v3.
_UNISWAP_V4 = SourceFormat(
    "Uniswap v4 Swap events",
    columns="amount0 amount1",
    absent_columns="recipient origin amountusd",
    roles={"asset": "poolid id"},
    required_roles=("asset",),
    is_trader_signed=True,
)

SOURCE_FORMATS = (
    replace(_UNISWAP_V4, columns="amount0 amount1 fee", patterns={"id": _HEX + "{40,64}"}),
    replace(_UNISWAP_V4, patterns={"poolid": _HEX + "{64}"}),
    replace(
        _UNISWAP_V4, patterns={"contractaddress": ".x000000000004444c5dc75cb358380d2e3de08a90"}
    ),
    # In a v2 Swap event, `sender` is the router and `to` receives the output.
    SourceFormat(
        "Uniswap v2 Swap events",
        columns="amount0in amount1out sender to",
        absent_columns="origin from fromaddress trader account wallet user",
        roles={"trader": "to"},
    ),
    # duneanalytics/spellbook, dex.trades of Dune v1: token a is the one received.
    SourceFormat(
        "Dune v1 dex.trades",
        columns="tokenaamount tokenbamount",
        roles={
            "trader": "txfrom tradera",
            "token in": "tokenbaddress tokenbsymbol",
            "token out": "tokenaaddress tokenasymbol",
            "token in name": "tokenbsymbol",
            "token out name": "tokenasymbol",
            "amount in": "tokenbamount",
            "amount out": "tokenaamount",
        },
    ),
    # Coins are numbered within each pool.
    SourceFormat(
        "Curve TokenExchange events",
        columns="soldid boughtid tokenssold tokensbought",
        roles={
            "trader": "txfrom buyer",
            "pool": "contractaddress pool address",
            "token in": "soldid",
            "token out": "boughtid",
            "amount in": "tokenssold",
            "amount out": "tokensbought",
        },
    ),
    SourceFormat(
        "Solscan DeFi activities",
        columns="token1 amount1 token2 amount2",
        absent_columns="amount0 token0",
        patterns={"token1": "[0-9a-z]{32,44}"},
        roles={
            "event": "action activitytype",
            "token in": "token1",
            "token out": "token2",
            "amount in": "amount1",
            "amount out": "amount2",
        },
    ),
    # Polymarket/ctf-exchange, Trading.sol: the maker pays the maker asset; asset 0 is collateral.
    SourceFormat(
        "Polymarket OrderFilled events",
        columns="maker makerassetid takerassetid",
        roles={
            "trader": "maker",
            "counterparty": "taker",
            "token in": "makerassetid",
            "token out": "takerassetid",
            "amount in": "makeramountfilled",
            "amount out": "takeramountfilled",
        },
        cash_token="0",
    ),
    SourceFormat(
        "0x order fills",
        columns="maker makertoken takertoken",
        roles={
            "trader": "maker",
            "counterparty": "taker",
            "token in": "makertoken",
            "token out": "takertoken",
            "amount in": "makertokenfilledamount makertokenamount makeramount",
            "amount out": "takertokenfilledamount takertokenamount takeramount",
        },
    ),
    # `asset` is the token of one outcome, and `conditionId` is the question.
    SourceFormat(
        "Polymarket Data API trades",
        columns="proxywallet conditionid outcome",
        roles={"trader": "proxywallet", "asset": "conditionid"},
        excluded_rows={"type": "split|merge|redeem|reward|conversion"},
    ),
    # manifoldmarkets/manifold, common/src/bet.ts: `shares` is negative in a sale.
    SourceFormat(
        "Manifold bets",
        columns="contractid outcome probbefore",
        roles={"trader": "userid", "asset": "contractid", "answer": "answerid", "size": "shares"},
        excluded_rows={"isredemption": "true", "isante": "true"},
    ),
    # Hyperliquid's API notation: B is a bid or buy, A an ask or sale.
    SourceFormat(
        "Hyperliquid fills",
        columns="coin px sz",
        roles={"size": "sz"},
        actions={"a": "sell", "b": "buy"},
    ),
    SourceFormat(
        "perpetual position changes",
        columns="islong",
        absent_columns="side direction",
        roles={"action": "islong", "size": "sizedelta sizedeltausd", "asset": "indextoken"},
        actions=_TRUE_IS_BUY,
    ),
    SourceFormat(
        "trades with a buy flag",
        columns="isbuy",
        absent_columns="side",
        roles={"action": "isbuy", "asset": "mint"},
        actions=_TRUE_IS_BUY,
    ),
    SourceFormat(
        "fills with a buyer-is-maker flag",
        columns="maker taker isbuyermaker",
        roles={"action": "isbuyermaker"},
        actions=_TRUE_IS_BUY,
    ),
    *(
        SourceFormat(
            "totals bought and sold",
            columns=f"buy{unit} sell{unit}",
            absent_columns="side action buytoken selltoken",
            roles={"size": f"buy{unit}", "size sold": f"sell{unit}"},
        )
        for unit in ("quantity", "qty", "shares", "volume")
    ),
    SourceFormat(
        "Etherscan transactions",
        columns="from to valuein valueout",
        roles={"size": "valuein", "size out": "valueout"},
        excluded_rows={"status": "error.*"},
    ),
    SourceFormat("Etherscan API", columns="from to iserror", excluded_rows={"iserror": "1"}),
    # SEC Form 4: P and S are market trades. Other codes are grants, exercises, gifts and so on.
    SourceFormat(
        "SEC insider transactions",
        columns="transcode transdate",
        roles={
            "trader": "rptownercik rptownername",
            "time": "transdate",
            "asset": "issuertradingsymbol issuercik",
            "action": "transcode",
            "size": "transshares",
            "price": "transpricepershare",
        },
        actions={"p": "buy", "s": "sell", "*": "skip"},
    ),
    SourceFormat(
        "OpenInsider trades",
        columns="tradetype",
        patterns={"tradetype": "[a-z] - .*"},
        actions={"P - Purchase": "buy", "S - Sale": "sell", "S - Sale+OE": "sell", "*": "skip"},
    ),
    # SEC Form 13F: an option is listed under the CUSIP of its underlying, and PRN is the principal
    # amount of a bond.
    *(
        SourceFormat(
            "SEC Form 13F",
            columns=column,
            absent_columns="side action",
            excluded_rows={"putcall": "put|call", "sshprnamttype": "prn"},
        )
        for column in ("sshprnamt", "cusip putcall")
    ),
)

NULL_ADDRESSES = (f"0x{'0' * 40}", f"0x{'0' * 36}dead")
"""The sender of minted tokens and the recipient of burned ones."""

SETTLEMENT_CONTRACTS = (
    "0x4bfb41d5b3570defd03c39a9a4d8de6bd8b8982e",
    "0xc5d563a36ae78145c45a50134d48a1215220f80a",
    "0xe111180000d2663c0091e4f400237545b87b996b",
)
"""Polymarket's exchanges. Each taker order is also logged as a fill whose taker is the exchange."""

BAR_COLUMN_ORDERS = {
    "Binance, Bybit, Kraken, OKX or MetaTrader": "open high low close",
    "Coinbase": "low high open close",
    "Bitfinex or KuCoin": "open close high low",
    "Gate": "volume close high low open",
}
"""For bars without a header, the columns that follow the time."""
