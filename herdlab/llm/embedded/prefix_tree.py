"""Forward passes over many sequences at once, with shared prefixes and no padding.

The new tokens of all sequences are concatenated into one row. Sequences with the same context form
a prefix tree, in which each distinct token has one slot of keys and values and attends only to its
ancestors. transformers calls `_attend` in place of its own attention function.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

ATTENTION_NAME = "herdlab_prefix_tree"
MAX_PASS_TOKENS = 512
CONTEXT_BLOCK_TOKENS = 64
CAPACITY_INCREMENT = 256

# cuDNN's kernels are omitted because they are compiled again for each new sequence length.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

LayerStates = dict[torch.nn.Module, tuple[torch.Tensor, torch.Tensor]]
"""Keys and values by attention module, each of shape (1, head_count, slot_count, head_size)."""

TokenCallback = Callable[[int], None]
"""Called after each forward pass with its number of tokens."""


class PrefixTree:
    def __init__(self) -> None:
        self.states: LayerStates = {}
        self.positions: list[int] = []
        """The position of each slot's token in its sequence."""
        self.children: dict[tuple[int, int], int] = {}
        """The slot that follows a parent slot with a token."""

    def write_states(self, layer: torch.nn.Module, start: int, *states: torch.Tensor) -> None:
        """Store a layer's keys and values in the slots from `start` on."""
        stop = start + states[0].shape[2]
        old = self.states.get(layer)
        if old is None or old[0].shape[2] < stop:
            capacity = (len(self.positions) // CAPACITY_INCREMENT + 1) * CAPACITY_INCREMENT
            keys, values = (s.new_empty(1, s.shape[1], capacity, s.shape[3]) for s in states)
            self.states[layer] = keys, values
            if old:
                self.write_states(layer, 0, old[0][:, :, :start], old[1][:, :, :start])
        for buffer, state in zip(self.states[layer], states, strict=True):
            buffer[:, :, start:stop] = state


class Branch(NamedTuple):
    """One sequence: the slots of its tokens in `tree`."""

    tree: PrefixTree
    slots: list[int]


class Extension(NamedTuple):
    """Tokens to append to a branch, of which the last `logit_count` require logits."""

    branch: Any
    tokens: Sequence[int]
    logit_count: int


class _Node(NamedTuple):
    branch: Branch
    position: int
    token: int


class _Segment:
    """The nodes of one tree in a forward pass. They occupy consecutive slots."""

    def __init__(self, tree: PrefixTree, nodes: list[_Node]) -> None:
        self.tree, self._nodes = tree, nodes
        self.start = nodes[0].branch.slots[nodes[0].position]
        self.stop = self.start + len(nodes)
        self._masks: dict[int | None, torch.Tensor] = {}

    def get_mask(self, window: int | None, query: torch.Tensor) -> torch.Tensor:
        """Return the additive mask for `query`, whose rows repeat the nodes once for each head."""
        if window not in self._masks:
            mask = np.full((len(self._nodes), self.stop), -np.inf, np.float32)
            for row, (branch, position, _) in zip(mask, self._nodes, strict=True):
                first = max(position + 1 - window, 0) if window else 0
                row[branch.slots[first : position + 1]] = 0
            repeat_count = query.shape[2] // len(self._nodes)
            self._masks[window] = torch.from_numpy(mask).to(query).repeat(repeat_count, 1)
        return self._masks[window]


_segments: ContextVar[list[_Segment]] = ContextVar("segments")


class PrefixTreeRunner:
    """Runs `model`, for which `supports_prefix_tree` is true.

    Args:
        max_context_bytes: The size of the cache of contexts, which persists between batches.
    """

    def __init__(self, model: Any, max_context_bytes: int) -> None:
        model.set_attn_implementation(ATTENTION_NAME)
        self._model = model
        self._blocks: OrderedDict[tuple[int, ...], LayerStates] = OrderedDict()
        self._max_context_bytes = max_context_bytes
        branch = Branch(PrefixTree(), [])
        self.extend([Extension(branch, [0], 0)], lambda count: None)
        states = [state for pair in branch.tree.states.values() for state in pair]
        self.bytes_per_token = sum(state[:, :, 0].nbytes for state in states)

    def open_branches(
        self, context: tuple[int, ...], count: int, on_tokens: TokenCallback
    ) -> list[Branch]:
        """Return `count` branches of a new tree, each holding `context`.

        Each block is computed in a pass of its own, so that its values depend only on the tokens
        up to its end, and not on whether it was cached.
        """
        tree = PrefixTree()
        for start in range(0, len(context), CONTEXT_BLOCK_TOKENS):
            prefix = context[: start + CONTEXT_BLOCK_TOKENS]
            if prefix in self._blocks:
                self._blocks.move_to_end(prefix)
                tree.positions += range(start, len(prefix))
                for layer, states in self._blocks[prefix].items():
                    tree.write_states(layer, start, *states)
                continue
            self.extend([Extension(Branch(tree, [*range(start)]), prefix[start:], 0)], on_tokens)
            block = np.s_[:, :, start : len(prefix)]
            self._blocks[prefix] = {
                layer: (keys[block].clone(), values[block].clone())
                for layer, (keys, values) in tree.states.items()
            }
            block_bytes = CONTEXT_BLOCK_TOKENS * self.bytes_per_token
            if len(self._blocks) * block_bytes > self._max_context_bytes:
                self._blocks.popitem(last=False)
        return [Branch(tree, [*range(len(context))]) for _ in range(count)]

    def count_uncached_tokens(self, contexts: Sequence[tuple[int, ...]]) -> int:
        lengths = {
            prefix: len(prefix) - start
            for context in contexts
            for start in range(0, len(context), CONTEXT_BLOCK_TOKENS)
            if (prefix := context[: start + CONTEXT_BLOCK_TOKENS]) not in self._blocks
        }
        return sum(lengths.values())

    def extend(
        self, extensions: Sequence[Extension], on_tokens: TokenCallback
    ) -> list[list[torch.Tensor]]:
        """Return each extension's logits, on the CPU. The branches of a tree must be adjacent."""
        nodes: list[_Node] = []
        node_indices: dict[tuple[PrefixTree, int], int] = {}
        logit_indices: list[list[int]] = []
        for branch, tokens, logit_count in extensions:
            tree, slots = branch
            logit_indices.append([])
            for offset, token in enumerate(tokens):
                needs_logits = offset >= len(tokens) - logit_count
                edge = slots[-1] if slots else -1, token
                slot = tree.children.get(edge)
                if slot is None or (needs_logits and (tree, slot) not in node_indices):
                    slot = tree.children[edge] = len(tree.positions)
                    tree.positions.append(len(slots))
                    node_indices[tree, slot] = len(nodes)
                    nodes.append(_Node(branch, len(slots), token))
                slots.append(slot)
                if needs_logits:
                    logit_indices[-1].append(node_indices[tree, slot])
        required = sorted({index for indices in logit_indices for index in indices})
        rows: list[torch.Tensor] = []
        for start in range(0, len(nodes), MAX_PASS_TOKENS):
            chunk = nodes[start : start + MAX_PASS_TOKENS]
            kept = [index - start for index in required if 0 <= index - start < len(chunk)]
            rows += self._run_pass(chunk, kept)
            on_tokens(len(chunk))
        row_by_index = dict(zip(required, rows, strict=True))
        return [[row_by_index[index] for index in indices] for indices in logit_indices]

    def _run_pass(self, nodes: list[_Node], logit_indices: list[int]) -> Any:
        def to_tensor(values: list[int]) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.long, device=self._model.device)

        groups = groupby(nodes, lambda node: node.branch.tree)
        reset_token = _segments.set([_Segment(tree, list(group)) for tree, group in groups])
        try:
            with sdpa_kernel(_BACKENDS):
                output = self._model(
                    to_tensor([node.token for node in nodes])[None],
                    position_ids=to_tensor([node.position for node in nodes])[None],
                    logits_to_keep=to_tensor(logit_indices),
                    use_cache=False,
                )
        finally:
            _segments.reset(reset_token)
        return output.logits[0].float().cpu()


