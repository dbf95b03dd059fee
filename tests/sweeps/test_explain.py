import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers.fake_llm_server import FakeLlmServer, Reply, format_decision
from helpers.llm_scenarios import build_llm_scenario
from pytest import approx
from scipy import stats
from typer.testing import CliRunner

import herdlab
from herdlab.cli import app
from herdlab.core.errors import SettingError
from herdlab.llm.errors import PaymentNotAuthorized
from herdlab.llm.recorder import ProbabilityCache
from herdlab.runner.divergence import DivergenceError
from herdlab.runner.recorded_probabilities import load_probabilities
from herdlab.storage.reader import RunReader
from herdlab.studies.detection.action_probabilities import enumerate_prompts


class Reader(herdlab.Trader):
    """Trades at random, except that it buys while the source `follows` tells it to."""

    follows: str = ""

    def decide(self, view):
        self.post("buy")
        signals = {"posts": self.posts, "headlines": view.headlines}
        return view.market.trade(1 if signals.get(self.follows) else self.random.choice([-1, 1]))


@pytest.fixture
def server():
    with FakeLlmServer() as fake_server:
        yield fake_server


def run_herders(steps=60, events=(), **parameters):
    herders = {"archetype": "herder", "count": 12, "coupling": 0} | parameters
    agents = [herders, {"archetype": "noise", "count": 2}]
    return herdlab.run({"steps": steps, "agents": agents, "events": list(events)}, "run.db")


def explain(run, **options):
    return herdlab.explain(run, **{"replicates": 3, "workers": 1} | options)


@pytest.mark.parametrize(
    ("source", "parameters"),
    [
        ("peers", {"coupling": 3}),
        ("price", {"momentum": 2}),
        ("reference", {"news": 30}),
    ],
)
def test_planted_source_is_first_and_unused_sources_have_no_effect(source, parameters):
    result = explain(run_herders(**parameters))
    first, *others = result.effects.itertuples()
    assert (first.source, first.low > 0.1) == (source, True)
    assert [(row.effect, row.low, row.high) for row in others] == [(0, 0, 0)] * 2
    assert f"without `{source}`" in result.sentence


@pytest.mark.parametrize("source", ["posts", "headlines"])
def test_posts_and_headlines_are_removed_from_a_custom_archetype(source):
    events = [{"at": step, "headline": "Buy."} for step in range(20)]
    agents = [{"archetype": Reader, "count": 10, "follows": source}]
    effects = explain(herdlab.run({"steps": 20, "agents": agents, "events": events})).effects
    assert effects["source"][effects["low"] > 0].tolist() == [source]
    assert len(effects) == 5


def test_effect_is_the_paired_drop_in_the_kept_runs():
    run = run_herders(coupling=3)
    in_memory = explain(run, at=20, sources=["peers"], out="memory")
    kept = explain(run, at=20, sources=["peers"], out="kept", keep_runs=True)
    assert kept.runs["digest"].equals(in_memory.runs["digest"])
    assert kept.runs["digest"].is_unique
    orders = {"control": [], "peers": []}
    for row in kept.runs.itertuples():
        actions = herdlab.replay(f"kept/runs/{row.point}-{row.seed}.db").actions
        assert actions.query("step < 20").equals(run.actions.query("step < 20"))
        sides = actions["action"].map({"buy": 1, "sell": -1, "hold": 0})
        orders[row.arm].append(sides.groupby(actions["step"]).mean().abs()[20:].mean())
    expected = stats.ttest_rel(orders["control"], orders["peers"]).confidence_interval()
    for result in (kept, in_memory):
        assert result.effects.loc[0, ["low", "high"]].tolist() == approx(list(expected))


def test_calm_run_has_no_cause():
    assert explain(run_herders()).sentence.startswith("No arm clearly lowers")


def test_fork_precedes_the_event_that_started_the_herd():
    run = run_herders(
        700, [{"at": 500, "until": 650, "set": {"agents.herder.coupling": 2.2}}], count=20
    )
    result = explain(run, replicates=2, sources=["peers"])
    assert 100 < result.at <= 500


def test_custom_arms_extend_an_explanation():
    run = run_herders(events=[{"at": 30, "set": {"agents.herder.coupling": 3}}], coupling=3)
    explain(run)
    done_counts = []
    result = explain(
        run,
        silence=["herder", "noise"],
        cut=[("herder", "herder"), ("noise", "herder")],
        set={"agents.herder.coupling": 0, "llm.concurrency": 2},
        arms={"ring": {"set": {"network": {"edges": [[0, 1]]}}}},
        progress=lambda _, done_count, total_count: done_counts.append(done_count),
    )
    assert done_counts == list(range(12, 25))
    effects = result.effects.set_index("source")
    assert effects["low"]["ring"] > 0.2
    # Three arms equal `peers`; that of `set` only if it replaces the scenario's later change.
    assert (effects["effect"] == effects["effect"]["peers"]).sum() == 4
    assert len(explain(run, replicates=2).runs) == 8


