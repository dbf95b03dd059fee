"""A run's events: marks on the time axis, and the value of each changed setting over time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import isnan, nan
from typing import Any, NamedTuple

from herdlab.core.formatting import to_single_line
from herdlab.storage.reader import RunReader
from herdlab.storage.report_queries import EventDetail, iter_events
from herdlab.tables.read_report import format_count

MAX_MARKS = 40
"""For alarms, and for each kind of event."""
_MAX_CHANGE_STEPS = 10_000


class Mark(NamedTuple):
    """A step on the time axis, or with `until` an interval."""

    kind: str
    step: int
    label: str
    text: str
    until: int | None = None


class Change(NamedTuple):
    """From `step` until the key's next change, it is set or with `until` ramped to `target`.

    A ramp starts at `weight * initial + offset`, since each trader has its own initial value.
    `offset` is None if the start depends on a value that was drawn during the run.
    """

    step: int
    until: int | None
    target: Any
    weight: float
    offset: float | None

    def compute_value(self, initial: float, step: int) -> float:
        """Return NaN unless the value is a known number."""
        weight, offset = self.compute_coefficients(step)
        return offset + weight * initial if weight else offset

    def compute_coefficients(self, step: int) -> tuple[float, float]:
        target = to_number(self.target)
        if self.until is None or step >= self.until:
            return 0.0, target
        fraction = (step - self.step) / (self.until - self.step)
        offset = nan if self.offset is None else self.offset
        return (1 - fraction) * self.weight, (1 - fraction) * offset + fraction * target


def to_number(value: object) -> float:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else nan


def read_changes(reader: RunReader, step_count: int) -> dict[str, list[Change]]:
    """Return the changes of each key, such as `agents.herder.coupling`, in step order."""
    changes: defaultdict[str, list[Change]] = defaultdict(list)
    for step, details in iter_events(reader, "change", step_count, _MAX_CHANGE_STEPS):
        for detail in details:
            earlier = changes[detail.key]
            weight, offset = earlier[-1].compute_coefficients(step) if earlier else (1.0, 0.0)
            start = None if isnan(offset) else offset
            earlier.append(Change(step, detail.until, detail.to, weight, start))
    return dict(changes)


def list_knots(changes: Sequence[Change], initial: float, last_step: int) -> dict[int, float]:
    """Return the value at each step where its slope can change, so it is linear between them."""
    first_end, *ends = [*(change.step - 1 for change in changes), last_step]
    knots = {0: initial, max(first_end, 0): initial}
    for change, end in zip(changes, ends, strict=True):
        for step in (change.step, min(change.until or end, end), end):
            if step >= change.step:
                knots[step] = change.compute_value(initial, step)
    return knots


def list_event_marks(
    reader: RunReader, step_count: int, changes: Mapping[str, Sequence[Change]]
) -> list[Mark]:
    replaced_at = {
        (key, change.step, change.until): successor.step
        for key, sequence in changes.items()
        for change, successor in pairwise(sequence)
        if successor.step < (change.until or 0)
    }
    return sorted(_iter_event_marks(reader, step_count, replaced_at), key=lambda mark: mark.step)


def _iter_event_marks(
    reader: RunReader, step_count: int, replaced_at: Mapping[Any, int]
) -> Iterator[Mark]:
    for kind in ("change", "headline", "shock", "halt", "margin call", "bad debt"):
        for step, details in iter_events(reader, kind, step_count, MAX_MARKS):
            if kind in ("margin call", "bad debt"):
                yield Mark("event", step, kind, format_count(len(details), kind))
                continue
            ends = [(each, replaced_at.get((each.key, step, each.until))) for each in details]
            until = max((each.until or 0) if end is None else end for each, end in ends) or None
            texts = dict.fromkeys(_format_event(kind, detail, end) for detail, end in ends)
            label = kind
            if kind == "change":
                name = to_single_line(details[0].key.rpartition(".")[2].replace("_", " "), 20)
                label = f"{name} {'ramp' if until else 'change'}"
            yield Mark("event", step, label, to_single_line("; ".join(texts), 600), until)


def _format_event(kind: str, detail: EventDetail, replaced_at: int | None) -> str:
    ramp = f"moves to {detail.to} by step {detail.until}"
    if replaced_at is not None:
        ramp = f"moves toward {detail.to}, until another change ends the ramp at step {replaced_at}"
    return {
        "change": f"{detail.key} {ramp if detail.until else f'is set to {detail.to}'}",
        "shock": f"the reference price jumps {detail.size:+.1%}",
        "halt": f"trading halts until step {detail.until}",
        "headline": f"headline: {detail.text}",
    }[kind]
