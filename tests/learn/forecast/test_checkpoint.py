"""The network, its training and its file."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.forecast_data import STORED_HEAD, generate_herding_actions, generate_planted_features

from herdlab import InputError
from herdlab.learn.forecast.dataset import build_examples
from herdlab.learn.forecast.features import CONDITIONINGS, compute_features

pytestmark = pytest.mark.learn
torch = pytest.importorskip("torch")

from herdlab.learn.forecast.checkpoint import FORMAT, Head  # noqa: E402
from herdlab.learn.forecast.network import WIDTH, Block, Network  # noqa: E402
from herdlab.learn.forecast.training import PRICE_STAGE, SIGNAL_STAGE, Trainer  # noqa: E402
from herdlab.studies.forecast.evaluation import (  # noqa: E402
    GEOMETRY_SIGNALS,
    SHUFFLED_SIGNALS,
    add_shuffled_signals,
)

NOISE_FLOOR = 0.001 * (2 / np.pi) ** 0.5


def build_stages(price_updates, signal_updates):
    return replace(PRICE_STAGE, update_count=price_updates), replace(
        SIGNAL_STAGE, update_count=signal_updates
    )


@pytest.fixture(scope="module")
def trainer():
    runs = [generate_planted_features(seed) for seed in range(34)]
    return Trainer(runs[:30], runs[30:], 1, stages=build_stages(200, 120))


@pytest.fixture(scope="module")
def heads(trainer):
    return {name: trainer.fit_head(name) for name in [(), ("lsv",), ("vocabulary",)]}


def test_initial_block_is_identity_and_initial_network_predicts_zero():
    torch.manual_seed(0)
    # In float64, since the last check sums in two orders.
    x, condition = torch.randn(5, 8, WIDTH).double(), torch.randn(5, WIDTH).double()
    block = Block().double()
    assert torch.equal(block(x, condition), x)
    assert not Network()(torch.randn(5, 8, 4), torch.randn(5, 6)).any()
    torch.nn.init.normal_(block.modulation.weight)
    assert not torch.allclose(block(x, condition), block(x, -condition))
    torch.testing.assert_close(block(x, condition, output_bars=1), block(x, condition)[:, -1:])


def test_head_learns_planted_signal_and_ignores_noise(heads):
    test = build_examples([generate_planted_features(seed) for seed in range(100, 110)])
    nothing, signal, noise = (
        test.compute_mae_per_run(head.predict_returns(test)).mean() for head in heads.values()
    )
    assert NOISE_FLOOR * 0.98 < signal < NOISE_FLOOR * 1.08
    assert signal < 0.92 * nothing and heads["lsv",].signals == ("lsv",)
    assert noise == pytest.approx(nothing, rel=0.01)


def test_forecasts_have_no_lookahead(heads):
    """Neither through the tokenizer, the ranks, the scale, nor other rows of the batch."""
    run, other = generate_planted_features(100), generate_planted_features(101)
    last, snapshot_count = 208, 11
    returns = np.vstack([run.returns[: last + 1], 1000 * other.returns[last + 1 :]])
    slopes = np.concatenate(
        [run.signals["lsv"][:snapshot_count], 1000 * other.signals["lsv"][snapshot_count:]]
    )
    changed = replace(run, returns=returns, signals={"lsv": slopes})
    before, after = (
        heads["lsv",].predict_returns(build_examples([each])) for each in (run, changed)
    )
    rows = 3 * (last + 1 - 99)
    np.testing.assert_array_equal(before[:rows], after[:rows])
    assert (before[rows:] != after[rows:]).all()


def test_encoders_use_only_training_runs_and_training_is_deterministic():
    outlier = generate_planted_features(2, steps=600)
    outlier = replace(outlier, signals={"lsv": 100 * outlier.signals["lsv"]})
    state = torch.get_rng_state()
    first, repeated, other = (
        Trainer(
            [generate_planted_features(0)], [validation], 1, stages=build_stages(15, 60)
        ).fit_head(["lsv"])
        for validation in (generate_planted_features(1), generate_planted_features(1), outlier)
    )
    assert first.to_bytes() == repeated.to_bytes() and torch.equal(state, torch.get_rng_state())
    assert first.signals == other.signals == ("lsv",)
    np.testing.assert_array_equal(first.tokenizer.levels, other.tokenizer.levels)
    np.testing.assert_array_equal(first.rank_encoder.knots, other.rank_encoder.knots)


def test_signal_that_raises_validation_loss_is_dropped(tmp_path):
    inverted = replace(
        generate_planted_features(1), signals={"lsv": -generate_planted_features(1).signals["lsv"]}
    )
    training = [generate_planted_features(seed) for seed in range(2, 22)]
    head = Trainer(training, [inverted], 1, stages=build_stages(15, 70)).fit_head(["lsv"])
    (tmp_path / "head").write_bytes(head.to_bytes())
    assert Head.from_file(tmp_path / "head").signals == ()


def test_shuffled_geometry_uses_only_training_runs():
    training, test = (
        replace(
            generate_planted_features(0),
            signals={n: first + k + np.arange(31.0) for k, n in enumerate(GEOMETRY_SIGNALS)},
        )
        for first in (0, 100)
    )
    (shuffled,) = add_shuffled_signals([test], [training], np.random.default_rng(0))
    table = shuffled.stack_signals(SHUFFLED_SIGNALS)
    assert table.max() < 100 and (np.diff(table) == 1).all() and (np.diff(table[:, 0]) < 0).any()


def test_checkpoint_round_trip(heads, tmp_path):
    head, test = heads["lsv",], build_examples([generate_planted_features(100)])
    (tmp_path / "head").write_bytes(head.to_bytes())
    read = Head.from_file(tmp_path / "head")
    np.testing.assert_allclose(read.predict_returns(test), head.predict_returns(test), atol=1e-8)
    assert read.to_bytes() == head.to_bytes()


def test_version_1_checkpoint_gives_recorded_forecasts():
    head = Head.from_file(STORED_HEAD)
    run = compute_features([generate_herding_actions(1)], CONDITIONINGS["geometry"])
    forecast = head.predict_returns(build_examples([run], [range(99, 220)]))[::200]
    np.testing.assert_allclose(1e4 * forecast, [-2.5786, 2.7357, -3.5895, 4.886], rtol=1e-3)


@pytest.mark.parametrize(
    ("arrays", "metadata_changes", "cause"),
    [
        ({"position": None}, {}, "'position' is missing"),
        ({"more": np.zeros(1, np.float32)}, {}, "'more' is missing, extra"),
        ({"readout.bias": np.zeros(2, np.float32)}, {}, "wrong shape or dtype"),
        ({"readout.bias": np.zeros(1, np.int8)}, {}, "wrong shape or dtype"),
        ({"readout.bias": np.full(1, np.nan, np.float32)}, {}, "not finite"),
        ({"levels": -np.arange(256, dtype=np.float32)}, {}, "not sorted"),
        ({}, {"signals": ("lsv",)}, "'knots'"),
        ({}, {"signals": ("\x1b[2J", "lsv", "lsv")}, "unknown signal"),
    ],
)
def test_invalid_checkpoint_is_refused(arrays, metadata_changes, cause, tmp_path):
    metadata, stored = FORMAT.read(STORED_HEAD)
    changed = {name: array for name, array in (stored | arrays).items() if array is not None}
    FORMAT.write(tmp_path / "head", metadata.model_copy(update=metadata_changes), changed)
    with pytest.raises(InputError, match=cause) as caught:
        Head.from_file(tmp_path / "head")
    assert str(caught.value).isprintable() and str(tmp_path) in str(caught.value)
