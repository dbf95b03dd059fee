"""The vocabulary of trade sides: words for buying and selling, and for prediction outcomes."""

from herdlab.tables import names
from herdlab.tables.table import Table

SKIP = 2
"""The code of an event that is not a trade. Buy, hold and sell are 1, 0 and -1."""
_CODE_BY_ACTION = {"buy": 1, "hold": 0, "sell": -1, "skip": SKIP}
_SYNONYMS = {
    "buy": "buy b bought bot buys buyer purchase purchased p long cover buytoopen buytoclose"
    " buytocover openlong closeshort shortlong kauf 买入 1",
    "hold": "hold h held wait flat neutral 0",
    "sell": "sell s sold sld sells seller sale salefull salepartial short sellshort shortsell"
    " selltoopen selltoclose closelong openshort longshort verkauf 卖出 -1",
    "skip": "mint burn collect deposit withdraw withdrawal transfer dividend interest fee sync"
    " addliquidity removeliquidity exchange receive redeem split merge",
}
_CODE_BY_WORD = {
    word: _CODE_BY_ACTION[action] for action, words in _SYNONYMS.items() for word in words.split()
}
_ACTION_BY_VOTE = {
    **dict.fromkeys(("yea", "aye", "yes", "for", "bid", "in", "acquired"), "buy"),
    **dict.fromkeys(("nay", "no", "against", "ask", "out", "disposed"), "sell"),
}

POSITIVE_OUTCOMES = ("yes", "up", "token1")
NEGATIVE_OUTCOMES = ("no", "down", "token2")
"""In a binary market, to buy one outcome is to sell the other."""
OPENING_PATTERN = ".*(open|increase|entry).*"
CLOSING_PATTERN = ".*(close|decrease|reduce|exit|liquidat).*"


def normalize_word(text: str) -> str:
    text = text.strip().replace("\u2212", "-").casefold()
    try:
        return f"{float(text):.15g}"
    except ValueError:
        return names.to_key(text) if any(map(str.isalpha, text)) else text


def look_up_actions(table: Table, texts: list[str]) -> list[int | None]:
    """The code of each text, by the `map` option, the source format or the usual words."""
    overrides = {**table.source_format.actions, **table.options.map}
    codes = {normalize_word(text): _CODE_BY_ACTION[action] for text, action in overrides.items()}
    if "*" not in codes:
        codes = _CODE_BY_WORD | codes
    return [codes.get(normalize_word(text), codes.get("*")) for text in texts]


def sample_actions(table: Table, column: str) -> set[int | None]:
    return set(look_up_actions(table, list(set(table.sample_values(column)))))


def suggest_mapping(unknown_words: list[str], known_codes: set[int | None]) -> list[str]:
    """An example of the `map` option for the user to confirm, as CODE=ACTION items."""
    votes = [_ACTION_BY_VOTE.get(normalize_word(word)) for word in unknown_words]
    unused = (
        a for a in ("buy", "sell") if a not in votes and _CODE_BY_ACTION[a] not in known_codes
    )
    return [
        f"{word[:60]}={vote or next(unused, 'skip')}"
        for word, vote in zip(unknown_words, votes, strict=True)
    ]
