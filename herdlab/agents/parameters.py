"""An archetype's parameters: its public, annotated class attributes."""

from functools import cache
from inspect import get_annotations
from typing import Any, ClassVar, get_origin, get_type_hints

from pydantic import Field, create_model

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.core.validation import Settings


class AccountSettings(Settings):
    """The keys that every group has, whatever its archetype."""

    cash: float = Field(100_000, ge=0, le=1e12)
    """Opening cash."""
    holdings: float = Field(1_000, ge=0, le=1e12)
    """Opening units of each asset that the group trades."""
    leverage: float = Field(1, ge=1, le=1_000)
    """Maximum exposure, as a multiple of equity."""
    short: bool = False
    """Whether the trader can sell short."""
    holding_cost: float | None = Field(None, ge=0, le=1e6)
    """Cash per unit held per step. Overrides the market's holding cost."""
    every: int = Field(1, ge=1)
    """The trader decides only at every n-th step."""


GROUP_KEYS = ("archetype", "name", "count", "assets", "population")
_TRADER_KEYS = (*AccountSettings.model_fields, *GROUP_KEYS, "model", "pos", "unique_id")


@cache
def build_parameter_model(
    archetype: type, base: type, reserved_keys: tuple[str, ...] = _TRADER_KEYS
) -> type[Settings]:
    """Build the pydantic model of the parameters that `archetype` declares beyond `base`."""
    reserved = {name for cls in base.__mro__ for name in (*vars(cls), *get_annotations(cls))}
    reserved |= set(reserved_keys)
    # An archetype that does not call these methods may use their names.
    reserved -= {"record", "sample_posts"}
    subclasses = [cls for cls in reversed(archetype.__mro__) if cls not in base.__mro__]
    fields: dict[str, Any] = {}
    try:
        for cls in subclasses:
            declared = {n: h for n, h in get_annotations(cls).items() if n[0] != "_"}
            hints = get_type_hints(
                type(cls.__name__, (), {"__annotations__": declared, "__module__": cls.__module__}),
                include_extras=True,
            )
            for name, hint in hints.items():
                if get_origin(hint) is ClassVar or name == "passive":
                    continue
                if name in reserved:
                    kind = "trader" if reserved_keys else "rule"
                    raise ValueError(f"every {kind} has `{name}` already; rename the parameter")
                fields[name] = (hint, _get_default(archetype, base, name))
        return create_model(archetype.__name__, __base__=Settings, **fields)
    except (NameError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{archetype.__name__}: {to_single_line(error)}") from error


def _get_default(archetype: type, base: type, name: str) -> Any:
    """Return the value that a subclass of `base` assigns to `name`, or `...` if it is required."""
    default = getattr(archetype, name, ...)
    return ... if default is getattr(base, name, ...) else default
