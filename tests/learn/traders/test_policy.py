import json
from hashlib import sha256

import numpy as np
import pytest
from helpers.policies import (
    FOLLOWER_POLICY_PATH,
    POLICY_METADATA,
    build_linear_policy,
    build_random_policy,
)
from safetensors.numpy import save

from herdlab import InputError
from herdlab.learn.traders.observations import DOWN, HOLD, UP, FeatureExtractor
from herdlab.learn.traders.policy import FORMAT, Policy, rescale_layers

VALID_ARRAYS = build_random_policy(1).arrays


def serialize_with_metadata(**changes):
    entry = {"kind": "policy", "version": 1, "about": POLICY_METADATA.model_dump()} | changes
    return save(VALID_ARRAYS, {"herdlab": json.dumps(entry)})


def serialize_with_arrays(changes):
    return FORMAT.serialize(POLICY_METADATA, VALID_ARRAYS | changes)


def create_zeros(*shape):
    return np.zeros(shape, np.float32)


def test_stored_policy_gives_recorded_decisions():
    """The closes come from integers, so that they are the same on every machine."""
    policy, extractor = Policy.from_bytes(FOLLOWER_POLICY_PATH.read_bytes()), FeatureExtractor()
    walks = 10_000 + np.cumsum(np.arange(6_000).reshape(-1, 2) ** 3 % 1_009 % 41 - 20, axis=0)
    observations = [
        extractor.process_bar(closes, bar * 3_600) for bar, closes in enumerate(walks.tolist())
    ]
    assert policy.metadata.recipe.archetype == "herd-follower"
    assert sha256(np.array(observations, "<f8")).hexdigest()[:16] == "d128d8075261606d"
    assert (
        sha256(policy.compute_next_levels(observations).astype(np.uint8)).hexdigest()[:16]
        == "cd31871db28b416f"
    )


def test_policy_round_trip_is_byte_identical():
    data = build_random_policy(1).to_bytes()
    assert Policy.from_bytes(data).to_bytes() == data


def test_fixed_point_matches_floats_except_near_ties():
    policy = build_random_policy(1, (7, 32, 32, 3))
    values = states = np.random.default_rng(1).normal(size=(5_000, 7))
    for weight, bias in policy.layers:
        scores = values @ weight.T + bias
        values = np.maximum(scores, 0)
    chosen = np.take_along_axis(scores, policy.select_actions(states)[:, None], 1)[:, 0]
    assert (scores.max(axis=1) - chosen).max() < 0.005


def test_tie_prefers_hold_then_sell():
    state = np.ones(7)
    assert build_linear_policy(bias=(0, 1e-7, 1e-7)).select_actions(state) == HOLD
    assert build_linear_policy(bias=(0, 1, 1)).select_actions(state) == DOWN


def test_largest_network_does_not_overflow():
    widths = [7, *[256] * 7, 3]
    shapes = zip(widths[1:], widths, strict=False)
    layers = [(create_zeros(*shape) + 128, create_zeros(shape[0]) + 128) for shape in shapes]
    layers[-1][0][:2] = [[-128], [64]]
    policy = Policy.from_bytes(Policy(POLICY_METADATA, layers).to_bytes())
    assert policy.select_actions(np.full(7, 5.0)) == UP


def test_rescaling_changes_no_decision():
    rng = np.random.default_rng(1)
    small = [
        (w, rng.normal(size=len(b)).astype(np.float32)) for w, b in build_random_policy(1).layers
    ]
    (w0, b0), (w1, b1) = small
    rescaled = Policy(
        POLICY_METADATA, rescale_layers([(w0 * 900, b0 * 900), (w1 * 70, b1 * 63_000)])
    )
    states = rng.normal(size=(2_000, 7))
    assert (
        rescaled.select_actions(states) == Policy(POLICY_METADATA, small).select_actions(states)
    ).mean() > 0.999


INVALID_FILES = {
    "empty": (b"", "not a complete safetensors"),
    "truncated": (serialize_with_metadata()[:-5], "not a complete safetensors"),
    "a pickle": (b"\x80\x04K\x01.", "not a complete safetensors"),
    "too large": (bytes(2_000_001), "over the limit"),
    "another program's": (save(VALID_ARRAYS), "not a herdlab policy"),
    "deeply nested": (save(VALID_ARRAYS, {"herdlab": "[" * 100_000}), "not a herdlab policy"),
    "another kind": (
        serialize_with_metadata(kind="forecast head"),
        "a forecast head, not a policy",
    ),
    "newer": (serialize_with_metadata(version=2), "upgrade herdlab"),
    "negative bar length": (
        serialize_with_metadata(about=POLICY_METADATA.model_dump() | {"bar_seconds": -1}),
        "bar_seconds",
    ),
    "no layer": (FORMAT.serialize(POLICY_METADATA, {}), "1 to 8 layers"),
    "extra array": (serialize_with_arrays({"x": create_zeros(1)}), "numbered layers"),
    "not a number": (serialize_with_arrays({"1.bias": create_zeros(3) + np.nan}), "not finite"),
    "huge": (serialize_with_arrays({"1.bias": create_zeros(3) + 1e30}), "beyond 128"),
    "doubles": (serialize_with_arrays({"1.bias": np.zeros(3)}), "32-bit"),
    "other features": (serialize_with_arrays({"0.weight": create_zeros(16, 8)}), "does not fit"),
    "other actions": (
        serialize_with_arrays({"1.weight": create_zeros(4, 16), "1.bias": create_zeros(4)}),
        "4 actions",
    ),
    "too wide": (
        serialize_with_arrays({"0.weight": create_zeros(300, 7), "0.bias": create_zeros(300)}),
        "1 to 256",
    ),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_is_refused(name):
    data, cause = INVALID_FILES[name]
    with pytest.raises(InputError, match=cause):
        Policy.from_bytes(data)


def test_corrupt_header_is_read_or_refused():
    rng, data, refused_count = np.random.default_rng(1), serialize_with_metadata(), 0
    for _ in range(500):
        damaged = bytearray(data)
        damaged[rng.integers(700)] = rng.integers(256)
        try:
            Policy.from_bytes(bytes(damaged)).select_actions(np.ones(7))
        except InputError:
            refused_count += 1
    assert refused_count > 300
