"""The synthetic datasets of `herdlab.studies.beds`, against theory and the run file."""

from hashlib import sha256

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import herdlab
from herdlab.analysis.sources import RunSource
from herdlab.simulation.scenario_loader import load_scenario
from herdlab.storage.reader import RunReader
from herdlab.studies.beds import amm, spin, vicsek
from herdlab.studies.beds.nuisances import NUISANCES


@pytest.mark.parametrize("coupling", [0.5, 1.3, 2.5])
def test_spin_market_matches_mean_field(coupling):
    run = spin.simulate_market(np.full(200, coupling), 0, trader_count=1500, momentum=0)
    expected = spin.solve_mean_field(coupling)
    assert run.order_parameter[100:].mean() == approx(expected, abs=0.01 if expected else 0.04)


def test_spins_follow_von_mises_fisher_distribution():
    rng = np.random.default_rng(0)
    cosines = [spin._sample_cosine(rng, 3.0, 4) for _ in range(3000)]
    expected = stats.vonmises_fisher([1, 0, 0, 0], 3.0, seed=1).rvs(3000)[:, 0]
    assert stats.ks_2samp(cosines, expected).pvalue > 0.01
    assert np.mean(cosines) == approx(special.iv(2, 3) / special.iv(1, 3), abs=0.02)


def test_vicsek_flock_is_ordered_only_at_low_noise():
    low_noise, high_noise = (
        vicsek.compute_polarisation(vicsek.simulate_headings(noise, 0, 200, 400))[-100:]
        for noise in (0.5, 2.5)
    )
    assert high_noise.mean() < 0.3 < 0.8 < low_noise.mean()


def test_nuisance_dataset_is_unchanged_for_a_seed():
    """The seed hashes the repr of `Nuisance`, so a renamed field would change every dataset."""
    side = NUISANCES["all at once"].generate_actions(1, 200).side
    assert sha256(side.tobytes()).hexdigest()[:16] == "238d965cf5d0f775"


def test_in_memory_run_matches_run_file(tmp_path):
    events = [{"at": 10, "set": {"agents.conspirator.calls": 1, "agents.conspirator.loyalty": 1}}]
    assets = [{"name": "A"}, {"name": "B", "price": 7}]
    scenario = load_scenario("cabal", {"steps": 30, "events": events, "assets": assets}).scenario
    run = amm.simulate_scenario(scenario)
    herdlab.run(scenario.model_dump(), out=tmp_path / "run.db")
    with RunReader(tmp_path / "run.db") as reader:
        (expected,) = RunSource(reader).iter_chunks()
    for field in ("side", "decided", "size", "position", "returns", "news"):
        assert getattr(run.actions, field) == approx(getattr(expected, field), abs=1e-6)
    net_sides = np.abs(run.actions.side[..., list(run.herd)].sum(axis=2))
    assert run.change_step == 10 and (net_sides[10:] == 8).all() and net_sides[:10].max() < 6
