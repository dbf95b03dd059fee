"""Removing the names and dates from which a model could recognise a real price path."""

import re
from collections.abc import Sequence
from functools import lru_cache

OPENING_PRICE = 100.0

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?\b"
_YEAR = r"(?:19|20)\d\d\b"
_DATE = re.compile(
    rf"\b(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)\b"
    rf"|(?i:{_DAY} (?:of )?{_MONTH}|{_MONTH}\.? {_DAY}|{_MONTH}(?= {_YEAR}))(?:,? {_YEAR})?"
    rf"|(?!May)(?!Mar\b){_MONTH}|(?<![$.,]){_YEAR}(?![.,]\d))"
)
_QUOTE_CURRENCY = re.compile(r"(?<=\w\w)[-/_]?(?:USD[TC]?|EUR)$", re.IGNORECASE)


class Anonymizer:
    def __init__(self, assets: Sequence[str], hidden_names: Sequence[str]) -> None:
        self.asset_names = [f"Asset {number}" for number in range(1, len(assets) + 1)]
        self._aliases = dict.fromkeys((word.lower() for word in hidden_names), "[name]")
        for asset, name in zip(assets, self.asset_names, strict=True):
            self._aliases.setdefault(_QUOTE_CURRENCY.sub("", asset).lower(), name)
            self._aliases[asset.lower()] = self._aliases[name.lower()] = name
        # A short ticker, such as A or ON, is also a word, so it matches only in upper case.
        words = sorted(filter(None, self._aliases), key=len, reverse=True)
        patterns = (f"(?i:{re.escape(w)})" if len(w) > 2 else re.escape(w.upper()) for w in words)
        self._pattern = re.compile(rf"(?<!\w)(?:{'|'.join(patterns)})(?!\w)")

    def anonymize_text(self, text: str) -> str:
        text = self._pattern.sub(lambda word: self._aliases.get(word[0].lower(), "[name]"), text)
        return _DATE.sub("[date]", text)


@lru_cache(maxsize=64)
def get_anonymizer(assets: tuple[str, ...], hidden_names: tuple[str, ...]) -> Anonymizer:
    return Anonymizer(assets, hidden_names)
