"""Building prompts from a persona, a template and observations, for runs and for the probe."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

from herdlab.agents.design import format_forecast_name
from herdlab.agents.prompting.cues import ACTIONS, Cue
from herdlab.agents.prompting.observation import format_levels
from herdlab.agents.prompting.persona import Example, Persona
from herdlab.agents.prompting.reply_fields import ReplyField
from herdlab.agents.prompting.response_schema import Capabilities, build_decision_model
from herdlab.agents.prompting.template import Template
from herdlab.core.formatting import to_single_line
from herdlab.llm.request import Prompt, PromptContext

MAX_QUOTE_LENGTH = 500

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


class PromptTraits(NamedTuple):
    """A persona's traits, discretized so that a ramp rarely changes the cached prompt prefix."""

    risk: str
    herding: str
    horizon: int
    usual_size: float

    @classmethod
    def from_values(cls, risk: float, herding: float, horizon: int, size: float) -> Self:
        return cls(_get_tercile(risk), _get_tercile(herding), horizon, float(f"{size:.1g}"))


def _get_tercile(fraction: float) -> str:
    return "low" if fraction < 1 / 3 else "medium" if fraction < 2 / 3 else "high"


def _format_options(options: tuple[str, ...]) -> str:
    return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))


@lru_cache(maxsize=1024)
def quote_text(text: str, max_length: int = MAX_QUOTE_LENGTH) -> str:
    """Quote untrusted `text` as one JSON string, so that it cannot imitate a prompt line."""
    return _encode_json(to_single_line(text, max_length))


class ChoicePromptBuilder:
    """Builds few distinct prompts, so that cached probabilities serve many traders and steps."""

    def __init__(
        self, persona: Persona, template: Template, options: tuple[str, ...], terms: str
    ) -> None:
        self._template = template
        self._options = _format_options(options)
        self._format_question = template.formatters["choice"]["question"]
        system = template.formatters["choice"]["system"](
            persona=persona.description.strip(), options=self._options, terms=terms
        )
        turns = [("system", system)]
        for example in persona.examples:
            if example.action in options:
                situation = format_levels(template, example.get_levels())
                question = self._format_question(situation=situation, options=self._options)
                turns += [("user", question), ("assistant", example.action)]
        self._context = PromptContext(turns)
        self.build_situation_prompt = lru_cache(maxsize=4096)(self._build_situation_prompt)

    def build_prompt(self, levels: Mapping[Cue, int]) -> Prompt:
        return self.build_situation_prompt(format_levels(self._template, levels))

    def _build_situation_prompt(self, situation: str) -> Prompt:
        question = self._format_question(situation=situation, options=self._options)
        return Prompt(self._context, question)


class ReasonedPromptBuilder:
    def __init__(
        self,
        persona: Persona,
        template: Template,
        traits: PromptTraits,
        capabilities: Capabilities,
        options: tuple[str, ...],
        terms: str,
    ) -> None:
        self.reply = build_decision_model(capabilities)
        self._template, self._capabilities = template, capabilities
        self._options = _format_options(options)
        formatters = template.formatters
        self._format_question = formatters["reasoned"]["question"]
        description = [persona.description.strip()]
        example_turns: list[tuple[str, str]] = []
        for example in persona.examples:
            if example.action not in options:
                continue
            situation = format_levels(template, example.get_levels())
            if capabilities.has_values_beyond_examples:
                # An invented forecast or price in an example reply would anchor the model.
                text = formatters["reasoned"]["inline_example"](
                    situation=situation, action=example.action, reason=example.reason
                )
                description.append(text.rstrip())
                continue
            question = formatters["reasoned"]["example"](situation=situation, options=self._options)
            answer = self._format_answer(example, traits.usual_size, len(example_turns) // 2)
            example_turns += [("user", question), ("assistant", answer)]
        system = formatters["reasoned"]["system"](
            fields="\n".join(
                f"{key}: {self._describe_key(key)}" for key in self.reply.model_fields
            ),
            persona="\n".join(description),
            options=self._options,
            risk=formatters["risk"][traits.risk](),
            herding=formatters["herding"][traits.herding](),
            horizon=traits.horizon,
            usual_size=traits.usual_size,
            terms=terms,
        )
        self._context = PromptContext([("system", system), *example_turns])

    def build_prompt(self, step: int, lines: Iterable[str], last_step: int = 0) -> Prompt:
        question = self._format_question(
            step=step, last_step=last_step, situation="\n".join(lines), options=self._options
        )
        return Prompt(self._context, question)

    def _format_answer(self, example: Example, usual_size: float, example_index: int) -> str:
        assets, is_trade = self._capabilities.assets, example.action != "hold"
        values = {
            "reason": example.reason,
            "action": example.action,
            "size": usual_size if is_trade else 0,
            "asset": assets[example_index % len(assets)] if assets else None,
            "post": example.reason if is_trade else None,
        }
        return json.dumps({key: values.get(key) for key in self.reply.model_fields})

    def _describe_key(self, key: str) -> str:
        capabilities, formatters = self._capabilities, self._template.formatters
        fields = formatters["fields"]
        if field := dict(capabilities.fields).get(key):
            return fields["custom"](description=field.description, type=self._describe_type(field))
        for horizon in capabilities.forecasts:
            if key == format_forecast_name(horizon):
                return fields["forecast"](steps=horizon) if horizon else fields["forecast_now"]()
        if key == "tool_call":
            tools = (
                formatters["tools"]["tool"](
                    name=tool.name, description=tool.description, arguments=tool.arguments_schema
                )
                for tool in capabilities.tools
            )
            return fields[key](tools="\n".join(tools), max_calls=capabilities.max_tool_calls)
        if key == "limit_price" and capabilities.is_auction:
            key = "auction_price"
        return fields[key](
            options=self._options,
            assets=", ".join(capabilities.assets),
            lifetime=capabilities.limit_lifetime,
        )

    def _describe_type(self, field: ReplyField) -> str:
        types = self._template.formatters["types"]
        parts = [types[field.type](options=", ".join(map(_encode_json, field.options)))]
        for key, bound in (("min", field.min), ("max", field.max)):
            if bound is not None:
                parts.append(types[key](**{key: f"{bound:.12g}"}))
        return ", ".join(parts)


@lru_cache(maxsize=1024)
def get_choice_builder(
    persona: Persona, template: Template, options: tuple[str, ...] = ACTIONS, terms: str = ""
) -> ChoicePromptBuilder:
    return ChoicePromptBuilder(persona, template, options, terms)


@lru_cache(maxsize=1024)
def get_reasoned_builder(
    persona: Persona,
    template: Template,
    traits: PromptTraits,
    capabilities: Capabilities,
    options: tuple[str, ...] = ACTIONS,
    terms: str = "",
) -> ReasonedPromptBuilder:
    return ReasonedPromptBuilder(persona, template, traits, capabilities, options, terms)
