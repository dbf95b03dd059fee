"""Batched inference, against unmodified transformers inference on one prompt at a time."""

import json
import threading
from concurrent.futures import CancelledError

import pytest
import torch
import transformers
from helpers.tiny_models import ARCHITECTURES, CORPUS, save_tiny_model

from herdlab.core.errors import InputError
from herdlab.llm.embedded import bfloat16_linear, devices, prefix_tree
from herdlab.llm.embedded.chat_model import BatchLimits, ChatModel
from herdlab.llm.embedded.request import EmbeddedRequest
from herdlab.llm.embedded.throughput import ThroughputMeter
from herdlab.llm.errors import ErrorKind

pytestmark = pytest.mark.local_model

CONVERSATIONS = [
    (("system", system), ("user", question))
    for system in (CORPUS * 2 + " Be bold.", CORPUS * 2 + " Be careful.")
    for question in ("The price is flat.", "The price is flat. The price is", "What do you do?")
]


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setattr(devices, "_has_cpu_bfloat16", lambda: False)


def generate_reference(name, conversation, token_count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    messages = [{"role": role, "content": text} for role, text in conversation]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=token_count)
    ids = ids[0, prompt["input_ids"].shape[1] :].tolist()
    return tokenizer.decode([token for token in ids if token != tokenizer.eos_token_id])


def build_greedy_requests(conversations, token_count):
    return [EmbeddedRequest(c, max_tokens=token_count, temperature=0) for c in conversations]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batch_matches_greedy_generation(architecture, tmp_path, run_requests, monkeypatch):
    """Covers soft capping (Gemma 2), attention sinks (gpt-oss), windows and a convolution."""
    monkeypatch.setattr(prefix_tree, "MAX_PASS_TOKENS", 40)
    monkeypatch.setattr(prefix_tree, "CAPACITY_INCREMENT", 16)
    path = save_tiny_model(tmp_path, architecture)
    expected = [generate_reference(path, conversation, 8) for conversation in CONVERSATIONS[1:]]
    model = ChatModel(path, "cpu")
    requests = build_greedy_requests(CONVERSATIONS[1:], 8)
    assert len(model.plan_batches(requests)) == (5 if architecture == "lfm2" else 1)
    assert [completion.text for completion in run_requests(model, requests)] == expected


@pytest.mark.local_model
def test_draft_tokens_do_not_change_a_real_models_reply(run_requests):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    conversation = (
        ("system", "Reply in JSON."),
        ("user", "Paris"),
        ("assistant", '{"city": "Paris", "country": "France", "large": true}'),
        ("user", "Rome"),
    )
    (completion,) = run_requests(ChatModel(name, "cpu"), build_greedy_requests([conversation], 24))
    assert completion.text == generate_reference(name, conversation, 24)


def test_shared_prefixes_are_computed_once(tiny_model_path, run_requests):
    model = ChatModel(tiny_model_path, "cpu")
    token_counts = []
    meter = ThroughputMeter()
    meter.record_tokens = token_counts.append
    requests = [EmbeddedRequest(CONVERSATIONS[0], seed=seed) for seed in range(8)]
    prompt_length = run_requests(model, requests, meter)[0].charge.input_tokens
    assert sum(token_counts) == prompt_length
    token_counts.clear()
    run_requests(model, [EmbeddedRequest(CONVERSATIONS[3])], meter)
    assert sum(token_counts) < prompt_length - prefix_tree.CONTEXT_BLOCK_TOKENS


def test_probabilities_do_not_depend_on_the_context_cache(tiny_model_path, run_requests):
    requests = [EmbeddedRequest(c, ("buy", "sell", "hold")) for c in CONVERSATIONS]
    cold, warm = ChatModel(tiny_model_path, "cpu"), ChatModel(tiny_model_path, "cpu")
    run_requests(warm, requests[:1])
    assert run_requests(warm, requests[3:]) == run_requests(cold, requests[3:])


def test_each_seed_samples_its_own_reply(tiny_model_path, run_requests):
    model = ChatModel(tiny_model_path, "cpu")
    requests = [EmbeddedRequest(CONVERSATIONS[0], max_tokens=16, seed=seed) for seed in range(6)]
    together = [completion.text for completion in run_requests(model, requests)]
    assert len(set(together)) == 6
    assert [run_requests(model, [request])[0].text for request in requests] == together


def test_a_batch_is_limited_by_count_and_memory(tiny_model_path, run_requests):
    model = ChatModel(tiny_model_path, "cpu")
    requests = [EmbeddedRequest(CONVERSATIONS[0], max_tokens=100, seed=s) for s in range(10)]
    model.limits = BatchLimits(8, 600, 6)
    assert list(map(len, model.plan_batches(requests))) == [5, 5]
    prompt_length = run_requests(model, [EmbeddedRequest(CONVERSATIONS[0])])[0].charge.input_tokens
    model.max_cached_tokens = prompt_length + 400
    assert list(map(len, model.plan_batches(requests))) == [3, 3, 3, 1]
    model.max_cached_tokens = 0
    assert list(map(len, model.plan_batches(requests))) == [1] * 10


