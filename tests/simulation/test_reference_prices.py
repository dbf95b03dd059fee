import numpy as np
import pytest
from helpers.scenarios import simulate_scenario
from pytest import approx
from scipy import stats

import herdlab
from herdlab.agents.input_store import InputStore
from herdlab.simulation.reference_prices import World
from herdlab.simulation.scenario import Scenario

NOISE_AGENTS = [{"archetype": "noise"}]


def sample_news(steps=60_000, assets=1, **settings):
    asset_settings = [{"name": f"A{n}", "volatility": 0.001} for n in range(assets)]
    world = World(
        Scenario.model_validate(
            {"agents": NOISE_AGENTS, "assets": asset_settings, "news": settings}
        ),
        InputStore(),
    )
    series = []
    for step in range(steps):
        world.advance(step, {})
        series.append(list(world.news))
    return np.array(series) / 0.001


def test_news_has_requested_correlation():
    matrix = [[1, 0.7, -0.3], [0.7, 1, 0], [-0.3, 0, 1]]
    assert np.cov(sample_news(30_000, 3, correlation=matrix).T) == approx(
        np.array(matrix), abs=0.03
    )


def test_fat_tails_follow_student_t_with_unit_variance():
    sample = sample_news(20_000, tail_degrees=4)[:, 0]
    assert stats.kstest(sample, stats.t(4, scale=np.sqrt(2 / 4)).cdf).pvalue > 0.01
    assert stats.kstest(sample, stats.norm.cdf).pvalue < 1e-9


def test_squared_news_has_garch_autocorrelation():
    alpha, beta = 0.09, 0.81
    squares = sample_news(clustering=0.1, persistence=0.9)[:, 0] ** 2
    lag_one = alpha * (1 - alpha * beta - beta**2) / (1 - 2 * alpha * beta - beta**2)
    assert squares.mean() == approx(1, abs=0.04)
    assert np.corrcoef(squares[1:], squares[:-1])[0, 1] == approx(lag_one, abs=0.03)


def test_shock_applies_to_its_asset_and_step():
    assets = [{"name": name, "volatility": 0} for name in "AB"]
    events = [{"at": 1, "shock": -0.2, "asset": "B"}, {"at": 2, "shock": 0.5}]
    _, steps = simulate_scenario(
        {"steps": 3, "agents": NOISE_AGENTS, "assets": assets, "events": events}
    )
    assert [[row[3] / 1e6 for row in step.prices] for step in steps] == [
        [100, 100],
        [100, 80],
        [150, 120],
    ]


def test_reference_follows_price_file_and_replays_without_it(tmp_path):
    file = tmp_path / "prices.csv"
    file.write_text("Date;Close\n2024-01-04;0,4\n2024-01-03;0,55\n2024-01-02;0,6\n2024-01-01;0,5\n")
    scenario = {"steps": 3, "agents": NOISE_AGENTS, "assets": [{"path": str(file)}]}
    run = herdlab.run(scenario, tmp_path / "run.db")
    assert list(run.prices.reference) == [120, 110, 80]
    with pytest.raises(herdlab.InputError, match="enough for 3 steps"):
        herdlab.run(scenario, tmp_path / "long.db", steps=4)
    file.write_text("close\n100\n101\n1O2\n103\n104\n")
    with pytest.raises(herdlab.InputError, match="1 row with no readable price, such as '1O2'"):
        herdlab.run(scenario, tmp_path / "shifted.db")
    file.unlink()
    assert herdlab.replay(run).level == "full"
