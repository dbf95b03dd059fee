"""The probe, against fake models whose true sensitivities are known."""

import pytest
from helpers.fake_llm_server import Reply, format_decision, reply_randomly
from scipy import stats

import herdlab
from herdlab.agents.persona_probe import estimate_sensitivity
from herdlab.agents.prompting.persona import Persona
from herdlab.llm.errors import PaymentNotAuthorized


def run_probe(server, persona, model="openai/stand-in", **options):
    return herdlab.probe(persona, model=model, api_base=server.get_address(), **options)


def index_by_cue(result):
    return {row.cue: row for row in result.rows}


def generate_trend_reply(request):
    if any(word in request.question for word in ("rising", "Price: up", "climbing")):
        return format_decision("buy")
    falling = any(word in request.question for word in ("falling", "Price: down", "dropping"))
    return format_decision("sell" if falling else "hold")


def test_the_probe_identifies_the_only_effective_cue(server):
    server.responder = generate_trend_reply
    result = run_probe(server, "momentum-chaser")
    verdicts = {cue: (row.sensitivity, row.verdict) for cue, row in index_by_cue(result).items()}
    assert verdicts == {"trend": (1, "as written"), "crowd": (0, "unmoved"), "news": (0, "unmoved")}
    assert index_by_cue(result)["trend"].low < 1
    assert result.calls == len(server.requests) == 3 * 2 * 6 * 2
    assert len({request.body["messages"][0]["content"] for request in server.requests}) == 6
    assert (
        index_by_cue(run_probe(server, "dip-buyer", samples=1))["trend"].verdict == "the opposite"
    )


def test_the_summary_lists_each_cue_and_counts_the_expected_reactions(server):
    server.responder = generate_trend_reply
    lines = str(run_probe(server, "momentum-chaser", samples=1)).splitlines()
    trend_row = "momentum-chaser trend follow as written +1.00 (+0.75, +1.00) 100%"
    assert trend_row in [" ".join(line.split()) for line in lines]
    assert "showed 1 of the" in lines[-2]
    assert lines[-1].startswith("100.0% of 36 replies were valid")


def test_a_model_that_answers_at_random_follows_nothing(server):
    server.responder = lambda request: (
        "Hmm." if request.number % 4 == 0 else reply_randomly(request)
    )
    result = run_probe(server, "news-trader")
    assert result.valid_rate == 0.75
    assert index_by_cue(result)["news"].verdict != "as written"


def test_choice_mode_uses_the_probabilities(server):
    def respond(request):
        good = any(word in request.question for word in ("good", "positive", "encouraging"))
        return Reply(
            "buy", probabilities={"buy": 0.7, "sell": 0.3} if good else {"buy": 0.4, "sell": 0.6}
        )

    server.responder = respond
    news = index_by_cue(run_probe(server, "news-trader", mode="choice", templates="terse"))["news"]
    assert news.sensitivity == pytest.approx(0.3)


def test_the_interval_is_a_t_interval_over_the_variants():
    effects = [0.1, 0.5, 0.3, 0.2, 0.6, 0.4]
    actions = {(i, level): [level * e] for i, e in enumerate(effects) for level in (1, -1)}
    row = estimate_sensitivity("x", Persona(description="x"), "trend", actions, sampled=False)
    assert (row.low, row.high) == pytest.approx(stats.ttest_1samp(effects, 0).confidence_interval())


def test_probing_a_paid_model_requires_authorization():
    with pytest.raises(PaymentNotAuthorized, match=r"paid model.*budget"):
        herdlab.probe("contrarian", model="openai/gpt-6-luna")


@pytest.mark.parametrize("limit", [{"budget": 0.001}, {"token_budget": 10_000}])
def test_a_probe_estimated_over_budget_is_not_started(server, limit):
    with pytest.raises(herdlab.InputError, match=r"72 calls require about .* pass a higher"):
        run_probe(server, "contrarian", "openai/gpt-6-luna", **limit)
    assert not server.requests
