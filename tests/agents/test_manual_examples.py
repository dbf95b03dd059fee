"""The manual's examples that call a model run on the fake server, and stay under 30 lines."""

import json
import re
from pathlib import Path

import matplotlib
import pytest
from helpers.fake_llm_server import format_decision
from helpers.llm_scenarios import build_llm_scenario

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run_example(server):
    def run_section(page, heading):
        section = (DOCS_DIRECTORY / page).read_text("utf-8").partition(f"\n## {heading}\n")[2]
        code = re.search(r"```py\n(.*?)```", section, re.S)[1]
        assert len(code.splitlines()) < 30
        llm = build_llm_scenario(server)["llm"]
        code, replacement_count = re.subn(r"^LLM = .*", f"LLM = {llm!r}", code, flags=re.M)
        assert replacement_count == 1
        namespace = {"__name__": "manual_example"}
        exec(code, namespace)
        return namespace

    matplotlib.use("Agg")
    yield run_section
    from matplotlib import pyplot

    pyplot.close("all")


def test_personas_from_a_table(run_example, capsys):
    run_example("llm-traders.md", "Personas from a table")
    assert "You are a retired pilot, aged 67. You never risk over $500" in capsys.readouterr().out


def test_an_extra_field_against_the_price(server, run_example):
    def reply(request):
        step = re.match(r"Step (\d+)", request.question)
        return format_decision(confidence=int(step[1]) / 20 if step else 0)

    server.responder = reply
    table = run_example("llm-traders.md", "Extra reply fields")["table"]
    assert table.confidence.tolist() == pytest.approx([step / 20 for step in range(20)])
    assert Path("confidence.png").is_file()


def test_a_calculator_tool(server, run_example, capsys):
    call = {"name": "calculate", "arguments": {"a": 0.7, "operation": "/", "b": 0.25}}
    server.responder = lambda r: (
        format_decision() if "Result" in r.question else json.dumps({"tool_call": call})
    )
    run_example("llm-traders.md", "Tools")
    assert 'Result: "2.8"' in capsys.readouterr().out


def test_observation_and_memory(server, run_example, capsys):
    server.set_replies(format_decision("sell"))
    run_example("llm-traders.md", "Observation and memory")
    prompt = capsys.readouterr().out
    assert prompt.count("you chose to sell") == 4
    assert "volume was 10." in prompt


def test_who_read_a_rumour(server, run_example):
    server.responder = lambda r: format_decision("sell" if "auditors" in r.question else "buy")
    decisions = run_example("llm-traders.md", "Who read a post")["decisions"]
    assert set(zip(decisions.has_read, decisions.action, strict=True)) == {
        (True, "sell"),
        (False, "buy"),
    }


def test_the_bubble_study_on_a_model(server, run_example, monkeypatch):
    from herdlab.simulation import scenario_loader

    # Four traders, not twenty, which would take 600 calls.
    scenarios = scenario_loader.list_builtin_scenarios()
    path = Path("small.toml")
    path.write_text(scenarios["bubble"].read_text("utf-8").replace("count = 20", "count = 4"))
    monkeypatch.setattr(scenario_loader, "list_builtin_scenarios", lambda: {"bubble": path})
    forecasts = {f"forecast_{horizon}": 20 + horizon for horizon in (0, 2, 5, 10)}
    server.responder = lambda r: format_decision(
        ("buy", "sell")[r.fingerprint % 2], quantity=1, limit_price=20, **forecasts
    )
    pyplot = run_example("experiments.md", "On your own model")["plt"]
    heights = [line.get_ydata()[-1] for line in pyplot.gca().lines]
    assert heights == [20, 20, 22, 25, 30]
    assert Path("forecasts.png").is_file()
