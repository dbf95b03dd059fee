"""Every constrained reply is valid, even from random logits that would never close it."""

from collections import Counter
from typing import Literal

import pytest
import torch
from helpers.tiny_models import build_tokenizer
from pydantic import BaseModel, Field

from herdlab.agents.prompting.response_schema import Capabilities, build_decision_model
from herdlab.core.errors import InputError
from herdlab.llm.embedded.json_constraint import SchemaCompiler
from herdlab.llm.embedded.reply_sampler import ReplySampler
from herdlab.llm.embedded.request import serialize_decoding_schema

pytestmark = pytest.mark.local_model

VOCABULARY_SIZE = 512


class Leg(BaseModel):
    side: Literal["long", "short"]
    weight: float = Field(ge=0, le=1)


class Plan(BaseModel):
    thoughts: list[str]
    forecasts: list[float]
    legs: list[Leg] = Field(min_length=1)
    horizon: int = Field(ge=1, le=50)
    remark: str | None = None


AUCTION = Capabilities((), 1, sizing="units", is_auction=True, forecasts=(0, 2))
REPLY_MODELS = {
    "plain": (build_decision_model(Capabilities()), 60),
    "default": (build_decision_model(Capabilities((), 10, True)), 100),
    "all": (build_decision_model(Capabilities(("gold", "golden"), 10, True, True)), 250),
    "auction": (build_decision_model(AUCTION), 120),
    "forecast": (build_decision_model(Capabilities(actions=(), forecasts=(1,))), 60),
    "custom": (Plan, 150),
}


@pytest.fixture(scope="module")
def compiler():
    tokenizer = build_tokenizer()
    return SchemaCompiler(tokenizer, VOCABULARY_SIZE, [tokenizer.eos_token_id])


def sample_reply(compiler, reply, max_tokens, seed, bias):
    constraint = compiler.create_constraint(serialize_decoding_schema(reply))
    eos_ids = {compiler.tokenizer.eos_token}
    sampler = ReplySampler([], constraint, eos_ids, max_tokens=max_tokens, temperature=1, seed=seed)
    while not sampler.is_finished:
        sampler.sample_next(bias)
    assert len(sampler.tokens) <= max_tokens
    return compiler.tokenizer.decode_str(sampler.tokens), sampler.is_complete


def build_bias(compiler, favoured="", avoided=""):
    texts = [compiler.tokenizer.decode_str([token]) for token in range(VOCABULARY_SIZE)]
    scores = [sum((c in favoured) - 2 * (c in avoided) for c in set(text)) for text in texts]
    return 4 * torch.tensor(scores, dtype=torch.float32).clamp(-2, 1)


@pytest.mark.parametrize("name", REPLY_MODELS)
@pytest.mark.parametrize(
    ("favoured", "avoided"),
    [("", ""), ("", '"]}n'), ("0", ",}"), ("9", ",}n"), ("\\", ""), ('",[{', "]}")],
)
def test_a_reply_is_valid_within_max_tokens(compiler, name, favoured, avoided):
    reply, max_tokens = REPLY_MODELS[name]
    bias = build_bias(compiler, favoured, avoided)
    for seed in range(5):
        text, is_complete = sample_reply(compiler, reply, max_tokens + 5 * seed, seed, bias)
        assert is_complete, text
        reply.model_validate_json(text)


def test_closing_a_reply_leaves_the_action_to_the_model(compiler):
    reply, bias = build_decision_model(Capabilities()), build_bias(compiler, avoided='"')
    texts = [sample_reply(compiler, reply, 50, seed, bias)[0] for seed in range(60)]
    counts = Counter(reply.model_validate_json(text).action for text in texts)
    assert min(counts[action] for action in ("buy", "sell", "hold")) >= 8


def test_a_limit_below_the_shortest_reply_truncates_it(compiler):
    reply = build_decision_model(Capabilities())
    assert not sample_reply(compiler, reply, 5, 0, build_bias(compiler))[1]


def test_an_unsatisfiable_schema_is_refused(compiler):
    with pytest.raises(InputError):
        compiler.create_constraint('{"type": "integer", "minimum": 2, "maximum": 1}')
