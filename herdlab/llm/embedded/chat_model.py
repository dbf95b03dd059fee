"""Loads a chat model, divides requests into batches, and decodes each batch."""

import sys
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from math import ceil
from typing import Any

import torch
import transformers

from herdlab.core.errors import HerdlabError, InputError
from herdlab.core.formatting import to_single_line
from herdlab.llm.embedded import devices
from herdlab.llm.embedded.chat_template import EncodedPrompt, PromptEncoder
from herdlab.llm.embedded.json_constraint import SchemaCompiler
from herdlab.llm.embedded.prefix_tree import (
    Extension,
    PrefixTreeRunner,
    TokenCallback,
    supports_prefix_tree,
)
from herdlab.llm.embedded.reply_sampler import ReplySampler
from herdlab.llm.embedded.request import EmbeddedRequest
from herdlab.llm.embedded.sequential_runner import SequentialRunner
from herdlab.llm.embedded.throughput import ThroughputMeter
from herdlab.llm.errors import ErrorKind, ProviderError
from herdlab.llm.providers.base import Charge, Completion
from herdlab.llm.response_parsing import serialize_probabilities

TOP_TOKEN_COUNT = 20
PLANNED_REPLY_TOKENS = 128
"""The reply length for which memory is planned. A batch that exceeds its limit is divided."""
MAX_DRAFT_TOKENS = 7


@dataclass(frozen=True)
class BatchLimits:
    request_count: int
    tree_token_count: int
    """The question tokens in one prefix tree. Attention within a tree takes quadratic time."""
    free_token_count: int
    """The tokens that a forward pass computes in about the time of one. Drafts fill the rest."""


CPU_LIMITS = BatchLimits(request_count=32, tree_token_count=600, free_token_count=6)
GPU_LIMITS = BatchLimits(request_count=256, tree_token_count=4000, free_token_count=128)


@lru_cache(maxsize=3)
def load_chat_model(name: str) -> "ChatModel":
    device = devices.select_device()
    try:
        return ChatModel(name, device)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the model {to_single_line(name, 100)} ({to_single_line(error, 120)})",
            hint="give the Hugging Face id or directory of a chat model with safetensors weights",
        ) from None
    except torch.OutOfMemoryError:
        raise HerdlabError(
            f"the model {to_single_line(name, 100)} does not fit in the memory of {device}",
            hint=f"choose a smaller model, or set {devices.DEVICE_VARIABLE}=cpu",
        ) from None


@dataclass
class _Job:
    """A request in a batch."""

    request: EmbeddedRequest
    prompt: EncodedPrompt
    sampler: ReplySampler | None = None
    branch: Any = None
    computed_count: int = 0
    """The number of tokens after the context that `branch` holds."""
    result: Completion | ProviderError | None = None

    def get_tokens(self) -> list[int]:
        return [*self.prompt.question, *(self.sampler.tokens if self.sampler else ())]


