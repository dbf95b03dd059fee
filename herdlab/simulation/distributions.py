"""The distributions that a scenario can write in place of a value, such as `{uniform = [1, 5]}`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from math import exp, fsum
from operator import le
from random import Random
from statistics import NormalDist
from typing import Any, NamedTuple

from herdlab.core.errors import SettingError, suggest_name


class _Family(NamedTuple):
    """Each callable takes the distribution's arguments; `sample` takes an RNG before them."""

    syntax: str
    is_valid: Callable[..., bool]
    sample: Callable[..., Any]
    compute_mean: Callable[..., float]
    """The mean of max(0, sample). Only `normal` may have negative samples."""


def _compute_average(*values: float) -> float:
    return fsum(values) / len(values)


def _compute_rectified_normal_mean(mean: float, deviation: float) -> float:
    if not deviation:
        return max(0.0, mean)
    return mean * NormalDist().cdf(mean / deviation) + deviation * NormalDist().pdf(
        mean / deviation
    )


_FAMILIES = {
    "uniform": _Family("[low, high]", le, Random.uniform, _compute_average),
    "integers": _Family("[low, high], both integers", le, Random.randint, _compute_average),
    "normal": _Family(
        "[mean, deviation], with deviation >= 0",
        lambda _, s: s >= 0,
        Random.gauss,
        _compute_rectified_normal_mean,
    ),
    "lognormal": _Family(
        "[median, log deviation], with log deviation >= 0",
        lambda _, s: s >= 0,
        lambda rng, median, s: median * exp(rng.gauss(0, s)),
        lambda median, s: median * exp(min(s * s / 2, 700)),
    ),
    "beta": _Family(
        "[a, b], both positive",
        lambda a, b: min(a, b) > 0,
        Random.betavariate,
        lambda a, b: a / (a + b),
    ),
    "choice": _Family(
        "[value, value, ...]",
        lambda *_: True,
        lambda rng, *values: rng.choice(values),
        _compute_average,
    ),
}


def is_distribution(value: object) -> bool:
    return _get_single_key(value) in _FAMILIES


def reject_unknown_distribution(key: str | None, value: object) -> None:
    """Raise if `value`, which is invalid for `key`, looks like a misspelled distribution."""
    if (name := _get_single_key(value)) and name not in _FAMILIES:
        hint = suggest_name(name, _FAMILIES)
        raise SettingError(f"{name!r} is not a distribution", parameter=key, hint=hint)


def draw_sample(key: str | None, distribution: Mapping[str, Any], rng: Random) -> Any:
    ((name, arguments),) = distribution.items()
    family = _FAMILIES[name]
    with suppress(TypeError, ValueError, IndexError, OverflowError):
        if isinstance(arguments, list | tuple) and family.is_valid(*arguments):
            return family.sample(rng, *arguments)
    hint = f"write {name} = {family.syntax}"
    raise SettingError("invalid distribution arguments", parameter=key, value=arguments, hint=hint)


def compute_mean(distribution: Mapping[str, Any]) -> float:
    """Return the mean of max(0, sample), for valid arguments that are not negative."""
    ((name, arguments),) = distribution.items()
    return _FAMILIES[name].compute_mean(*arguments)


def _get_single_key(value: object) -> str | None:
    return str(next(iter(value))) if isinstance(value, Mapping) and len(value) == 1 else None
