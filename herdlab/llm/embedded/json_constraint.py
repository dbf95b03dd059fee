"""Constrains a reply to a JSON schema with llguidance, and closes it before its token limit."""

import re
from functools import lru_cache
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
from numpy.typing import NDArray

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line

TOKENS_PER_VALUE = 2
"""Reserved for each value that the model has yet to choose, beyond its shortest spelling."""
MAX_NUMBER_LENGTH = 12
"""The characters after which a number is ended while a reply is closing. Reserved for each."""
MAX_CLOSING_LENGTH = 2000

# The separators of `json.dumps`, as in a persona's examples. Free whitespace could repeat forever.
_OPTIONS: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_CLOSED_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')
_TRAILING_NUMBER = re.compile(rb"[-+.\deE]*\d[-+.eE]*$")
_LONG_NUMBER = re.compile(rb".{%d,}|(?=.{6}).*\..*\d" % MAX_NUMBER_LENGTH)
_NUMBER_START = re.compile(rb"[ \[]-?\d")
_CLOSING_BYTES = b'"]},123456789n' + bytes(range(32, 127))


class SchemaCompiler:
    def __init__(self, tokenizer: Any, vocabulary_size: int, eos_ids: list[int]) -> None:
        self.tokenizer = llguidance.hf.from_tokenizer(tokenizer, vocabulary_size, eos_ids)
        self.byte_tokens = {
            byte: self.tokenizer.greedy_tokenize(chr(byte))[0] for byte in _CLOSING_BYTES
        }
        self._compile = lru_cache(maxsize=64)(self._compile_schema)

    def create_constraint(self, schema: str) -> "JsonConstraint":
        matcher, max_reserve = self._compile(schema)
        return JsonConstraint(self, matcher.deep_copy(), max_reserve)

    def compute_closing_tokens(self, matcher: llguidance.LLMatcher) -> list[int]:
        """Return a short sequence of tokens that completes the document."""
        matcher, tokens = matcher.deep_copy(), list[int]()
        while not matcher.is_stopped() and len(tokens) < MAX_CLOSING_LENGTH:
            allowed = ([t] for t in self.byte_tokens.values() if matcher.validate_tokens([t]))
            if not (next_tokens := matcher.compute_ff_tokens() or next(allowed, [])):
                break
            matcher.consume_tokens(next_tokens)
            tokens += next_tokens
        return tokens

    def compute_reserve(self, matcher: llguidance.LLMatcher) -> int:
        """Return the number of tokens in which the model can complete the document."""
        tokens = self.compute_closing_tokens(matcher)
        text = self.tokenizer.decode_bytes(tokens)
        number_count = len(_NUMBER_START.findall(b" " + text))
        value_count = 1 + text.count(b":")
        token_count: int = len(tokens) + TOKENS_PER_VALUE * value_count
        return token_count + MAX_NUMBER_LENGTH * number_count

    def _compile_schema(self, schema: str) -> tuple[llguidance.LLMatcher, int]:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=_OPTIONS)
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            reason = to_single_line(matcher.get_error(), 200)
            raise InputError(f"cannot constrain a reply to its schema ({reason})")
        # A reply can open nested objects, each with required keys of its own.
        return matcher, self.compute_reserve(matcher) + len(schema) // 4


class JsonConstraint:
    """The grammar state of one reply.

    Near the token limit, strings, lists and decimals end as early as the schema permits. The model
    still chooses every required value, so closing never selects a trader's action.
    """

    def __init__(
        self, compiler: SchemaCompiler, matcher: llguidance.LLMatcher, max_reserve: int
    ) -> None:
        self._compiler, self._matcher, self._max_reserve = compiler, matcher, max_reserve
        self._tail = b""
        """The text after the last complete string."""
        self._reserve = 0
        self._is_closing = False

    @property
    def is_complete(self) -> bool:
        return bool(self._matcher.is_stopped())

    def compute_allowed_tokens(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.frombuffer(self._matcher.compute_logit_bias(), np.uint8))

    def compute_forced_tokens(self) -> list[int]:
        return list(self._matcher.compute_ff_tokens())

    def count_valid_tokens(self, tokens: list[int]) -> int:
        return int(self._matcher.validate_tokens(tokens))

    def consume(self, tokens: list[int]) -> None:
        self._matcher.consume_tokens(tokens)
        self._tail += self._compiler.tokenizer.decode_bytes(tokens)
        while (start := self._tail.find(b'"')) >= 0:
            if not (string := _CLOSED_STRING.match(self._tail, start)):
                return
            self._tail = self._tail[string.end() :]

    def apply_token_limit(self, token: int, remaining_count: int) -> int:
        """Return the sampled `token`, or a closing token if few tokens remain."""
        text = self._compiler.tokenizer.decode_bytes([token])
        is_in_string = b'"' in self._tail
        if not self._is_closing and remaining_count <= self._max_reserve:
            # Measured after the token, which can open an object with required keys.
            if not self._reserve or not is_in_string or b'"' in text:
                (matcher := self._matcher.deep_copy()).consume_token(token)
                self._reserve = self._compiler.compute_reserve(matcher)
            self._is_closing = remaining_count <= self._reserve
        if not self._is_closing:
            return token
        closers = b"]}n " if b"{" in text else b"]}"
        if is_in_string:
            closers = b'"'
        elif number := _TRAILING_NUMBER.search(self._tail):
            if _LONG_NUMBER.fullmatch(number[0]):
                closers = b"]},"
            elif not text.startswith(b","):
                return token
        candidates = (self._compiler.byte_tokens[byte] for byte in closers)
        return next((t for t in candidates if self._matcher.validate_tokens([t])), token)
