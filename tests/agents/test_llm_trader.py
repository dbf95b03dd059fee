"""The LLM trader's prompts, and the orders that it derives from replies."""

import json
from pathlib import Path

import pytest
from helpers.fake_llm_server import MODELS, format_decision
from helpers.llm_scenarios import FREE_MODEL, build_llm_scenario

import herdlab


def get_prompts(run, trader="ai-0"):
    return run.transcript.query(f"trader == '{trader}'").prompt.tolist()


def get_orders(run):
    return run.orders.query("trader == 'ai-0'")


def test_size_is_a_fraction_of_the_tradable_quantity(server):
    server.set_replies("yes", format_decision("sell", 0.1), format_decision("sell", 0.5))
    run = herdlab.run(build_llm_scenario(server, traders=1, steps=2))
    assert get_orders(run).quantity.tolist() == [100, 450]


def test_a_sell_without_holdings_is_logged_as_a_sell_with_a_notice(server):
    server.set_replies(format_decision("sell"))
    run = herdlab.run(build_llm_scenario(server, traders=1, steps=2, group={"holdings": 0}))
    assert run.actions.query("trader == 'ai-0'").action.tolist() == ["sell", "sell"]
    assert "not enough of the asset" in get_prompts(run)[1]


def test_several_assets_limit_orders_and_cancelling(server):
    oil = {"asset": "oil", "action": "buy", "size": 0.1, "limit_price": 45}
    two_orders = format_decision("sell", 0.1, asset="Gold", other_orders=[oil])
    server.set_replies(
        "yes", two_orders, format_decision("hold", 0, cancel=True), format_decision("hold", 0)
    )
    assets = [{"name": "Gold"}, {"name": "Oil", "price": 50}]
    run = herdlab.run(build_llm_scenario(server, traders=1, steps=3, assets=assets))
    placed = get_orders(run).query("step == 0")[["asset", "kind", "side"]].values.tolist()
    assert placed == [["Gold", "market", "sell"], ["Oil", "limit", "buy"]]
    assert ["Your order to buy Oil at 45.00 is waiting" in p for p in get_prompts(run)] == [0, 1, 0]


def test_memory_is_bounded_and_the_prefix_never_changes(server):
    server.responder = lambda r: format_decision("hold", 0, note=f"n{r.number}" + "x" * 5000)
    run = herdlab.run(build_llm_scenario(server, traders=1, steps=8, group={"memory": 2}))
    last = get_prompts(run)[-1]
    assert ["n5x" in last, "n6x" in last, "n7x" in last] == [False, True, True]
    assert len(last) < 1000
    assert run.transcript.context.nunique() == 1


def test_watchers_receive_a_sample_of_posts_one_step_later(server):
    server.responder = lambda r: format_decision("hold", 0, post=f"word {r.number}")
    group = {"posting": True, "herding": 1}
    run = herdlab.run(build_llm_scenario(server, traders=12, steps=2, group=group))
    posts = run.transcript.prompt.str.findall(r"word \d+")
    assert posts.map(len).tolist() == [0] * 12 + [5] * 12
    assert len({word for seen in posts for word in seen}) > 6


def test_herding_is_the_probability_of_observing_the_crowd(server):
    events = [{"at": 100, "set": {"agents.ai.herding": 0.3}}]
    scenario = build_llm_scenario(
        server, traders=10, steps=200, events=events, group={"herding": 0}
    )
    calls = herdlab.run(scenario, set={"llm.mode": "choice"}).transcript
    observation_rates = calls.prompt.str.contains("other traders").groupby(calls.step >= 100).mean()
    assert observation_rates.tolist() == pytest.approx([0, 0.3], abs=0.04)


def test_a_real_price_path_shows_no_ticker_date_or_price_level(server):
    Path("bars.csv").write_text(
        "date,close\n" + "".join(f"2024-03-0{d},{60 + d}\n" for d in range(1, 9))
    )
    server.set_replies(format_decision("buy", 0.01, limit_price=50))
    run = herdlab.run(
        build_llm_scenario(
            server,
            traders=1,
            group={"persona": "news-trader"},
            assets=[{"name": "AAVEUSDT", "path": "bars.csv", "price": 246.8}],
            events=[{"at": 1, "headline": "Aave hacked on 5 March 2024"}],
        )
    )
    sent = json.dumps([request.body for request in server.requests]).lower()
    assert not [word for word in ("aave", "2024", "march", "246.8", "123.4") if word in sent]
    assert '"Asset 1 hacked on [date]"' in get_prompts(run)[1]
    assert get_orders(run).limit_price.tolist() == pytest.approx([123.4] * 5)


def test_groups_have_their_own_model_temperature_and_interval(server):
    addresses = {
        FREE_MODEL: server.get_address(),
        MODELS["anthropic"]: server.get_address("anthropic"),
    }
    scenario = build_llm_scenario(
        traders=1, steps=4, llm={"api_base": addresses, "temperature": 0.2}
    )
    second_group = {
        "persona": "contrarian",
        "model": MODELS["anthropic"],
        "temperature": 0.9,
        "every": 2,
    }
    scenario["agents"].append(second_group)
    run = herdlab.run(scenario, yes=True)
    sent = {(request.format, request.body["temperature"]) for request in server.requests}
    assert sent == {("openai", 0.2), ("anthropic", 0.9)}
    assert run.transcript.query("trader == 'contrarian-0'").step.tolist() == [0, 2]


def test_a_population_comes_from_a_table_or_distributions(server):
    Path("people.csv").write_text("name,persona,risk appetite\nann,dip-buyer,0.2\nbo,gut-trader,\n")
    scenario = build_llm_scenario(
        server, traders=3, steps=1, group={"momentum_horizon": {"integers": [2, 900]}}
    )
    scenario["agents"].append({"archetype": "llm", "population": "people.csv"})
    run = herdlab.run(scenario)
    contexts = dict(zip(run.transcript.trader, run.transcript.context, strict=True))
    assert "buy the dip" in contexts["ann"]
    assert "You dislike risk" in contexts["ann"]
    assert "instinct" in contexts["bo"]
    assert run.transcript.prompt.str.extract(r"in (\d+) steps")[0][:3].nunique() == 3


def test_a_custom_persona_and_template_are_stored_in_the_run_file(server):
    Path("me.toml").write_text('description = "You love Tuesdays."')
    Path("words.toml").write_text('[reasoned]\nquestion = "Round $step: $situation"')
    run = herdlab.run(
        build_llm_scenario(server, group={"persona": "me.toml", "template": "words.toml"})
    )
    Path("me.toml").unlink()
    Path("words.toml").unlink()
    assert get_prompts(run)[2].startswith("Round 2: ")
    assert herdlab.replay(run).level == "full"
