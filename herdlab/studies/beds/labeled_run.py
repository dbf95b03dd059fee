"""A simulated run with its ground truth."""

from dataclasses import dataclass

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.detect.order_parameter import find_onset_index
from herdlab.geometry.actions import Actions


@dataclass(frozen=True, eq=False)
class LabeledRun:
    """The actions of a run, and the labels against which a detector is scored.

    Attributes:
        order_parameter: Shape (step_count,).
        change_step: The step at which coordination starts to rise. None for a calm run.
        herd: Indices of the traders whose coordination rises.
        links: The run's network, as in `InputContext`. None for a tape.
    """

    actions: Actions
    order_parameter: FloatArray
    change_step: int | None = None
    herd: tuple[int, ...] = ()
    links: IntArray | None = None

    @property
    def onset(self) -> int | None:
        return find_onset_index(self.order_parameter)