def test_a_batch_that_outgrows_its_memory_is_divided(tiny_model_path, monkeypatch):
    model = ChatModel(tiny_model_path, "cpu")
    requests = [EmbeddedRequest(CONVERSATIONS[0], max_tokens=30, seed=seed) for seed in range(6)]
    expected = model.run_batch(requests, ThroughputMeter(), threading.Event())
    model.max_cached_tokens = expected[0].charge.input_tokens + 90
    slot_counts = []
    count_slots = model._count_slots
    monkeypatch.setattr(
        model, "_count_slots", lambda jobs: slot_counts.append(count_slots(jobs)) or slot_counts[-1]
    )
    assert model.run_batch(requests, ThroughputMeter(), threading.Event()) == expected
    assert model.max_cached_tokens < max(slot_counts) <= model.max_cached_tokens + 6


def test_a_prompt_over_the_models_limit_fails_alone(tiny_model_path, run_requests):
    requests = [EmbeddedRequest((("user", text),)) for text in ("~" * 5000, "What do you do?")]
    error, completion = run_requests(ChatModel(tiny_model_path, "cpu"), requests)
    assert error.kind is ErrorKind.BAD_REQUEST
    assert completion.charge.output_tokens == 1


def test_a_cancelled_batch_stops(tiny_model_path):
    (cancelled := threading.Event()).set()
    with pytest.raises(CancelledError):
        ChatModel(tiny_model_path, "cpu").run_batch(
            [EmbeddedRequest(CONVERSATIONS[0])], ThroughputMeter(), cancelled
        )


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("token_count", [0, 1, 2, 3, 4, 5, 47, 49])
def test_bfloat16_weights_give_float32_results(token_count, thread_count, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    monkeypatch.setattr(bfloat16_linear, "MIN_WEIGHTS_PER_THREAD", 1)
    linear = torch.nn.Linear(77, 604, dtype=torch.bfloat16).requires_grad_(False)
    inputs = torch.randn(1, token_count, 77, generator=torch.Generator().manual_seed(0))
    expected = inputs.double() @ linear.weight.double().T + linear.bias.double()
    actual = bfloat16_linear.Bfloat16Linear(linear)(inputs)
    torch.testing.assert_close(actual, expected.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "variable", "expected"),
    [
        (True, False, "", "cuda"),
        (False, True, "", "mps"),
        (False, False, "", "cpu"),
        (False, True, "cpu", "cpu"),
        (False, True, "cuda", None),
    ],
)
def test_device_selection(has_cuda, has_mps, variable, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    monkeypatch.setenv(devices.DEVICE_VARIABLE, variable)
    if expected:
        assert devices.select_device() == expected
    else:
        with pytest.raises(InputError, match="mps or cpu"):
            devices.select_device()


def test_a_torch_build_without_onednn_runs_models(tiny_model_path, run_requests, monkeypatch):
    """Apple's build has neither oneDNN nor the operators in `torch.ops.mkldnn`."""
    monkeypatch.undo()
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"bf16": True})
    monkeypatch.setattr(torch.ops, "mkldnn", None, raising=False)
    requests = build_greedy_requests(CONVERSATIONS[:1], 4)
    (completion,) = run_requests(ChatModel(tiny_model_path, "cpu"), requests)
    assert completion.text == generate_reference(tiny_model_path, CONVERSATIONS[0], 4)


def test_a_cpu_with_bfloat16_instructions_runs_models(tiny_model_path, run_requests, monkeypatch):
    requests = [EmbeddedRequest(c, ("buy", "sell", "hold")) for c in CONVERSATIONS]
    expected = run_requests(ChatModel(tiny_model_path, "cpu"), requests)
    monkeypatch.setattr(devices, "_has_cpu_bfloat16", lambda: True)
    actual = run_requests(ChatModel(tiny_model_path, "cpu"), requests)
    for completion, reference in zip(actual, expected, strict=True):
        assert json.loads(completion.text) == pytest.approx(json.loads(reference.text), abs=0.05)


@pytest.mark.skipif(devices.select_device() == "cpu", reason="requires CUDA or mps")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_gpu_matches_the_cpu_and_repeats(architecture, tmp_path, run_requests):
    path, device = save_tiny_model(tmp_path, architecture), devices.select_device()
    requests = build_greedy_requests(CONVERSATIONS, 1)
    expected = run_requests(ChatModel(path, "cpu"), requests)
    actual = run_requests(model := ChatModel(path, device), requests)
    assert sum(a == b for a, b in zip(actual, expected, strict=True)) >= 4
    requests = [EmbeddedRequest(c, max_tokens=30, seed=s) for c in CONVERSATIONS for s in range(4)]
    assert run_requests(model, requests) == run_requests(ChatModel(path, device), requests)
