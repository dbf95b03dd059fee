"""Parsing `KEY=VALUE` arguments."""

from collections.abc import Collection, Iterable
from typing import Any

from herdlab.core.errors import InputError, suggest_name


def parse_assignments(
    flag: str, items: Iterable[str] | None, known_keys: Collection[str] = ()
) -> dict[str, Any]:
    """The values of a repeated flag such as `--set`, by key. Empty `known_keys` allows any key."""
    assignments = {}
    for item in items or ():
        key, text = _split_assignment(flag, item)
        if known_keys and key not in known_keys:
            raise InputError(f"{flag} {key}: unknown key", hint=suggest_name(key, known_keys))
        assignments[key] = _parse_value(text)
    return assignments


def parse_list_assignments(flag: str, items: Iterable[str] | None) -> dict[str, list[Any]]:
    """Parse each `KEY=A,B,C`: a TOML array without its brackets, or comma-separated text."""
    assignments = {}
    for item in items or ():
        key, text = _split_assignment(flag, item)
        if key in assignments:
            raise InputError(f"{flag} {item}: duplicate key", hint="give it once, as KEY=A,B,C")
        values = _parse_value(f"[{text}]")
        is_array = isinstance(values, list)
        assignments[key] = values if is_array else [*map(_parse_value, text.split(","))]
    return assignments


def _split_assignment(flag: str, item: str) -> tuple[str, str]:
    key, _, text = (part.strip() for part in item.partition("="))
    if not (key and text):
        example = f"{key or 'NAME'}={5 if flag == '--persona' else 'VALUE'}"
        raise InputError(f"{flag} must be KEY=VALUE", value=item, hint=f"write {example}")
    return key, text


def _parse_value(text: str) -> Any:
    """A TOML value, or else plain text."""
    from herdlab.core.validation import parse_toml

    try:
        return parse_toml(f"value = {text}")["value"]
    except InputError:
        return text.strip()
