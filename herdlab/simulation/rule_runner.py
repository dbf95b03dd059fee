"""Creates a scenario's market rules, applies them in each step, and logs what they did."""

from collections.abc import Callable
from copy import deepcopy
from inspect import iscoroutine
from typing import Any

from herdlab.agents.context import AgentContext
from herdlab.agents.view import View
from herdlab.core.errors import HerdlabError, InputError, error_context
from herdlab.core.validation import Settings, validate_settings
from herdlab.market.orders import Rules
from herdlab.simulation.decisions import describe_plugin_failure
from herdlab.simulation.market_rule import MarketRule, RuleEffects, market_rules
from herdlab.simulation.scenario import MarketSettings, RuleSettings
from herdlab.storage.codes import RATE, UNIT


class RuleError(HerdlabError):
    """A rule's code raised an exception, which is this error's `__cause__`."""


def create_rule(settings: RuleSettings, context: AgentContext) -> tuple[MarketRule, Settings]:
    """Return the configured rule and its validated parameters."""
    with error_context(f"rules.{settings.name}"):
        rule_type = market_rules.get(settings.rule)
        if rule_type.__init__ is not MarketRule.__init__:
            message = f"{rule_type.__name__} overrides __init__"
            raise InputError(message, hint="rename that method to `setup(self)`")
        parameters = validate_settings(rule_type.get_parameter_model(), settings.values)
        rule = rule_type(settings.name, context)
        for field, value in parameters:
            setattr(rule, field, deepcopy(value))
        call_rule_hook(rule, rule.configure, None)
    return rule, parameters


def call_rule_hook(
    rule: MarketRule, hook: Callable[..., Any], step: int | None, *arguments: object
) -> None:
    """Call a method of `rule`. `step` is None before the first step."""
    try:
        if (result := hook(*arguments)) is not None:
            if iscoroutine(result):
                result.close()
            raise TypeError(
                f"{hook.__name__} returned a {type(result).__name__}; it must be a plain method "
                "that calls self.set_market or self.transfer, and returns nothing"
            )
    except Exception as error:
        if isinstance(error, InputError) and step is None:
            raise
        failure = describe_plugin_failure(rule, MarketRule, step, error)
        raise RuleError(f"rule {rule.name} {failure}") from error


def apply_rules(
    rules: list[MarketRule], settings: MarketSettings, view: View, context: AgentContext
) -> None:
    """Apply `rules` in order, starting from the scheduled `settings` of the market."""
    exchange = context.exchange
    exchange_rules = settings.build_rules()
    for rule in rules:
        if not rule.enabled:
            continue
        rule._effects = effects = RuleEffects(settings)
        call_rule_hook(rule, rule.apply, view.step, _replace_terms(view, exchange_rules))
        rule._effects = None
        if effects.values:
            settings = effects.settings
            exchange_rules = settings.build_rules()
        if effects.values or effects.transfers:
            transfers = {trader: amount / UNIT for trader, amount in effects.transfers.items()}
            # Rounded as the exchange does, since the last bits differ between platforms.
            values = {k: round(v, 9) if type(v) is float else v for k, v in effects.values.items()}
            exchange.journal.record_event("rule", rule=rule.name, set=values, transfers=transfers)
    if exchange_rules != exchange.rules:
        exchange.set_rules(exchange_rules)


def _replace_terms(view: View, rules: Rules) -> View:
    """Show `rules` in place of the last step's, so that a rule never reads its own override."""
    markets = [
        market._replace(
            pool_fee=rules.pool_fee / RATE,
            taker_fee=rules.taker_fee / RATE,
            maker_rebate=rules.maker_rebate / RATE,
            interest_rate=rules.interest_rate / RATE,
        )
        for market in view.markets
    ]
    return view._replace(markets=tuple(markets))
