import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from herdlab.agents.prompting.response_schema import Capabilities, build_decision_model
from herdlab.llm.errors import ModelFailure
from herdlab.llm.response_parsing import (
    apply_temperature,
    parse_object,
    parse_probabilities,
    strip_reasoning,
)

DECISION_MODEL = build_decision_model(Capabilities(("Gold", "Oil"), 10, True, True))
SELL = '{"action": "sell", "size": 0.1, "reason": "a {brace} and a \\"quote\\""}'
BUY = '{"action": "buy", "size": 0.9, "reason": "no"}'


@pytest.mark.parametrize(
    "text",
    [
        SELL,
        f"```json\n{SELL}\n```",
        f"Sure! Here is my {{honest}} answer:\n{SELL}\nGood luck :-}}",
        f"<think>Perhaps {BUY}?</think>{SELL}",
        f"\n<think>\nPerhaps {BUY}?\n</think>\n\n```\n{SELL}```",
        f"Perhaps {BUY}?</think>{SELL}",
        f"At first I thought {BUY}, but my answer is {SELL}",
        f'Given {{"price": 100}} I say {SELL} with {{"confidence": 1}}',
        f"[{SELL}]",
        '{"action": " SELL", "size": "10%"}',
        '{"action": "sell", "size": "0.1", "reason": "two\nlines", "mood": "calm"}',
    ],
)
def test_a_reply_is_extracted_from_surrounding_text(text):
    answer = parse_object(text, DECISION_MODEL)
    assert (answer.action, answer.size) == ("sell", 0.1)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hold",
        "{}",
        f"\n<think>Perhaps {BUY}",
        '{"action": "short", "size": 0.1}',
        '{"action": "buy"}',
        '{"action": "buy", "size": 0}',
        '{"action": "buy", "size": 10}',
        '{"action": "buy", "size": -0.1}',
        '{"action": "buy", "size": NaN}',
        '{"action": "buy", "size": true}',
        '{"action": "buy", "size": 0.1, "limit_price": -5}',
        '{"action": "buy", "size": 0.1, "limit_price": 0}',
        '{"action": "buy", "size": 0.1, "asset": "Tin"}',
        f'{{"action": "sell", "size": 0.1, "other_orders": [{BUY}, {{"act',
        f'{{"action": "sell", "size": oops, "other_orders": [{BUY}]}}',
        '{"a":' * 50_000,
        '{"' * 100_000,
    ],
    ids=lambda text: text[:40],
)
def test_an_ambiguous_reply_is_a_failure_and_never_a_hold(text):
    with pytest.raises(ModelFailure):
        parse_object(text, DECISION_MODEL)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text() | st.text('{}[]":, action size buy 0.1 \\ \n<think></think>'))
def test_arbitrary_text_raises_only_model_failure(text):
    try:
        assert parse_object(text, DECISION_MODEL).action in ("buy", "sell", "hold")
    except ModelFailure as failure:
        assert "\n" not in str(failure)


def test_a_truncated_reply_never_parses():
    order = {"action": "buy", "size": 0.2, "asset": "oil"}
    text = json.dumps({"action": "sell", "size": 0.1, "other_orders": [order, order]})
    assert parse_object(text, DECISION_MODEL).other_orders[0].asset == "Oil"
    for end in range(len(text)):
        with pytest.raises(ModelFailure):
            parse_object(text[:end], DECISION_MODEL)


def test_reasoning_is_stripped_from_plain_text():
    assert strip_reasoning("\n<think>hm</think>\nUp.") == "Up."


def test_low_probability_mass_on_the_options_is_a_failure():
    with pytest.raises(ModelFailure, match="only 30%"):
        parse_probabilities('{"buy": 0.1, "sell": 0.2}', ("buy", "sell"))


def test_a_low_temperature_sharpens_the_distribution():
    probabilities = {"buy": 0.75, "sell": 0.25, "hold": 0.0}
    assert apply_temperature(probabilities, 0.5) == pytest.approx(
        {"buy": 0.9, "sell": 0.1, "hold": 0}
    )
    assert apply_temperature(probabilities, 0) == {"buy": 1, "sell": 0, "hold": 0}
