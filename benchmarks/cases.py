"""Each command and its Python entry point. Numbers in braces are multiplied by the scale."""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    input_size: str
    """The default input. The part in italics is also run at ten times its size."""
    command: str | None
    code: str | None
    setup: str = ""
    """Runs before each call from Python, untimed."""
    is_server: bool = False
    """The command never ends, so it is timed to its first line."""


RUN = "66 traders, *2,000 steps*"
LLM = "model='openai/stand-in', api_base='{server}'"

CASES = (
    Case("--help", "", "--help", None),
    Case("list", "", "list", None),
    Case("new", "", "new archetype", None),
    Case("demo", "", "demo", None),
    Case("run", RUN, "run market.toml", "herdlab.run('market.toml')"),
    Case(
        "run with a model",
        "66 LLM traders, *2 steps*",
        "run calm --persona crowd-follower=66 --steps {2} --model openai/stand-in "
        "--api-base {server} --yes",
        f"herdlab.run('calm', personas=dict([('crowd-follower', 66)]), steps={{2}}, {LLM}, "
        "yes=True)",
    ),
    Case(
        "estimate",
        "66 LLM traders, *2,000 steps*",
        "run calm --persona contrarian=66 --steps {2000} --model openai/gpt-6-luna --estimate",
        "herdlab.estimate('calm', personas=dict(contrarian=66), steps={2000}, "
        "model='openai/gpt-6-luna')",
    ),
    Case(
        "probe",
        "One persona, *2 samples*",
        "probe contrarian --samples {2} --model openai/stand-in --api-base {server} --yes",
        f"herdlab.probe('contrarian', samples={{2}}, {LLM}, yes=True)",
    ),
    Case("replay", RUN, "replay run.db", "herdlab.replay('run.db')"),
    Case(
        "replay from orders",
        RUN,
        "replay run.db --from-orders",
        "herdlab.replay('run.db', from_orders=True)",
    ),
    Case(
        "resume",
        f"{RUN}, from halfway",
        "resume half.db",
        "herdlab.resume('copy.db')",
        setup="import shutil; shutil.copy('half.db', 'copy.db')",
    ),
    Case(
        "fork",
        f"{RUN}, at halfway",
        "fork run.db --at {1000} --shock -0.1",
        "herdlab.fork('run.db', {1000}, shock=-0.1)",
    ),
    Case("check_archetype", "*300 steps*", None, "herdlab.check_archetype('rider', steps={300})"),
    Case("analyze a run", RUN, "analyze run.db", "herdlab.analyze('run.db')"),
    Case(
        "analyze a crowd",
        "*66 traders*, 2,000 steps",
        "analyze crowded.db",
        "herdlab.analyze('crowded.db')",
    ),
    Case("analyze a tape", "*100,000 trades*", "analyze tape.csv", "herdlab.analyze('tape.csv')"),
    Case(
        "curvature",
        "*200 nodes* of degree 20",
        None,
        "from herdlab.geometry import curvature; import numpy; curvature(numpy.load('graph.npy'))",
    ),
    Case("diagnose bars", "*17,520 bars*", "diagnose bars.csv", "herdlab.diagnose('bars.csv')"),
    Case("diagnose a run", RUN, "diagnose run.db", "herdlab.diagnose('run.db')"),
    Case(
        "report",
        RUN,
        "report run.db",
        "herdlab.Report('run.db').save('page.html', overwrite=True)",
    ),
    Case("watch", RUN, "watch run.db", "herdlab.watch('run.db').close()", is_server=True),
    Case(
        "export",
        f"{RUN}, every table",
        "export run.db --out tables",
        "herdlab.export('run.db', 'tables', overwrite=True)",
    ),
    Case(
        "sweep",
        "Two fees, *2 seeds*, 600 steps",
        "sweep calm --vary market.taker_fee=0,0.01 --seeds {2} --set steps=600",
        "herdlab.sweep('calm', dict([('market.taker_fee', [0, 0.01])]), seeds={2}, "
        "set=dict(steps=600), out='sweep')",
        setup="import shutil; shutil.rmtree('sweep', ignore_errors=True)",
    ),
    Case(
        "train",
        "*17,520 bars*",
        "train herd-follower bars.csv",
        "herdlab.train('herd-follower', 'bars.csv')",
    ),
    Case("forecast", RUN, "forecast run.db", "herdlab.forecast('run.db')"),
    Case(
        "train a head",
        f"Two runs of {RUN}",
        "forecast run.db other.db --train head.safetensors",
        "herdlab.train_head(['run.db', 'other.db'], 'head.safetensors', overwrite=True)",
    ),
    Case(
        "study",
        "blind-dashboard, quick",
        "study blind-dashboard --quick",
        "herdlab.study('blind-dashboard', quick=True)",
    ),
)
