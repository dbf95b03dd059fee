"""Samples one reply, token by token, from its own random generator."""

from collections.abc import Sequence, Set

import numpy as np
import torch

from herdlab.llm.embedded.json_constraint import JsonConstraint

MIN_TEMPERATURE = 1e-4


class ReplySampler:
    def __init__(
        self,
        prompt: Sequence[int],
        constraint: JsonConstraint | None,
        eos_ids: Set[int],
        *,
        max_tokens: int,
        temperature: float,
        seed: int,
    ) -> None:
        self.tokens: list[int] = []
        self.is_complete = False
        self._prompt, self._constraint, self._eos_ids = list(prompt), constraint, eos_ids
        self._max_tokens = max_tokens
        self._temperature = max(temperature, MIN_TEMPERATURE)
        self._rng = np.random.default_rng(seed)
        self._append_forced_tokens()

    @property
    def is_finished(self) -> bool:
        return self.is_complete or len(self.tokens) >= self._max_tokens

    def sample_next(self, logits: torch.Tensor) -> None:
        """Append one sampled token, and the tokens that the schema then forces."""
        constraint = self._constraint
        allowed = constraint.compute_allowed_tokens() if constraint else np.arange(len(logits))
        scores = logits.numpy()[allowed]
        weights = np.exp((scores - scores.max()) / self._temperature).cumsum(dtype=np.float64)
        if not weights[-1] >= 1:
            raise FloatingPointError("its logits are not finite")
        token = int(allowed[weights.searchsorted(self._rng.random() * weights[-1], "right")])
        if constraint:
            token = constraint.apply_token_limit(token, self._max_tokens - len(self.tokens))
        if token in self._eos_ids:
            self.is_complete = True
        else:
            self._append_tokens([token])
            self._append_forced_tokens()

    def find_draft_tokens(self, max_count: int) -> list[int]:
        """Guess the next tokens, as those that followed the last few earlier in the sequence."""
        ids = self._prompt + self.tokens
        for length in (4, 2) if max_count > 0 else ():
            suffix = ids[-length:]
            for start in range(len(ids) - length - 1, -1, -1):
                if ids[start : start + length] == suffix:
                    draft = ids[start + length :][:max_count]
                    if self._constraint:
                        return draft[: self._constraint.count_valid_tokens(draft)]
                    return draft
        return []

    def _append_forced_tokens(self) -> None:
        if self._constraint and not self.is_finished:
            forced = self._constraint.compute_forced_tokens()
            self._append_tokens(forced[: self._max_tokens - len(self.tokens)])

    def _append_tokens(self, tokens: list[int]) -> None:
        self.tokens += tokens
        if self._constraint and tokens:
            self._constraint.consume(tokens)
            self.is_complete = self._constraint.is_complete
