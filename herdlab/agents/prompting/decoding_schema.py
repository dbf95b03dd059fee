"""The JSON schema to which an embedded model's decision is constrained.

Hosted providers reject bounds, so `response_schema` checks them in validators. This schema states
the same rules, so that every reply that matches it is valid.
"""

from typing import Any

Schema = dict[str, Any]

# Positive minimums, since a bound of "above 0" would allow an unlimited run of zeros.
_TRADE_AMOUNTS = {
    "size": {"type": "number", "minimum": 0.0001, "maximum": 1},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 999_999},
}
# A hold's amounts are ignored. Constants are inserted, where other values would be sampled.
_HOLD_AMOUNTS = {"size": {"const": 0}, "quantity": {"const": 0}, "limit_price": {"type": "null"}}
_LIMIT_PRICE = {"type": ["number", "null"], "minimum": 0.000001, "maximum": 999_999_999_999}


def restrict_decision_schema(schema: Schema, max_order_count: int) -> Schema:
    # The other definitions are tool calls, whose arguments may have any name.
    definitions = dict(schema.get("$defs", {}))
    if "Order" in definitions:
        definitions["Order"] = _restrict_order(definitions["Order"], max_order_count)
    return {"$defs": definitions, **_restrict_order(schema, max_order_count)}


def _restrict_order(schema: Schema, max_order_count: int) -> Schema:
    """Require every key, in order, and a positive amount unless the action is `hold`."""
    properties = dict(schema["properties"])
    trade = dict(_TRADE_AMOUNTS)
    if "limit_price" in properties:
        # An auction's price is not nullable, since a trade requires one.
        if "anyOf" not in properties["limit_price"]:
            trade["limit_price"] = {**_LIMIT_PRICE, "type": "number"}
        properties["limit_price"] = _LIMIT_PRICE
    if "other_orders" in properties:
        properties["other_orders"] = {**properties["other_orders"], "maxItems": max_order_count}
    action = properties.get("action", {})
    actions = action.get("enum") or ([action["const"]] if "const" in action else [])
    trades = [name for name in actions if name != "hold"]
    variants = [{"action": {"enum": trades}, **trade}] if trades else []
    if "hold" in actions:
        variants.append({"action": {"const": "hold"}, **_HOLD_AMOUNTS})
    return {
        "anyOf": [
            {
                "type": "object",
                "properties": {key: variant.get(key, value) for key, value in properties.items()},
                "required": list(properties),
                "additionalProperties": False,
            }
            for variant in variants or [{}]
        ]
    }
