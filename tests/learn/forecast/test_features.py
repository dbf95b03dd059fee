"""Features, their cache and the encoders. None of this needs torch."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.forecast_data import (
    build_herder_scenario,
    generate_herding_actions,
    generate_planted_features,
)

import herdlab
from herdlab.geometry.actions import Actions
from herdlab.learn.forecast import feature_cache
from herdlab.learn.forecast.dataset import HISTORY, build_examples
from herdlab.learn.forecast.encoders import RankEncoder, Tokenizer
from herdlab.learn.forecast.features import CONDITIONINGS, SIGNALS, compute_features
from herdlab.learn.forecast.run_files import read_features
from herdlab.simulation.scenario_loader import load_scenario
from herdlab.storage.reader import RunReader
from herdlab.studies.forecast.datasets import sample_scenario, simulate_features


@pytest.fixture(scope="module")
def full_features():
    return compute_features([generate_herding_actions(1)], SIGNALS)


def stack_inputs(features, last):
    """Every input of a head, up to the step `last`."""
    examples = build_examples([features], [range(99, last + 1)])
    return np.column_stack([examples.history, examples.scale, examples.gather_signals(SIGNALS)])


@pytest.mark.parametrize("last", [99, 148, 149, 158])
def test_features_have_no_lookahead(full_features, last):
    past, future = generate_herding_actions(1)[: last + 1], generate_herding_actions(2)[last + 1 :]
    scaled = replace(future, returns=50 * future.returns)
    changed = compute_features([Actions.concatenate([past, scaled])], SIGNALS)
    np.testing.assert_array_equal(stack_inputs(changed, last), stack_inputs(full_features, last))
    np.testing.assert_array_equal(
        stack_inputs(compute_features([past], SIGNALS), last), stack_inputs(full_features, last)
    )
    # The change does affect later features, and no signal is constant.
    assert (stack_inputs(changed, last + 1) != stack_inputs(full_features, last + 1))[
        -5:, HISTORY
    ].all()
    assert all(len(np.unique(values)) > 1 for values in full_features.signals.values())


def test_example_holds_recent_returns_and_next_return(full_features):
    example = build_examples(
        [generate_planted_features(0), full_features], [range(0), range(120, 121)]
    )
    recent = full_features.returns[121 - HISTORY : 121].T
    np.testing.assert_allclose(example.history * example.scale[:, None], recent, rtol=1e-6)
    np.testing.assert_allclose((example.history**2).mean(axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(example.actual, full_features.returns[121])
    assert (example.gather_signals(["lsv"]) == full_features.signals["lsv"][2]).all()


def test_chunking_does_not_change_features(full_features):
    actions, names = generate_herding_actions(1), CONDITIONINGS["geometry"]
    parts = compute_features((actions[n : n + 37] for n in range(0, len(actions), 37)), names)
    np.testing.assert_array_equal(parts.stack_signals(names), full_features.stack_signals(names))
    assert (parts.prefix_digest, parts.onset) == (full_features.prefix_digest, full_features.onset)


def test_cascade_steps_start_at_confirmed_onset():
    assert replace(generate_planted_features(0), onset=200).cascade_steps == range(202, 352)
    assert replace(generate_planted_features(0), onset=380).cascade_steps == range(382, 399)
    assert replace(generate_planted_features(0), onset=9).cascade_steps == range(99, 161)
    assert not generate_planted_features(0).cascade_steps


def test_constant_price_has_zero_scale_and_target():
    constant = build_examples([replace(generate_planted_features(0), returns=np.zeros((400, 1)))])
    assert not np.any([constant.history.any(), constant.scale.any(), constant.target.any()])


def test_tokens_are_nearest_levels():
    tokenizer = Tokenizer.fit(
        build_examples([generate_planted_features(0), generate_planted_features(1)]).history
    )
    history = build_examples([generate_planted_features(2)], limit=50).history
    nearest = np.abs(history[..., None] - tokenizer.levels).min(axis=2)
    error = np.abs(tokenizer.embed_bars(history).reshape(history.shape) - history)
    np.testing.assert_allclose(error, nearest, atol=1e-6)
    assert 0 < error.mean() < 0.01


def test_ranks_are_scale_invariant_and_flag_undefined_values():
    values = np.random.default_rng(0).normal(size=(1001, 1))
    ranks = RankEncoder.fit(values).encode_conditions(values)
    assert (
        np.abs(
            RankEncoder.fit(np.exp(9 * values)).encode_conditions(np.exp(9 * values)) - ranks
        ).max()
        < 0.03
    )
    edge_cases = RankEncoder.fit(values).encode_conditions(
        np.array([[np.nan], [1e30], [np.median(values)]])
    )
    assert edge_cases[:, :2].tolist() == [[0, 1], [2, 0], [0, 0]]


class CountingBuilder:
    call_count = 0

    def __call__(self):
        self.call_count += 1
        return generate_planted_features(3)

    def fetch(self, key="run"):
        features, expected = (
            feature_cache.load_or_compute_features(key, self),
            generate_planted_features(3),
        )
        np.testing.assert_array_equal(features.returns, expected.returns)
        np.testing.assert_array_equal(
            features.stack_signals(["lsv"]), expected.stack_signals(["lsv"])
        )
        assert (features.onset, features.prefix_digest) == (expected.onset, expected.prefix_digest)
        return self.call_count


def test_cache_key_includes_run_and_source(monkeypatch):
    builder = CountingBuilder()
    assert [builder.fetch(), builder.fetch(), builder.fetch("other")] == [1, 1, 2]
    monkeypatch.setattr(feature_cache, "_hash_source", lambda: "edited")
    assert builder.fetch() == 3


@pytest.mark.parametrize("pattern", feature_cache.SOURCE_PATTERNS)
def test_source_pattern_matches_a_module(pattern):
    assert list(Path(herdlab.__file__).parent.glob(f"{pattern}.py"))


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-30], lambda b: b[:5000] + bytes([b[5000] ^ 1]) + b[5001:]],
)
def test_corrupt_cache_entry_is_recomputed(cache_directory, damage):
    builder = CountingBuilder()
    builder.fetch()
    (file,) = cache_directory.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [builder.fetch(), builder.fetch()] == [2, 2]


def test_unwritable_cache_is_ignored(cache_directory):
    cache_directory.parent.write_text("a file instead of the directory")
    builder = CountingBuilder()
    assert [builder.fetch(), builder.fetch()] == [1, 2]


def test_run_file_features_match_in_memory_features(tmp_path):
    names = CONDITIONINGS["geometry"]
    for seed in (1, 2):
        run = herdlab.run(build_herder_scenario(seed), tmp_path / "run.db", overwrite=True)
        with RunReader(run.path) as reader:
            from_file = read_features(reader, names)
        in_memory = simulate_features((load_scenario(build_herder_scenario(seed)).scenario, names))
        np.testing.assert_allclose(from_file.returns, in_memory.returns, atol=1e-7)
        np.testing.assert_allclose(from_file.stack_signals(names), in_memory.stack_signals(names))
        assert from_file.onset == in_memory.onset


def test_study_markets_have_distinct_seeds():
    parts = ("training", "validation", "test")
    markets = [
        sample_scenario(seed, part, n) for seed in (1, 2) for part in parts for n in range(3)
    ]
    assert len({market.seed for market in markets}) == 18
    assert sample_scenario(1, "test", 0) == sample_scenario(1, "test", 0)
