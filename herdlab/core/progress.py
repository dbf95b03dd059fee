"""The callback through which long tasks report progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the task's name, the completed count and the total count."""

STATUS_LOGGER_NAME = "herdlab.status"
"""Receives one-line reports at level INFO from within a slow step. Each replaces the last."""


def ignore_progress(task: str, completed: int, total: int) -> None:
    """The default callback."""
