"""A prompt template: all the text of an LLM trader's prompts, as a TOML file.

A template can only substitute values for `$name` placeholders, so an untrusted one is safe.
"""

import string
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from herdlab.agents.prompting.cues import LEVELS, Cue
from herdlab.agents.prompting.persona import BUILTIN_DIRECTORY, TextReader, read_named_file
from herdlab.core.errors import InputError, SettingError, error_context, suggest_name
from herdlab.core.validation import parse_toml

DEFAULT_TEMPLATE = "default"
MAX_CHARACTERS = 20_000
MAX_PLACEHOLDERS = 30

_DIRECTORY = BUILTIN_DIRECTORY / "templates"
_TRAITS = ("persona", "options", "risk", "herding", "horizon", "usual_size")

PLACEHOLDERS: dict[str, dict[str, tuple[str, ...]]] = {
    "choice": {"system": ("persona", "options", "terms"), "question": ("situation", "options")},
    "reasoned": {
        "system": (*_TRAITS, "fields", "terms"),
        "question": ("step", "last_step", "situation", "options"),
        "example": ("situation", "options"),
        "inline_example": ("situation", "action", "reason"),
    },
    "terms": {
        **dict.fromkeys(("book", "call", "sequential"), ()),
        "interest": ("rate",),
        "dividend": ("asset", "mean"),
        "dividend_choice": ("asset", "values", "mean"),
        "dividend_random": ("asset", "mean"),
        "redemption": ("asset", "value", "last_step"),
        "signal": ("accuracy",),
        "forecast_pricing": ("rate", "dividend", "max_forecast"),
    },
    "tools": {
        "tool": ("name", "description", "arguments"),
        "result": ("name", "arguments", "result"),
        "exhausted": (),
    },
    "fields": {
        **dict.fromkeys(("reason", "size", "cancel", "note", "post", "other_orders"), ()),
        "action": ("options",),
        "asset": ("assets",),
        "limit_price": ("lifetime",),
        "auction_price": ("lifetime",),
        "quantity": (),
        "forecast_now": (),
        "forecast": ("steps",),
        "tool_call": ("tools", "max_calls"),
        "custom": ("description", "type"),
    },
    "types": {
        **dict.fromkeys(("number", "integer", "boolean", "text"), ()),
        "choice": ("options",),
        "min": ("min",),
        "max": ("max",),
    },
    "lines": {
        "market": ("asset", "price", "worth", "units"),
        "prices": ("asset", "prices"),
        "never_traded": ("asset",),
        "no_trade": ("asset",),
        **dict.fromkeys(("best_bid", "best_ask"), ("price",)),
        **dict.fromkeys(("no_bid", "no_ask"), ()),
        "signal_high": (),
        "signal_low": (),
        "first_turn": (),
        "turns": ("actions",),
        "cash": ("cash",),
        "halted": (),
        "headline": ("text",),
        "post": ("author", "text"),
        "order": ("side", "asset", "price"),
        "notice": ("text",),
        "memory": ("step", "actions", "note"),
        "forecast_memory": ("step", "price", "target_step"),
    },
    "figures": {
        "trend": ("change", "steps"),
        "value": ("change",),
        "news": ("change",),
        "profit": ("change",),
        "crowd": ("buyers", "sellers", "holders"),
    },
    "risk": dict.fromkeys(("low", "medium", "high"), ()),
    "herding": dict.fromkeys(("low", "medium", "high"), ()),
    **{cue: dict.fromkeys(names, ()) for cue, names in LEVELS.items()},
    "news": dict.fromkeys((*LEVELS["news"], "headline"), ()),
}
"""The allowed placeholders, by table and key."""

Formatter = Callable[..., str]


class Template:
    """`formatters[table][key](name=value)` returns text; `phrases[cue][level]` is a sentence."""

    def __init__(self, texts: dict[str, dict[str, str]]) -> None:
        self.formatters = formatters = {
            table: {key: _compile_formatter(text) for key, text in entries.items()}
            for table, entries in texts.items()
        }
        self.placeholders = {
            table: {key: string.Template(text).get_identifiers() for key, text in entries.items()}
            for table, entries in texts.items()
        }
        self.phrases: dict[Cue, dict[int, str]] = {
            cue: {level: formatters[cue][name]() for name, level in names.items()}
            for cue, names in LEVELS.items()
        }
        self.headline_phrase = (
            formatters["news"]["headline"]() if "headline" in texts["news"] else None
        )
        """Replaces `news.none` beside a headline. None in a format 1 run file's template."""


def load_template(name: str, reader: TextReader) -> Template:
    """Load the template `name`. The keys that it omits come from the default template."""
    layers = [read_named_file("template", n, _DIRECTORY, reader) for n in (DEFAULT_TEMPLATE, name)]
    with error_context(name):
        return _parse_template(*layers)


@lru_cache(maxsize=64)
def _parse_template(*layers: str) -> Template:
    # An older run file stores a default template without the keys of later features.
    texts = _parse_layer((_DIRECTORY / f"{DEFAULT_TEMPLATE}.toml").read_text("utf-8"))
    del texts["news"]["headline"]
    for layer in layers:
        for table, entries in _parse_layer(layer).items():
            texts[table] |= entries
    return Template(texts)


def _parse_layer(layer: str) -> dict[str, dict[str, str]]:
    tables = parse_toml(layer)
    for table, texts in tables.items():
        if table not in PLACEHOLDERS or not isinstance(texts, dict):
            hint = suggest_name(table, PLACEHOLDERS)
            raise SettingError("unknown table", parameter=table, hint=hint)
        for key, text in texts.items():
            with error_context(f"{table}.{key}"):
                if key not in PLACEHOLDERS[table]:
                    raise InputError("unknown key", hint=suggest_name(key, PLACEHOLDERS[table]))
                _check_text(text, PLACEHOLDERS[table][key])
    return tables


def _check_text(text: Any, allowed: tuple[str, ...]) -> None:
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise InputError(f"must be text in quotes, of at most {MAX_CHARACTERS:,} characters")
    if text.replace("$$", "").count("$") > MAX_PLACEHOLDERS:
        raise InputError(f"has over {MAX_PLACEHOLDERS} placeholders", hint="use fewer")
    source = string.Template(text)
    if not source.is_valid():
        raise InputError("has a $ with no name after it", hint="write $$ for a dollar sign")
    for name in source.get_identifiers():
        if name not in allowed:
            raise InputError(f"unknown placeholder ${name}", hint=suggest_name(name, allowed))


def _compile_formatter(text: str) -> Formatter:
    text = text.strip()
    # str.format is fast but can access attributes, so the template's own braces are escaped.
    parts, position = [], 0
    for match in string.Template.pattern.finditer(text):
        name = match["named"] or match["braced"]
        parts += [_escape_braces(text[position : match.start()]), f"{{{name}}}" if name else "$"]
        position = match.end()
    return "".join([*parts, _escape_braces(text[position:])]).format


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
