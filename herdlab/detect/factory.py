"""The registry of detectors, and the choice of one from the options of `analyze`."""

from collections.abc import Callable
from inspect import signature
from typing import Any, TypeVar

from herdlab.core.errors import InputError
from herdlab.core.registry import Registry
from herdlab.detect.alarms import Detector

DetectorFactory = Callable[..., Detector]
F = TypeVar("F", bound=DetectorFactory)

DETECTORS: Registry[DetectorFactory] = Registry("detector", "herdlab.detectors")

_UNSUPPORTED_OPTION_REASONS = {
    "false_alarms": "which is not calibrated",
    "point": "which does not use the paper's rule",
}


def register_detector(name: str) -> Callable[[F], F]:
    """Register a `Detector` subclass, or a function that returns a detector, as `name`.

    It is called once per analysis. It receives the keyword arguments `false_alarms` and `point`
    if the user sets them; an option that it does not declare is an `InputError`.
    """

    def register(factory: F) -> F:
        DETECTORS.add(name, factory)
        return factory

    return register


def create_detector(
    detector: Detector | str | None,
    preset: str = "default",
    false_alarms: float | None = None,
    point: str | None = None,
) -> Detector:
    """Return `detector` if it is an instance, or else a new one from the registry."""
    options: dict[str, Any] = {"false_alarms": false_alarms, "point": point}
    options = {key: value for key, value in options.items() if value is not None}
    if isinstance(detector, Detector):
        if options:
            message = "is for detectors given by name"
            raise InputError(message, parameter=min(options), hint="omit it")
        return detector
    if detector is None:
        is_paper = false_alarms is None and (preset == "paper" or point is not None)
        detector = "paper" if is_paper else "rising"
    if not isinstance(detector, str):
        message = "must be a name, or an instance of a subclass of Detector"
        raise InputError(message, parameter="detector", value=detector)
    factory = DETECTORS.get(detector)
    if key := min(options.keys() - signature(factory).parameters.keys(), default=None):
        message = f"does not apply to the detector {detector!r}, {_UNSUPPORTED_OPTION_REASONS[key]}"
        raise InputError(message, parameter=key, hint="omit it, or choose another detector")
    return factory(**options)
