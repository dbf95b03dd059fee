"""Reading and validating TOML settings, with one-line errors."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from herdlab.core.errors import InputError, SettingError, suggest_name
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import UNSET

MAX_TEXT_LENGTH = 5_000_000
MAX_KEY_PART_COUNT = 32
"""tomllib takes time and memory quadratic in the number of a key's dotted parts."""
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_OVERLONG_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_KEY_PART_COUNT}}}")

M = TypeVar("M", bound=BaseModel)


class Settings(BaseModel):
    """A table of settings: immutable, finite, and with no unknown key."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool):
            allowed_types = list(_iter_types(cls.model_fields[str(info.field_name)].annotation))
            if (int in allowed_types or float in allowed_types) and bool not in allowed_types:
                raise ValueError(f"should be a number, got {str(value).lower()}")
        return value


def to_builtin_types(value: Any) -> Any:
    """Convert NumPy scalars and arrays to Python numbers and lists, at any depth."""
    if isinstance(value, Mapping):
        return {key: to_builtin_types(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_builtin_types, value))
    return value.tolist() if hasattr(value, "tolist") else value


def read_text(path: Path) -> str:
    """Read a scenario, persona or template."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_LENGTH + 1)
    except OSError as error:
        raise InputError(str(error.strerror), context=path, hint="check the path") from None
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text", context=path, hint="save it as UTF-8") from None
    if len(text) > MAX_TEXT_LENGTH:
        message = f"over the limit of {MAX_TEXT_LENGTH:,} characters"
        raise InputError(message, context=path, hint="shorten it")
    return text


def parse_toml(text: str) -> dict[str, Any]:
    if match := _OVERLONG_KEY.search(text):
        line_number = text.count("\n", 0, match.start()) + 1
        raise InputError(
            f"line {line_number} has a key over the limit of {MAX_KEY_PART_COUNT} dotted parts",
            hint="shorten it",
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = "write key = value, with text in quotes"
        raise InputError(f"not valid TOML: {to_single_line(error)}", hint=hint) from None


def validate_settings(model: type[M], values: object, *, extra_keys: tuple[str, ...] = ()) -> M:
    """Build `model` from `values`, or raise a `SettingError` for the first invalid key.

    `extra_keys` are valid keys that the caller handles; they are only used in suggestions.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A mistyped key also makes the correct one missing; the typo is the cause.
        detail = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
    location, value, hint = detail["loc"], UNSET, None
    # A union appends the name of each type that it tried.
    if detail["type"] != "extra_forbidden":
        location = tuple(part for part in location if not _is_type_name(part))
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")
    if detail["type"] == "extra_forbidden":
        known_keys = [*_list_keys(model, location[:-1]), *extra_keys]
        message, hint = "unknown key", suggest_name(str(location[-1]), known_keys)
    elif detail["type"] == "missing":
        message, hint = "missing", "add it"
    elif detail["type"] == "value_error":
        cause = detail["ctx"]["error"]
        message = cause.format_message() if isinstance(cause, InputError) else str(cause)
    elif detail["type"] in ("too_short", "too_long"):
        message = detail["msg"].replace("Tuple ", "").replace(" after validation", "")
    else:
        expected = detail["msg"].removeprefix("Input ").replace("valid tuple", "list")
        message, value = expected[0].lower() + expected[1:], detail["input"]
    raise SettingError(message, parameter=key or None, value=value, hint=hint)


def _is_type_name(part: int | str) -> bool:
    return part in ("float", "int", "str", "bool", "constrained-float") or "[" in str(part)


def _list_keys(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            field_types = _iter_types(model.model_fields[part].annotation)
            model = next((type_ for type_ in field_types if issubclass(type_, BaseModel)), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _iter_types(annotation: Any) -> Iterator[type]:
    """The classes that an annotation names, such as `int` and `NoneType` in `list[int] | None`."""
    if isinstance(annotation, type):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_types(argument)
