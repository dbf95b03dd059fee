"""Prompts state the mechanism, cash flows and experimental design, or the run is refused."""

import json
from pathlib import Path

import pytest
from helpers.fake_llm_server import Reply, format_decision
from helpers.llm_scenarios import build_llm_scenario

import herdlab
from herdlab.core.errors import SettingError

CALL_MARKET = {"mechanism": "call"}
TERMS = [
    ({"market": {"mechanism": "book"}}, "through an order book"),
    ({"market": CALL_MARKET}, "one auction"),
    ({"market": {"interest_rate": 0.005}}, "cash earns 0.5% interest"),
    ({"assets": [{"dividend": 0.25}]}, "pays a dividend of 0.25."),
    ({"assets": [{"dividend": {"choice": [0.4, 1]}}]}, "from 0.4, 1 (0.7 on average)"),
    ({"assets": [{"dividend": {"uniform": [1, 2]}}]}, "random dividend, 1.5 on average"),
    ({"assets": [{"redemption_value": 0}]}, "After step 1, the last, each unit of ASSET is bought"),
    ({"experiment": {"signal_accuracy": 0.75}}, "with probability 75%"),
    ({"experiment": {"turns": "sequential"}}, "one at a time"),
    ({"events": [{"at": 1, "set": {"market.interest_rate": 0.02}}]}, "cash earns 2% interest"),
]


def get_calls(run):
    return run.transcript.query("step >= 0")


@pytest.mark.parametrize("mode", ["reasoned", "choice"])
@pytest.mark.parametrize(("values", "text"), TERMS)
def test_each_term_is_in_the_prompt(server, mode, values, text):
    probabilities = {"buy": 0.3, "sell": 0.3, "hold": 0.4}
    server.set_replies(Reply(format_decision(limit_price=100), probabilities=probabilities))
    run = herdlab.run(build_llm_scenario(server, traders=1, steps=2, llm={"mode": mode}, **values))
    assert text in get_calls(run).context.iloc[-1]
    assert run.llm_failures == 0
    assert herdlab.replay(run).level == "full"


@pytest.mark.parametrize(("values", "_"), TERMS)
def test_a_template_without_the_terms_is_refused(server, values, _):
    Path("mine.toml").write_text('[reasoned]\nsystem = "$persona $fields"')
    with pytest.raises(SettingError) as error:
        herdlab.run(build_llm_scenario(server, group={"template": "mine.toml"}, **values))
    assert (error.value.parameter, server.requests) == ("template", [])


def test_an_auction_needs_a_limit_price_and_shows_only_traded_prices(server):
    def reply(request):
        step_is_early = "Step 0" in request.question or "Step 2" in request.question
        action = "hold"
        if not step_is_early:
            action = "sell" if "You have 0 in cash" in request.question else "buy"
        is_reask = "limit_price should be" in request.question
        return format_decision(action, limit_price=90 if is_reask else None)

    server.responder = reply
    group = {"persona": "contrarian", "price_history": 5, "limit_lifetime": 1}
    scenario = build_llm_scenario(server, steps=4, market=CALL_MARKET)
    run = herdlab.run(scenario | {"agents": [group, group | {"cash": 0}]})
    assert run.prices.price.tolist() == [100, 90, 90, 90]
    prompts = get_calls(run).groupby("step").prompt.first()
    assert ["has not traded yet" in prompt for prompt in prompts] == [True, True, False, False]
    assert ["did not trade" in prompt for prompt in prompts] == [False, True, False, True]
    assert "oldest first: 90, 90." in prompts[3]


@pytest.mark.parametrize(
    ("events", "expected"),
    [([], "A buyer offered 95."), ([{"at": 0, "hide": ["peers"]}], "Nobody offered to buy.")],
)
def test_a_step_without_a_trade_shows_the_best_limits(server, events, expected):
    server.set_replies("yes", *(format_decision(limit_price=price) for price in (90, 95, 80)))
    group = {"persona": "contrarian", "count": 3, "limit_lifetime": 1}
    scenario = build_llm_scenario(server, steps=2, market=CALL_MARKET, events=events)
    run = herdlab.run(scenario | {"agents": [group]})
    assert f"{expected} Nobody offered to sell." in get_calls(run).prompt.iloc[-1]


def test_a_prompt_has_only_its_own_signal_and_the_earlier_decisions(server):
    server.responder = lambda r: json.dumps(
        {"action": "buy" if "says high" in r.question else "sell"}
    )
    overrides = {"agents.Bayesians.count": 0, "agents.llm.count": 4}
    overrides["llm"] = build_llm_scenario(server)["llm"]
    run = herdlab.run("cascade", steps=5, set=overrides)
    table = run.records.set_index(["step", "trader", "name"]).value.unstack("name")
    prompts = get_calls(run).set_index(["step", "trader"]).prompt
    for _, rows in table.sort_values("turn").groupby("step"):
        actions = ["buy" if signal > 0 else "sell" for signal in rows.private_signal]
        assert "no earlier decision" in prompts[rows.index[0]]
        assert f"Earlier decisions: {', '.join(actions[:3])}." in prompts[rows.index[3]]
    assert prompts.str.count("private signal").eq(1).all()
    assert herdlab.replay(run).digest == run.digest
