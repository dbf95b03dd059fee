"""The reply schema of `reasoned` mode, with fields only for what the trader can do.

The validators' messages are sent to the model in the re-ask prompt.
"""

from functools import lru_cache, reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, create_model, model_validator

from herdlab.agents.design import format_forecast_name
from herdlab.agents.prompting.cues import ACTIONS, Action, normalize_keywords
from herdlab.agents.prompting.decoding_schema import restrict_decision_schema
from herdlab.agents.prompting.reply_fields import ReplyField, build_option_type, reject_boolean
from herdlab.agents.tools import Tool

MAX_ORDERS = 20
MAX_QUANTITY = 10**12

Sizing = Literal["share", "units", "fixed"]

_FORECAST = ReplyField(description="A price.", min=0)


class Capabilities(NamedTuple):
    assets: tuple[str, ...] = ()
    """The names to choose from, if there is more than one."""
    limit_lifetime: int = 0
    """0 for a trader with no limit orders."""
    notes: bool = False
    posts: bool = False
    actions: tuple[Action, ...] = ACTIONS
    """Empty for a trader that only answers questions."""
    sizing: Sizing = "share"
    is_auction: bool = False
    """Whether every order needs a limit price, as market orders cannot set an auction's price."""
    forecasts: tuple[int, ...] = ()
    fields: tuple[tuple[str, ReplyField], ...] = ()
    tools: tuple[Tool, ...] = ()
    max_tool_calls: int = 0

    @property
    def has_values_beyond_examples(self) -> bool:
        """Whether the reply requires a value that a persona's examples do not contain."""
        return bool(self.forecasts or self.fields or self.is_auction or self.sizing == "units")


def _parse_percentage(size: Any) -> Any:
    reject_boolean(size)
    return float(size[:-1]) / 100 if isinstance(size, str) and size.endswith("%") else size


# Bounds are checked here and omitted from the schema, because some providers reject them.
def _check_size(size: float) -> float:
    if not 0 <= size <= 1:
        raise ValueError("should be from 0 to 1")
    return size


def _check_quantity(quantity: int) -> int:
    if not 0 <= quantity <= MAX_QUANTITY:
        raise ValueError(f"should be from 0 to {MAX_QUANTITY}")
    return quantity


def _check_price(price: float) -> float:
    if not 0 <= price < 1e12:
        raise ValueError("should be a positive price, or null")
    return price


def _check_order_count(orders: list[Any]) -> list[Any]:
    if len(orders) > MAX_ORDERS:
        raise ValueError(f"should hold at most {MAX_ORDERS} orders")
    return orders


class Intent(BaseModel):
    # Its fields come from `build_decision_model`. A docstring here would be sent to the model.

    constraints: ClassVar[dict[str, dict[str, float]]] = {}
    """The JSON schema keywords of the bounds that validators check, by field."""
    is_auction: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_trade(self) -> Any:
        fields = self.__dict__
        if fields.get("action", "hold") == "hold":
            return self
        for key in ("size", "quantity"):
            if key in fields and not fields[key]:
                raise ValueError(f"a buy or sell needs a {key} above 0")
        if fields.get("limit_price") == 0:
            alternative = "" if self.is_auction else ", or null"
            raise ValueError(f"limit_price should be a positive price{alternative}")
        return self

    @classmethod
    def build_decoding_schema(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        for name, keywords in cls.constraints.items():
            schema["properties"][name] |= keywords
        return restrict_decision_schema(schema, MAX_ORDERS)


@lru_cache(maxsize=256)
def build_decision_model(capabilities: Capabilities) -> type[Intent]:
    forecasts = {format_forecast_name(horizon): _FORECAST for horizon in capabilities.forecasts}
    custom_fields = dict(capabilities.fields)
    # The reason and forecasts come first, so that they inform the action and do not justify it.
    fields: dict[str, Any] = {"reason": (str | None, None)}
    validators: dict[str, Any] = {}
    if capabilities.tools:
        call_type: Any = reduce(or_, [tool.call_model for tool in capabilities.tools])
        fields["tool_call"] = (call_type | None, None)
        validators["_accept_tool_call"] = _build_tool_call_validator(call_type)
    fields |= {name: (field.build_annotation(), ...) for name, field in forecasts.items()}
    if capabilities.actions:
        fields |= _build_trade_fields(capabilities)
    fields |= {name: (field.build_annotation(), ...) for name, field in custom_fields.items()}
    if capabilities.notes:
        fields["note"] = (str | None, None)
    if capabilities.posts:
        fields["post"] = (str | None, None)
    model = create_model("Decision", __base__=Intent, __validators__=validators, **fields)
    model.constraints = {n: f.build_constraints() for n, f in (forecasts | custom_fields).items()}
    model.is_auction = capabilities.is_auction
    return model


def _build_trade_fields(capabilities: Capabilities) -> dict[str, Any]:
    actions: Any = Literal[capabilities.actions]
    order: dict[str, Any] = {
        "action": (Annotated[actions, BeforeValidator(normalize_keywords)], ...)
    }
    if capabilities.sizing == "share":
        size = Annotated[float, AfterValidator(_check_size), BeforeValidator(_parse_percentage)]
        order["size"] = (size | None, None)
    elif capabilities.sizing == "units":
        quantity = Annotated[int, AfterValidator(_check_quantity), BeforeValidator(reject_boolean)]
        order["quantity"] = (quantity | None, None)
    price: Any = Annotated[float, AfterValidator(_check_price)]
    if capabilities.is_auction:
        # A hold has no price, so a missing one is 0, which `_check_trade` rejects for a trade.
        order["limit_price"] = (Annotated[price, BeforeValidator(lambda value: value or 0)], 0)
    elif capabilities.limit_lifetime:
        order["limit_price"] = (price | None, None)
    extras: dict[str, Any] = {}
    if capabilities.assets:
        asset = build_option_type(capabilities.assets)
        order_model: Any = create_model("Order", __base__=Intent, **order, asset=(asset, ...))
        order_model.is_auction = capabilities.is_auction
        order["asset"] = (asset | None, None)
        extras["other_orders"] = (
            Annotated[list[order_model], AfterValidator(_check_order_count)] | None,
            None,
        )
    # An order that lasts for one auction is gone before the next decision.
    if capabilities.limit_lifetime > capabilities.is_auction:
        extras["cancel"] = (bool | None, None)
    return order | extras


def _build_tool_call_validator(call_type: Any) -> Any:
    request_model = create_model("ToolRequest", tool_call=(call_type, ...))

    def accept_tool_call(cls: type[Intent], values: Any, handler: Any) -> Any:
        """Validate only `tool_call` if it is set: the decision is made in a later reply."""
        if isinstance(values, dict) and values.get("tool_call") is not None:
            return cls.model_construct(**dict(request_model.model_validate(values)))
        return handler(values)

    return model_validator(mode="wrap")(accept_tool_call)