def supports_prefix_tree(model: Any) -> bool:
    """Return whether tokens interact only through full or sliding-window attention."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    cache_types = {
        type(layer).__name__ for layer in transformers.DynamicCache(config=config).layers
    }
    return (
        bool(model.is_backend_compatible())
        and layer_types <= {"full_attention", "sliding_attention"}
        and cache_types <= {"DynamicLayer", "DynamicSlidingWindowLayer"}
    )


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Attention with the signature of `transformers.AttentionInterface`.

    Args:
        query: Shape (1, head_count, token_count, head_size). `key` can have fewer heads.
        softcap: The bound on attention scores, as in Gemma 2.
        s_aux: One attention sink logit for each head, as in gpt-oss.
    """
    _, head_count, _, head_size = query.shape
    scale = head_size**-0.5 if scaling is None else scaling
    outputs, offset = [], 0
    for segment in _segments.get():
        token_count = segment.stop - segment.start
        tokens = np.s_[:, :, offset : offset + token_count]
        offset += token_count
        segment.tree.write_states(module, segment.start, key[tokens], value[tokens])
        keys, values = (state[:, :, : segment.stop] for state in segment.tree.states[module])
        # Query heads that share a key head become rows, so that the keys are not copied.
        queries = query[tokens].reshape(1, key.shape[1], -1, head_size)
        mask = segment.get_mask(sliding_window, queries)
        if softcap is None and s_aux is None:
            output = torch.nn.functional.scaled_dot_product_attention(
                queries, keys, values, mask, scale=scale
            )
        else:
            scores = (queries @ keys.mT).float() * scale
            scores = (torch.tanh(scores / softcap) * softcap if softcap else scores) + mask
            if s_aux is not None:
                sinks = s_aux.repeat_interleave(token_count).view(*scores.shape[:3], 1)
                scores = torch.cat([scores, sinks.float()], -1)
            output = scores.softmax(-1)[..., : segment.stop].to(values) @ values
        outputs.append(output.reshape(1, head_count, token_count, -1))
    return torch.cat(outputs, 2).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(ATTENTION_NAME, _attend)
