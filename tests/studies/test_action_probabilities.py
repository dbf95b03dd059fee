"""The probability tables of the `llm-herd` study: recorded, and estimated from a served model."""

import pytest
from helpers.fake_llm_server import MODELS
from helpers.llm_fixtures import allowed_ports, isolated_environment, server  # noqa: F401

import herdlab
from herdlab.core.errors import HerdlabError
from herdlab.llm.authorization import Authorization
from herdlab.llm.errors import PaymentNotAuthorized
from herdlab.llm.settings import LlmSettings
from herdlab.studies.beds import amm
from herdlab.studies.detection import action_probabilities, llm_herd


@pytest.fixture
def query_server(server, monkeypatch):  # noqa: F811
    def query(replies, sample_count):
        monkeypatch.setattr(action_probabilities, "SAMPLE_COUNT", sample_count)
        server.responder = lambda request: replies[request.number % len(replies)]
        settings = LlmSettings(
            model="openai/stand-in", api_base=server.get_address(), concurrency=1
        )
        authorization = Authorization.from_arguments(yes=True).with_settings(settings)
        return action_probabilities.query_probabilities(["news-trader"], settings, authorization)

    return query


def test_probabilities_are_frequencies_among_replies_that_name_one_action(query_server):
    table = query_server(["Buy.", "I would BUY", "hold", "buy or sell?", "**sell**"], 5)
    assert list(table.values()) == [{"buy": 0.5, "sell": 0.25, "hold": 0.25}] * 3


def test_model_that_names_no_action_is_rejected(query_server):
    with pytest.raises(HerdlabError, match="only 0 of 2 replies"):
        query_server(["I cannot give financial advice."], 2)


def test_paid_model_requires_authorization(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    with pytest.raises(PaymentNotAuthorized, match="budget"):
        herdlab.study("llm-herd", model=MODELS["openai"])


def test_recorded_table_covers_exactly_the_current_prompts():
    _, table = action_probabilities.load_recorded_probabilities()
    cases = action_probabilities.enumerate_prompts(llm_herd.PERSONAS)
    assert set(table) == {case.digest for case in cases}


def test_prompt_missing_from_table_is_an_error():
    scenario = llm_herd.build_scenario("mixed", None, 0)
    with pytest.raises(HerdlabError, match="other prompts"):
        amm.simulate_scenario(scenario, action_probabilities.TableSession({}))
