"""Computes the golden values through the public interface alone, so that any release can run it.

After a deliberate change of behaviour, regenerate only the affected section:

    PYTHONPATH=tests python tests/helpers/golden_values.py digests
"""

import io
import json
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import herdlab
from helpers.fake_llm_server import FakeLlmServer
from herdlab.cli import main

ROOT = Path(__file__).parents[2]
EXPECTED_PATH = ROOT / "tests" / "golden" / "expected.json"
MODEL = "openai/golden"
EXAMPLES = ROOT / "examples" / "data"
# In order: later commands read the files of earlier ones.
COMMANDS = {
    "run": "run two-camps --steps 300 --out run.db",
    "estimate": f"run calm --steps 3 --persona contrarian=2 --model {MODEL} --estimate",
    "replay": "replay run.db",
    "resume": "resume run.db",
    "fork": "fork run.db --at 290 --shock -0.1 --out fork.db",
    "analyze run": "analyze run.db --out analysis.json",
    "analyze tape": f"analyze {EXAMPLES / 'trades.csv'}",
    "analyze panel": f"analyze {EXAMPLES / 'panel.csv'}",
    "report": "report run.db --out page.html",
    "diagnose run": "diagnose run.db",
    "diagnose bars": f"diagnose {EXAMPLES / 'bars.csv'}",
    "export list": "export run.db",
    "export": "export run.db --out prices.csv",
    "sweep": "sweep calm --set steps=120 --vary market.taker_fee=0,0.01 --seeds 2 --workers 1",
    "probe": f"probe contrarian --model {MODEL} --api-base {{address}}",
    "list": "list",
    "new": "new persona",
}


def run_command(line):
    output = io.StringIO()
    with (
        patch.object(sys, "argv", ["herdlab", *line.split(), "--json"]),
        redirect_stdout(output),
    ):
        try:
            main()
        except SystemExit as exit_request:
            assert not exit_request.code, line
    return json.loads(output.getvalue())


def list_names(kind):
    return [entry["name"] for entry in run_command(f"list {kind}")[kind]]


def iter_key_paths(value, prefix=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from iter_key_paths(item, f"{prefix}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from iter_key_paths(item, prefix)


def compute_digests():
    runs = {name: herdlab.run(name, f"{name}.db") for name in list_names("scenarios")}
    for name in ("rumour", "slow-herd"):
        runs[f"replay of {name}"] = herdlab.replay(ROOT / "replays" / f"{name}.db.xz")
    return {name: run.digest for name, run in runs.items()}


def compute_request_hashes():
    """One hash of the request bodies that reach the server, per persona, template and mode."""
    hashes = {}
    templates = sorted(path.stem for path in (ROOT / "personas" / "templates").glob("*.toml"))
    with FakeLlmServer() as server:
        for persona in list_names("personas"):
            for template in templates:
                for mode in ("reasoned", "choice"):
                    server.requests.clear()
                    group = {"persona": persona, "template": template, "mode": mode, "count": 2}
                    scenario = {
                        "steps": 3,
                        "agents": [group, {"archetype": "noise", "count": 3}],
                        "events": [{"at": 1, "headline": "The mine floods.", "shock": -0.1}],
                    }
                    address = server.get_address()
                    herdlab.run(scenario, "run.db", model=MODEL, api_base=address, overwrite=True)
                    bodies = sorted(json.dumps(r.body, sort_keys=True) for r in server.requests)
                    assert bodies
                    digest = sha256("".join(bodies).encode()).hexdigest()
                    hashes[f"{persona} {template} {mode}"] = digest[:16]
    return hashes


def compute_json_keys():
    with FakeLlmServer() as server:
        lines = {name: line.format(address=server.get_address()) for name, line in COMMANDS.items()}
        return {name: sorted({*iter_key_paths(run_command(line))}) for name, line in lines.items()}


def compute_demo_alarms():
    alarms = herdlab.analyze(ROOT / "replays" / "slow-herd.db.xz").alarms
    return {f"step {alarm.step}": [alarm.signal, *alarm.herd] for alarm in alarms}


SECTIONS = {
    "digests": compute_digests,
    "requests": compute_request_hashes,
    "json_keys": compute_json_keys,
    "demo_alarms": compute_demo_alarms,
}


def compute_section(name):
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
    ):
        return SECTIONS[name]()


def read_expected():
    return json.loads(EXPECTED_PATH.read_text("utf-8"))


if __name__ == "__main__":
    sections = read_expected() | {name: compute_section(name) for name in sys.argv[1:]}
    EXPECTED_PATH.write_text(json.dumps(sections, indent=1) + "\n", "utf-8")