class ChatModel:
    def __init__(self, name: str, device: str) -> None:
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._encoder = PromptEncoder(self._tokenizer)
        self._encode = lru_cache(maxsize=1024)(self._encoder.encode)
        model = devices.load_weights(name, device)
        eos = model.generation_config.eos_token_id
        eos_ids = {self._tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])}
        self._eos_ids = eos_ids - {None}
        config = model.config.get_text_config()
        self._vocabulary_size = config.vocab_size
        self._max_length = getattr(config, "max_position_embeddings", 8192)
        self._runner: PrefixTreeRunner | SequentialRunner
        if supports_prefix_tree(model):
            cache_bytes = devices.compute_cache_limit(device, model.get_memory_footprint())
            with torch.inference_mode():
                self._runner = PrefixTreeRunner(model, max_context_bytes=cache_bytes)
            self.limits = CPU_LIMITS if device == "cpu" else GPU_LIMITS
            self.max_cached_tokens = cache_bytes // self._runner.bytes_per_token
        else:
            self._runner = SequentialRunner(model)
            self.limits, self.max_cached_tokens = BatchLimits(1, 0, 0), 0

    @cached_property
    def _compiler(self) -> SchemaCompiler:
        size = max(self._vocabulary_size, len(self._tokenizer))
        return SchemaCompiler(self._tokenizer, size, sorted(self._eos_ids))

    def plan_batches(self, requests: Sequence[EmbeddedRequest]) -> list[list[EmbeddedRequest]]:
        """Divide the sorted `requests` into consecutive batches that fit the limits."""
        max_count = ceil(len(requests) / ceil(len(requests) / self.limits.request_count))
        batches: list[list[EmbeddedRequest]] = [[]]
        token_count = 0
        for tree in self._group_into_trees([_Job(r, self._encode(r.messages)) for r in requests]):
            context_length = len(tree[0].prompt.context)
            token_count += context_length
            for job in tree:
                length = len(job.prompt.question) + min(
                    job.request.max_tokens, PLANNED_REPLY_TOKENS
                )
                token_count += length
                is_full = len(batches[-1]) >= max_count or token_count > self.max_cached_tokens
                if is_full and batches[-1]:
                    batches.append([])
                    token_count = context_length + length
                batches[-1].append(job.request)
        return batches

    def run_batch(
        self,
        requests: Sequence[EmbeddedRequest],
        meter: ThroughputMeter,
        cancelled: threading.Event,
    ) -> list[Completion | ProviderError]:
        """Return the result of each request. Raise `CancelledError` once `cancelled` is set."""

        def on_tokens(count: int) -> None:
            meter.record_tokens(count)
            if cancelled.is_set():
                raise CancelledError

        jobs = [_Job(request, self._encode(request.messages)) for request in requests]
        for job in jobs:
            self._start_job(job, meter)
        pending = [job for job in jobs if job.result is None]
        token_count = self._runner.count_uncached_tokens([job.prompt.context for job in pending])
        meter.start_batch(len(jobs), token_count + _estimate_tokens(pending, meter))
        with torch.inference_mode():
            self._decode(pending, meter, on_tokens)
        return [job.result for job in jobs if job.result is not None]

    def _start_job(self, job: _Job, meter: ThroughputMeter) -> None:
        request, prompt = job.request, job.prompt
        if prompt.length >= self._max_length:
            message = f"the prompt exceeds the model's limit of {self._max_length} tokens"
            job.result = ProviderError(ErrorKind.BAD_REQUEST, message)
            meter.record_reply()
        elif not request.options:
            job.sampler = ReplySampler(
                prompt.context + prompt.question,
                self._compiler.create_constraint(request.schema) if request.schema else None,
                self._eos_ids,
                max_tokens=min(request.max_tokens, self._max_length - prompt.length),
                temperature=request.temperature,
                seed=request.seed,
            )
            self._finish_reply(job, job.sampler, meter)

    def _group_into_trees(self, jobs: Sequence[_Job]) -> list[list[_Job]]:
        trees: list[list[_Job]] = []
        for _, group in groupby(jobs, lambda job: job.prompt.context):
            token_count = self.limits.tree_token_count
            for job in group:
                if token_count >= self.limits.tree_token_count:
                    trees.append([])
                    token_count = 0
                trees[-1].append(job)
                token_count += len(job.prompt.question)
        return trees

    def _decode(self, jobs: list[_Job], meter: ThroughputMeter, on_tokens: TokenCallback) -> None:
        for tree in self._group_into_trees(jobs):
            self._open_tree(tree, on_tokens)
        while jobs:
            self._advance_jobs(jobs, meter, on_tokens)
            jobs = [job for job in jobs if job.result is None]
            meter.set_remaining_tokens(_estimate_tokens(jobs, meter))
            if len(jobs) > 1 and self._count_slots(jobs) > self.max_cached_tokens:
                # The replies are longer than planned. Each half recomputes its keys and values.
                for job in jobs:
                    job.branch = None
                self._decode(jobs[: len(jobs) // 2], meter, on_tokens)
                jobs = jobs[len(jobs) // 2 :]
                return self._decode(jobs, meter, on_tokens)
        return None

    def _open_tree(self, jobs: list[_Job], on_tokens: TokenCallback) -> None:
        branches = self._runner.open_branches(jobs[0].prompt.context, len(jobs), on_tokens)
        for job, branch in zip(jobs, branches, strict=True):
            job.branch, job.computed_count = branch, 0

    def _count_slots(self, jobs: list[_Job]) -> int:
        return sum(len(tree.positions) for tree in {job.branch.tree for job in jobs})

    def _advance_jobs(
        self, jobs: list[_Job], meter: ThroughputMeter, on_tokens: TokenCallback
    ) -> None:
        """Run one forward pass, and sample at least one token of each reply.

        This is speculative decoding with prompt lookup. Every token is sampled from the model's
        distribution; a correct draft only means that the next logits are already computed.
        """
        draft_length = min(self.limits.free_token_count // len(jobs) - 1, MAX_DRAFT_TOKENS)
        drafts = [
            job.sampler.find_draft_tokens(draft_length) if job.sampler else [] for job in jobs
        ]
        extensions = [
            Extension(job.branch, job.get_tokens()[job.computed_count :] + draft, 1 + len(draft))
            for job, draft in zip(jobs, drafts, strict=True)
        ]
        all_logits = self._runner.extend(extensions, on_tokens)
        for job, draft, logits in zip(jobs, drafts, all_logits, strict=True):
            if (sampler := job.sampler) is None:
                job.result, job.branch = self._read_probabilities(job, logits[0]), None
                meter.record_reply()
                continue
            job.computed_count, start, accepted_count = (
                len(job.get_tokens()),
                len(sampler.tokens),
                0,
            )
            while not sampler.is_finished:
                sampler.sample_next(logits[accepted_count])
                new_tokens = sampler.tokens[start:]
                if new_tokens != draft[: len(new_tokens)]:
                    break
                accepted_count = len(new_tokens)
            job.computed_count += accepted_count
            if rejected_count := len(draft) - accepted_count:
                del job.branch.slots[-rejected_count:]
            self._finish_reply(job, sampler, meter)

    def _read_probabilities(self, job: _Job, logits: torch.Tensor) -> Completion:
        scores, ids = logits.log_softmax(-1).topk(TOP_TOKEN_COUNT)
        tokens = [self._tokenizer.decode([token_id]) for token_id in ids.tolist()]
        top_tokens = zip(tokens, scores.tolist(), strict=True)
        text = serialize_probabilities(top_tokens, job.request.options)
        return Completion(text, Charge(job.prompt.length, 1))

    def _finish_reply(self, job: _Job, sampler: ReplySampler, meter: ThroughputMeter) -> None:
        if sampler.is_finished:
            text = self._tokenizer.decode(sampler.tokens)
            charge = Charge(job.prompt.length, len(sampler.tokens))
            job.result, job.branch = Completion(text, charge, not sampler.is_complete), None
            meter.record_reply(len(sampler.tokens))


def _estimate_tokens(jobs: Sequence[_Job], meter: ThroughputMeter) -> int:
    """Estimate the tokens after their contexts that `jobs` have yet to compute."""
    lengths = (len(j.prompt.question) + (meter.mean_reply_length if j.sampler else 0) for j in jobs)
    return sum(max(n - job.computed_count, 1) for job, n in zip(jobs, lengths, strict=True))
