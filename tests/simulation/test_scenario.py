import re

import pytest

import herdlab
from herdlab.simulation.scenario_loader import load_scenario

HERDER = '[[agents]]\narchetype = "herder"\ncount = 3\n'
EVENT = HERDER + "[[events]]\nat = 1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "agents: missing; add it"),
        ("steps = \n", "not valid TOML"),
        ("Steps = 5\n" + HERDER, "Steps: unknown key; did you mean 'steps'?"),
        ("steps = 0\n" + HERDER, "steps: should be greater than or equal to 1, got 0"),
        (
            "[market]\ntaker_fees = 0\n" + HERDER,
            "market.taker_fees: unknown key; did you mean 'taker_fee'?",
        ),
        ("[market]\npool_fee = nan\n" + HERDER, "market.pool_fee: should be a finite number"),
        ('[agents]\narchetype = "herder"', "double brackets"),
        ('[[agents]]\narchetyp = "herder"', "agents[1].archetype: missing"),
        ('[[agents]]\narchetype = "herdr"', "unknown archetype 'herdr'; did you mean 'herder'?"),
        (HERDER + "couplng = 1", "agents.herder: couplng: unknown key; did you mean 'coupling'?"),
        (HERDER + "levrage = 2", "did you mean 'leverage'?"),
        (HERDER + "steps = 20", "steps: belongs at the top of the file"),
        (HERDER + "size = -1", "agents.herder: size: should be greater than 0, got -1"),
        (HERDER + "size = { unifrom = [1, 2] }", "did you mean 'uniform'?"),
        (HERDER + "size = { uniform = 3 }", "size: invalid distribution arguments, got 3"),
        (HERDER + "size = { uniform = [-2, -1] }", "size: should be greater than 0"),
        (HERDER + "size = { uniform = [5, 1] }", "got [5, 1]; write uniform = [low, high]"),
        (HERDER + "size = { normal = [5, -1] }", "with deviation >= 0"),
        ('[[agents]]\narchetype = "liquidity-provider"\nleverage = 2', "remove leverage and short"),
        (HERDER + 'assets = ["X"]', "no asset is named 'X'"),
        (HERDER + 'population = "none.csv"', "none.csv"),
        ('[[agents]]\narchetype = "noise"\ncount = 10_000_000', "less than or equal to 100000"),
        ('[[agents]]\narchetype = "noise"\ncount = 0', "there is no trader"),
        ('[[agents]]\narchetype = "absorber"\ngroup = "herd"\n' + HERDER, "did you mean 'herder'?"),
        ("[[assets]]\n[[assets]]\n" + HERDER, "more than one asset is named 'ASSET'"),
        ("[[assets]]\nprice = 1e9\n" + HERDER, "over the limit of 1e12"),
        (
            '[[assets]]\n[[assets]]\nname = "B"\n[news]\ncorrelation = 1.5\n' + HERDER,
            "move it towards 0",
        ),
        ('[news]\ncorrelation = "high"\n' + HERDER, "news.correlation: should be a valid number"),
        (
            '[network]\nkind = "small-world"\n' + HERDER,
            "neighbours: must be less than the number of traders, 3, got 6",
        ),
        (
            '[network]\nedges = [["herder-0", "herder-7"]]\n' + HERDER,
            "there is no trader 'herder-7'",
        ),
        (EVENT, "the event has no effect"),
        (
            HERDER + "[[events]]\nat = 500\nshock = 1",
            "events[1].at: must be less than `steps`, 500, got 500",
        ),
        ("[network]\nneighbours = 2\n" + HERDER, "require a `kind`"),
        (HERDER + "assets = []", "assets: should have at least 1 item, not 0"),
        (EVENT + "set.agents.herders.size = 1", "did you mean 'agents.herder'?"),
        (EVENT + "set.agents.herder.sise = 1", "did you mean 'size'?"),
        (EVENT + "set.agents.herder.cash = 1", "cannot change during a run"),
        (EVENT + "set.market.pool_fee = 2", "events[1].set: market: pool_fee: should be less"),
        (EVENT + 'until = 5\nset.market.ordering = "priority"', "a ramp requires numeric"),
    ],
)
def test_invalid_scenario_error_is_one_line_with_file_key_and_hint(tmp_path, text, message):
    file = tmp_path / "bad.toml"
    file.write_text(text)
    with pytest.raises(herdlab.InputError, match=re.escape(message)) as raised:
        herdlab.run(file, tmp_path / "run.db")
    assert str(raised.value).startswith(str(file))
    assert "\n" not in str(raised.value)
    assert list(tmp_path.iterdir()) == [file]


def test_bom_and_crlf_do_not_change_scenario(tmp_path):
    (tmp_path / "a.toml").write_text(HERDER)
    (tmp_path / "b.toml").write_text(HERDER, encoding="utf-8-sig", newline="\r\n")
    assert (
        load_scenario(tmp_path / "a.toml").scenario == load_scenario(tmp_path / "b.toml").scenario
    )


def test_overrides_and_personas_are_applied():
    source = {"agents": [{"archetype": "noise"}, {"archetype": "noise"}, {"persona": "contrarian"}]}
    overrides = {"seed": 7, "market.pool_fee": 0, "agents.noise2.size": {"uniform": [1, 2]}}
    scenario = load_scenario(source, overrides, {"contrarian": 4, "crowd-follower": 2}).scenario
    assert (scenario.seed, scenario.market.pool_fee) == (7, 0)
    assert load_scenario(source, {"network.edges": "e.csv"}).scenario.network.kind == "edges"
    assert scenario.agents[1].values == {"size": {"uniform": [1, 2]}}
    assert [(g.name, g.count) for g in scenario.agents[2:]] == [
        ("contrarian", 4),
        ("crowd-follower", 2),
    ]