def test_named_and_custom_measures():
    run = run_herders(coupling=3)
    explain(run)
    volatility = explain(run, measure="mispricing").effects
    assert (volatility["source"][0], volatility["pairs"][0]) == ("peers", 3)
    result = explain(run, measure=lambda run: abs(run.prices["price"].iloc[-1] - 100))
    assert (result.effects["source"][0], result.measure) == ("peers", "custom")


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"at": 60}, "at"),
        ({"replicates": 1}, "replicates"),
        ({"measure": "drawdwn"}, "measure"),
        ({"sources": ["peer"]}, "sources"),
        ({"silence": ["nobody"]}, "silence"),
        ({"cut": ["herder"]}, "cut"),
        ({"arms": {"peers": {"hide": "price"}}}, "arms"),
        ({"arms": {"mine": {"hid": "price"}}}, "hid"),
        ({"set": {"seed": 2}}, "seed"),
        ({"set": {"agents.herder.count": 2}, "at": 5}, "at"),
    ],
)
def test_invalid_option_is_rejected_before_any_run(options, parameter):
    with pytest.raises((herdlab.InputError, SettingError)) as raised:
        explain(run_herders(), **options)
    assert raised.value.parameter == parameter
    assert not Path("run-explain").exists()


def test_edited_archetype_is_refused():
    size = 1

    class Edited(herdlab.Trader):
        def decide(self, view):
            return view.market.buy(size)

    run = herdlab.run({"steps": 3, "agents": [{"archetype": Edited}]})
    size = 2
    with pytest.raises(DivergenceError):
        explain(run)


def test_command_prints_effects_and_writes_a_page_that_escapes_names(with_outputs):
    run_herders(coupling=3)
    arguments = ["explain", "run.db", "--replicates", "2", "--workers", "1", "--json"]
    arguments += ["--cut", "herder,noise", "--arm", '<script>$x$={hide=["peers", "price"]}']
    output = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    effects = [row["effect"] for row in output["effects"]]
    assert effects == sorted(effects, reverse=True)
    assert output["effects"][0]["source"] == "peers"
    page = Path(output["page"]).read_text("utf-8")
    assert "<svg" in page
    assert "&lt;script&gt;$x$" in page
    assert "<script" not in page


def reply_with_the_crowd(request):
    action = next((a for a in ("buy", "sell") if f"are {a}ing" in request.question), None)
    probabilities = {
        a: 1 / 3 if not action else 0.9 if a == action else 0.05 for a in ("buy", "sell", "hold")
    }
    return Reply("buy", probabilities=probabilities)


def test_recorded_probabilities_are_reused_and_only_new_prompts_are_sent(server):
    server.responder = reply_with_the_crowd
    group = {"persona": "crowd-follower", "herding": 0.9}
    scenario = build_llm_scenario(server, traders=12, steps=80, group=group, llm={"mode": "choice"})
    run = herdlab.run(scenario, set={"events": [{"at": 0, "headline": "Unread."}]})
    recorded_count = len(server.requests)
    options = {"at": 10, "api_base": server.get_address()}
    assert explain(run, **options).effects["source"][0] == "peers"
    result = explain(run, set={"agents.ai.persona": "contrarian"}, **options)
    assert result.finished == result.planned
    prompts = [str(request.body["messages"]) for request in server.requests]
    assert len(set(prompts)) == len(prompts) > recorded_count
    # Without an address no model can be reached.
    offline = explain(run, at=10, sources=["peers"], measure="drawdown", out="offline")
    assert (offline.finished, len(server.requests)) == (6, len(prompts))
    assert not [*Path("offline/runs").iterdir()]


def test_cost_is_shown_before_paying_and_budget_resumes(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    server.responder = lambda request: format_decision(("buy", "sell")[request.fingerprint % 2])
    address = server.get_address("anthropic")
    llm = {"model": "anthropic/claude-haiku-4-5", "api_base": address, "max_tokens": 30}
    run = herdlab.run(build_llm_scenario(steps=12, llm=llm), yes=True)
    server.requests.clear()
    options = {"at": 2, "sources": ["price"], "api_base": address, "replicates": 2, "workers": None}
    with pytest.raises(PaymentNotAuthorized) as raised:
        explain(run, **options)
    assert "about 160 calls" in raised.value.__notes__[0]
    questions = []
    with pytest.raises(herdlab.HerdlabError, match="nothing was sent"):
        explain(run, confirm=questions.append, **options)
    assert "about 160 calls" in questions[0]
    assert not server.requests

    partial = explain(run, budget=0.02, **options)
    assert 0 < partial.runs["llm_cost"].sum() <= 0.02
    assert partial.finished < 4
    result = explain(run, confirm=lambda question: True, **options)
    assert (result.finished, len(server.requests)) == (4, 160)
    assert result.runs["digest"].is_unique
    fork = herdlab.replay(min(Path("scenario-explain/runs").iterdir()))
    assert fork.actions.query("step < 2").equals(run.actions.query("step < 2"))


def test_shipped_replay_has_every_prompt_of_its_personas():
    """The manual says that explaining it needs no model."""
    cache = ProbabilityCache()
    with RunReader(Path(__file__).parents[2] / "replays" / "slow-herd.db.xz") as reader:
        load_probabilities(reader, cache)
        personas = {trader.persona for trader in reader.traders} - {None}
    prompts = {(c.prompt.context.text, c.prompt.question) for c in enumerate_prompts(personas)}
    assert prompts == {key[1:] for key in cache}


def test_leaders_of_the_analysis_are_silenced(monkeypatch):
    run, analysis = run_herders(coupling=3), SimpleNamespace(leaders=[])
    monkeypatch.setattr("herdlab.analysis.pipeline.run_analysis", lambda *_, **__: analysis)
    with pytest.raises(herdlab.InputError, match="no leaders"):
        explain(run, silence=["leaders"])
    analysis.leaders = [f"herder-{index}" for index in range(12)]
    effects = explain(run, silence=["leaders", "noise"], sources=["peers"]).effects
    assert effects["effect"][0] == effects["effect"][1] > 0.2
