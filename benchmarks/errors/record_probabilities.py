"""Regenerate the probability table of the `llm-herd` study. Needs the `local` extra.

python benchmarks/errors/record_probabilities.py
"""

import json
from pathlib import Path

from herdlab.cli.output import show_progress
from herdlab.llm.authorization import Authorization
from herdlab.llm.settings import LlmSettings
from herdlab.studies.detection.action_probabilities import (
    RECORDED_PATH,
    enumerate_prompts,
    query_probabilities,
)
from herdlab.studies.detection.llm_herd import PERSONAS


def iter_toml_lines(model, table):
    yield "# Written by `python benchmarks/errors/record_probabilities.py`."
    yield f"model = {json.dumps(model)}"
    for case in enumerate_prompts(PERSONAS):
        yield "\n[[prompts]]"
        entry = {"persona": case.persona_name, "question": case.prompt.question}
        for key, value in (entry | {"digest": case.digest} | table[case.digest]).items():
            yield f"{key} = {json.dumps(value)}"


if __name__ == "__main__":
    settings = LlmSettings()
    with show_progress() as progress:
        table = query_probabilities(PERSONAS, settings, Authorization(), progress)
    text = "\n".join(iter_toml_lines(settings.model, table)) + "\n"
    Path(str(RECORDED_PATH)).write_text(text, "utf-8")
