"""The options with which a study runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from herdlab.core.progress import Progress, ignore_progress
from herdlab.core.worker_pool import Job, Key, Result, WorkerPool
from herdlab.llm.authorization import Authorization


@dataclass(frozen=True)
class StudyConfig:
    """The validated arguments of `herdlab.study`, which documents them."""

    quick: bool = False
    seed: int = 1
    workers: int | None = None
    progress: Progress = ignore_progress
    scheduler: str | None = None
    model: str | None = None
    llm: Mapping[str, Any] = field(default_factory=dict)
    authorization: Authorization = field(default_factory=Authorization)
    files: Sequence[str | PathLike[str]] = ()
    read_options: Mapping[str, Any] = field(default_factory=dict)

    def run_jobs(
        self, function: Callable[[Job], Result], jobs: Mapping[Key, Job], task: str = "Simulating"
    ) -> dict[Key, Result]:
        """Return `function(job)` by key, in the order of `jobs`. The first failure is raised."""
        results = {}
        with WorkerPool(self.workers, self.scheduler) as pool:
            self.progress(task, 0, len(jobs))
            for key, result in pool.run_jobs(function, jobs.items()):
                if isinstance(result, Exception):
                    raise result
                results[key] = result
                self.progress(task, len(results), len(jobs))
        return {key: results[key] for key in jobs}
