"""Converts chat messages to token ids, with any model's chat template."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

from jinja2 import TemplateError

TEMPLATE_DATE = date(2025, 7, 1)
"""Some templates insert the current date, with which a run would not repeat on another day."""

_CURRENT_DATE = re.compile(r"""strftime_now\(\s*(["'])([^"']{0,100})\1\s*\)""")
_PLACEHOLDER = "\N{SECTION SIGN}\N{PILCROW SIGN}"

Turns = Sequence[tuple[str, str]]


class EncodedPrompt(NamedTuple):
    context: tuple[int, ...]
    """The tokens before the last message's text, which many prompts share."""
    question: tuple[int, ...]

    @property
    def length(self) -> int:
        return len(self.context) + len(self.question)


class PromptEncoder:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template")
        self._tokenizer = tokenizer
        self._template = _CURRENT_DATE.sub(
            lambda call: repr(TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        added_tokens = tokenizer.added_tokens_decoder.values()
        names = [re.escape(token.content) for token in added_tokens if token.special]
        self._special_token = re.compile("|".join(names) or "(?!)")
        self._has_system_role = True
        try:
            self.render([("system", "a"), ("user", "b")])
        except TemplateError:
            self._has_system_role = False

    def encode(self, turns: Turns) -> EncodedPrompt:
        ids = self._tokenize(turns)
        # Replacing the question reveals where it starts, which works for any chat template.
        other_ids = self._tokenize([*turns[:-1], ("user", _PLACEHOLDER[0])])
        pairs = enumerate(zip(ids, other_ids, strict=False))
        start = next((index for index, (a, b) in pairs if a != b), 0)
        return EncodedPrompt(ids[:start], ids[start:])

    def render(self, turns: Turns) -> str:
        """Return the prompt's text, up to the first character of the assistant's answer."""
        # A post or headline must not be able to end its turn with a special token.
        turns = [(role, self._special_token.sub(_split_token, text)) for role, text in turns]
        if not self._has_system_role and turns[0][0] == "system":
            turns[:2] = [(turns[1][0], f"{turns[0][1]}\n\n{turns[1][1]}")]
        # Unlike the generation prompt, a finished answer never leaves a reasoning block open.
        text: str = self._tokenizer.apply_chat_template(
            [
                {"role": role, "content": text}
                for role, text in (*turns, ("assistant", _PLACEHOLDER))
            ],
            tokenize=False,
            enable_thinking=False,
            chat_template=self._template,
        )
        return text[: text.rindex(_PLACEHOLDER)].rstrip(" ")

    def _tokenize(self, turns: Turns) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(self.render(turns), add_special_tokens=False))


def _split_token(match: re.Match[str]) -> str:
    return f"{match[0][0]} {match[0][1:]}"
