"""Typed fields that a scenario adds to an LLM trader's reply."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from herdlab.agents.prompting.cues import normalize_keywords
from herdlab.core.validation import Settings

MAX_MAGNITUDE = 10**12
MAX_TEXT_LENGTH = 500

_NAME = re.compile(r"(?!model_|forecast_\d+$)[A-Za-z]\w{0,59}", re.ASCII)
_BUILTIN_NAMES = (
    *("reason", "tool_call", "action", "size", "quantity", "limit_price", "asset"),
    *("other_orders", "cancel", "note", "post", "private_signal", "hidden_state", "turn"),
    *("constraints", "is_auction", "build_decoding_schema"),
)


class ReplyField(Settings):
    type: Literal["number", "integer", "boolean", "text", "choice"] = "number"
    """The type of the value. Setting `options` implies `choice`."""
    description: str = Field(min_length=1, max_length=2_000)
    """What the model is asked for."""
    min: float | None = Field(None, ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)
    """The lowest valid number or integer."""
    max: float | None = Field(None, ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)
    """The highest valid number or integer."""
    options: tuple[str, ...] = Field((), max_length=100)
    """The valid values of a choice."""

    @model_validator(mode="before")
    @classmethod
    def _infer_type(cls, values: Any) -> Any:
        has_options = isinstance(values, dict) and values.get("options")
        return {"type": "choice"} | values if has_options else values

    @model_validator(mode="after")
    def _check_constraints(self) -> Self:
        if (self.type == "choice") != bool(self.options):
            raise ValueError('type = "choice" and `options` require each other')
        if self.type not in ("number", "integer") and (self.min, self.max) != (None, None):
            raise ValueError(f"`min` and `max` do not apply to the type {self.type!r}")
        low, high = self.bounds
        if low > high or (self.type == "integer" and -(-low // 1) > high):
            raise ValueError(f"no {self.type} is between min = {low:g} and max = {high:g}")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        low = -MAX_MAGNITUDE if self.min is None else self.min
        return low, MAX_MAGNITUDE if self.max is None else self.max

    def build_annotation(self) -> Any:
        """Return the field's type. Bounds are validators, since some providers reject them."""
        if self.type == "boolean":
            return bool
        if self.type == "text":
            return Annotated[str, AfterValidator(lambda text: text[:MAX_TEXT_LENGTH])]
        if self.type == "choice":
            return build_option_type(self.options)
        low, high = self.bounds

        def check_bounds(value: float) -> float:
            if not low <= value <= high:
                raise ValueError(f"should be from {low:g} to {high:g}")
            return value

        number: Any = int if self.type == "integer" else float
        return Annotated[number, AfterValidator(check_bounds), BeforeValidator(reject_boolean)]

    def build_constraints(self) -> dict[str, float]:
        """Return the JSON schema keywords that constrain an embedded model to valid values."""
        if self.type in ("number", "integer"):
            return dict(zip(("minimum", "maximum"), self.bounds, strict=True))
        return {}


def build_option_type(options: tuple[str, ...]) -> Any:
    """Return a literal type that accepts each of `options` in any letter case."""
    names = {name.lower(): name for name in options}

    def match_option(name: Any) -> Any:
        return name if name in options else names.get(str(normalize_keywords(name)), name)

    return Annotated[Literal[options], BeforeValidator(match_option)]


def reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _check_name(name: str) -> str:
    if name in _BUILTIN_NAMES or hasattr(BaseModel, name) or not _NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is reserved or invalid; use letters, digits and underscores, "
            "such as 'confidence'"
        )
    return name


def _check_names(fields: dict[str, ReplyField]) -> dict[str, ReplyField]:
    return {_check_name(name): field for name, field in fields.items()}


ReplyFields = Annotated[dict[str, ReplyField], Field(max_length=50), AfterValidator(_check_names)]
