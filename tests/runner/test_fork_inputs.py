from pathlib import Path

import pytest
from helpers.llm_fixtures import allowed_ports, isolated_environment, server  # noqa: F401
from helpers.llm_scenarios import build_llm_scenario

import herdlab

PERSONA = 'description = "{}"\nattends = {{ trend = "follow" }}\n'


@pytest.mark.parametrize("is_absolute", [False, True])
def test_fork_uses_the_edited_persona_file(server, is_absolute):  # noqa: F811
    path = Path("mine.toml").resolve() if is_absolute else Path("mine.toml")
    path.write_text(PERSONA.format("First text."))
    run = herdlab.run(build_llm_scenario(server, traders=1, group={"persona": str(path)}))
    options = {"set": {"agents.ai.persona": str(path)}, "api_base": server.get_address()}
    for step, text in (2, "Second text."), (3, "Third text."):
        path.write_text(PERSONA.format(text))
        parent, run = run, herdlab.fork(run, step, **options)
        assert text in str(server.requests[-1].body)
        assert herdlab.replay(run).digest == run.digest != parent.digest
