"""One sequence per forward pass, for models with recurrent or convolutional layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from herdlab.llm.embedded.prefix_tree import Extension, TokenCallback


@dataclass
class _Sequence:
    pending_tokens: Sequence[int]
    cache: Any = None


class SequentialRunner:
    """Has the interface of `PrefixTreeRunner`, and uses the model's own attention and cache."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def open_branches(
        self, context: tuple[int, ...], count: int, on_tokens: TokenCallback
    ) -> list[_Sequence]:
        return [_Sequence(context) for _ in range(count)]

    def count_uncached_tokens(self, contexts: Sequence[tuple[int, ...]]) -> int:
        return sum(map(len, contexts))

    def extend(
        self, extensions: Sequence[Extension], on_tokens: TokenCallback
    ) -> list[list[torch.Tensor]]:
        logits = []
        for sequence, tokens, _ in extensions:
            ids, sequence.pending_tokens = [*sequence.pending_tokens, *tokens], ()
            # Some recurrent layers continue from their cache only one token at a time.
            for chunk in [ids] if sequence.cache is None else [[token] for token in ids]:
                inputs = torch.tensor([chunk], device=self._model.device)
                output = self._model(inputs, cache=sequence.cache, use_cache=True, logits_to_keep=1)
                sequence.cache = output.cache
            logits.append([output.logits[0, -1].float().cpu()])
            on_tokens(len(ids))
        return logits
