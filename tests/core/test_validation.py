"""Values as people type them, and as NumPy provides them."""

import numpy as np
import pytest

import herdlab
from herdlab.cli.assignments import parse_assignments, parse_list_assignments
from herdlab.core.validation import (
    MAX_KEY_PART_COUNT,
    Settings,
    parse_toml,
    to_builtin_types,
    validate_settings,
)


class Example(Settings):
    count: int = 1
    limit: float | None = None
    either: bool | int = 0


@pytest.mark.parametrize("key", ["count", "limit"])
def test_true_is_not_accepted_as_a_number(key):
    with pytest.raises(herdlab.InputError, match=f"{key}: should be a number, got true"):
        validate_settings(Example, {key: True})
    assert validate_settings(Example, {"either": True}).either is True


def test_numpys_values_become_pythons_at_any_depth():
    values = {"a": np.int64(1), "b": {"uniform": [np.float32(0.5), 2]}, "c": np.arange(2)}
    assert repr(to_builtin_types(values)) == "{'a': 1, 'b': {'uniform': [0.5, 2]}, 'c': [0, 1]}"


def test_a_typed_value_is_toml_or_else_text():
    typed = ["a=1", " b = 1e-3", "c=true", "d=small-world", 'e="1"', "f=x=y"]
    expected = {"a": 1, "b": 0.001, "c": True, "d": "small-world", "e": "1", "f": "x=y"}
    assert parse_assignments("--set", typed) == expected
    assert parse_list_assignments("--vary", ["a=1, 2", "b=x, 3", "c=[1, 2], [3]"]) == {
        "a": [1, 2],
        "b": ["x", 3],
        "c": [[1, 2], [3]],
    }
    with pytest.raises(herdlab.InputError, match="--set lagg: unknown key; did you mean 'lag'"):
        parse_assignments("--set", ["lagg=1"], ["lag"])
    with pytest.raises(herdlab.InputError, match="must be KEY=VALUE"):
        parse_assignments("--set", ["lag"])


@pytest.mark.parametrize("template", ["{} = 1", "[{}]", "a = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a b" ', "'='"])
def test_a_key_with_too_many_parts_is_refused(template, part):
    assert parse_toml(template.format(".".join([part] * MAX_KEY_PART_COUNT)))
    with pytest.raises(herdlab.InputError, match="line 2 has a key over the limit"):
        parse_toml("\n" + template.format(".".join([part] * 30_000)))
