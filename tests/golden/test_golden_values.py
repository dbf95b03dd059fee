"""Results that a change must not alter by accident. See helpers/golden_values.py."""

import lzma
from pathlib import Path

import pytest
from helpers.fake_llm_server import FakeLlmServer
from helpers.golden_values import compute_section, read_expected

import herdlab

pytestmark = pytest.mark.usefixtures("builtin_archetypes_only")

BUDGET_STOP = Path(__file__).parents[1] / "fixtures" / "budget-stop-1.db.xz"
REASONING_STOP = BUDGET_STOP.with_name("reasoning-stop-1.db.xz")


@pytest.mark.parametrize("section", ["digests", "requests", "demo_alarms"])
def test_values_are_unchanged(section):
    expected, actual = read_expected()[section], compute_section(section)
    assert {name: actual.get(name) for name in expected} == expected


def test_no_json_key_is_removed():
    actual = compute_section("json_keys")
    missing = {
        name: set(keys) - set(actual[name]) for name, keys in read_expected()["json_keys"].items()
    }
    assert {name: keys for name, keys in missing.items() if keys} == {}


def test_a_format_1_run_stopped_by_its_budget_resumes_without_paying_again(tmp_path, monkeypatch):
    # Release 0.1.0 stopped in the middle of a step, after 14 of the run's 24 decisions.
    monkeypatch.setenv("OPENAI_API_KEY", "golden-key")
    path = tmp_path / "stopped.db"
    path.write_bytes(lzma.decompress(BUDGET_STOP.read_bytes()))
    with FakeLlmServer() as server:
        run = herdlab.resume(path, api_base=server.get_address(), token_budget=100_000)
    assert len(server.requests) == 10
    assert run.digest == "50cddab4b35ff425c4d8d5101bdd2842"
    assert herdlab.replay(path).digest == run.digest


def test_a_format_1_run_of_a_reasoning_model_resumes_with_its_own_effort(tmp_path, monkeypatch):
    # Release 0.1.0 sent no effort, and stopped after 6 of the run's 12 decisions. The digest is
    # that of its uninterrupted run, and depends on every byte of every request.
    monkeypatch.setenv("OPENAI_API_KEY", "golden-key")
    path = tmp_path / "stopped.db"
    path.write_bytes(lzma.decompress(REASONING_STOP.read_bytes()))
    with FakeLlmServer() as server:
        run = herdlab.resume(path, api_base=server.get_address(), budget=1)
    assert len(server.requests) == 6
    assert run.digest == "4c4a418ad780158a6e495da07014e3a9"
