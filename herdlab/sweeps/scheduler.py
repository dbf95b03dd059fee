"""Decides which runs of a sweep to execute or to measure again, and how."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil, inf
from pathlib import Path
from typing import TypeVar

from herdlab.core.errors import HerdlabError, InputError, MachineError
from herdlab.core.progress import Progress, ignore_progress
from herdlab.core.worker_pool import WorkerPool
from herdlab.llm.authorization import Authorization
from herdlab.llm.errors import PromptDivergence
from herdlab.llm.settings import EMBEDDED_PREFIX, LlmSettings
from herdlab.runner.divergence import DivergenceError
from herdlab.runner.executor import replay_run
from herdlab.runner.preflight import estimate_by_dry_run
from herdlab.runner.recorded_probabilities import load_probabilities
from herdlab.storage.reader import RunReader
from herdlab.sweeps import cost
from herdlab.sweeps.dispatcher import Dispatcher
from herdlab.sweeps.grid import Point
from herdlab.sweeps.job import Job, JobResult, RunOptions, execute_job
from herdlab.sweeps.metrics import is_builtin_measure
from herdlab.sweeps.store import RunKey, SweepStore

MAX_DEFAULT_THREAD_COUNT = 16

Output = TypeVar("Output")


@dataclass(frozen=True)
class Plan:
    """The runs of a sweep, and the resources that they may use."""

    name: str
    grid: dict[str, Point]
    seeds: range
    options: RunOptions
    llm: LlmSettings
    """The budget and limits that all runs share."""
    authorization: Authorization
    directory: Path
    worker_count: int | None = None
    scheduler_address: str | None = None
    progress: Progress = field(default=ignore_progress, repr=False)

    def iter_keys(self) -> Iterator[RunKey]:
        """Order the runs by seed, so that a sweep that stops early covers all points equally."""
        return (RunKey(point, seed) for seed in self.seeds for point in self.grid)


def execute_plan(plan: Plan, write_outputs: Callable[[int], Output]) -> Output:
    """Execute the missing runs, and call `write_outputs` with the number of LLM calls sent."""
    try:
        with (
            WorkerPool(plan.worker_count, plan.scheduler_address) as pool,
            SweepStore(plan.directory) as store,
        ):
            store.save_plan(plan.name, plan.grid, plan.seeds)
            store.save_measuring(plan.options, _repeat_one_run(plan, store))
            scheduler = _Scheduler(plan, store, pool)
            scheduler.run_pending_jobs()
            return write_outputs(scheduler.call_count)
    except (KeyboardInterrupt, MachineError) as error:
        # Replaces any note on resuming a single run.
        error.__notes__ = ["repeat the command to resume the sweep"]
        raise


class _Scheduler:
    def __init__(self, plan: Plan, store: SweepStore, pool: WorkerPool) -> None:
        self.call_count = 0
        self._plan, self._store, self._authorization = plan, store, plan.authorization
        self._dispatcher = Dispatcher(pool, store, self._count_result)
        self._finished_keys = store.read_finished_keys()
        self._stale_keys = store.read_stale_keys()
        self._done_count = sum(
            key.point in plan.grid and key.seed in plan.seeds and not self._is_pending(key)
            for key in self._finished_keys
        )
        self._is_fork = any(point.fork for point in plan.grid.values())

    def run_pending_jobs(self) -> None:
        plan = self._plan
        self._report_progress()
        keys: Iterable[RunKey] = filter(self._is_pending, plan.iter_keys())
        if not any(point.uses_llm for point in plan.grid.values()):
            self._dispatcher.run_on_pool(self._build_jobs(self._run_in_memory(keys)))
            return
        keys = list(keys)
        self._dispatcher.save_interrupted_runs(k for k in keys if k not in self._finished_keys)
        stored_keys = {k for k in self._finished_keys if self._store.get_run_path(k).exists()}
        # Measuring a finished run sends no call, so it needs no authorization.
        measure_jobs = self._build_jobs(key for key in keys if key in stored_keys)
        self._dispatcher.run_on_threads(measure_jobs, plan.llm, thread_count=1)
        if not (keys := [key for key in keys if key not in stored_keys]):
            return
        has_probabilities = self._load_probabilities()
        if has_probabilities and not (keys := list(self._run_in_memory(keys))):
            return
        self._authorize_calls(keys)
        if has_probabilities and self._is_fork and not plan.options.needs_file:
            # One run per point meets most new prompts, after which the others need no model.
            first_keys = {key.point: key for key in reversed(keys)}.values()
            self._run_with_models(list(first_keys))
            self._load_probabilities()
            keys = list(self._run_in_memory(key for key in keys if key not in first_keys))
        self._run_with_models(keys)

    def _is_pending(self, key: RunKey) -> bool:
        if key not in self._finished_keys:
            return True
        is_stale, point = key in self._stale_keys, self._plan.grid[key.point]
        if not (is_stale or self._plan.options.measure):
            return False
        if self._store.get_run_path(key).exists():
            # A change to the user's function is not always detectable, so it is applied again.
            return True
        # Without its file, an LLM run would have to be paid for again.
        is_free = not point.uses_llm or (point.fork and not self._store.read_run(key).tokens)
        return is_stale and bool(is_free)

    def _build_jobs(self, keys: Iterable[RunKey]) -> Iterator[tuple[RunKey, Job]]:
        for key in keys:
            point = self._plan.grid[key.point]
            api_base = self._authorization.api_base if point.fork else point.scenario.llm.api_base
            is_finished = key in self._finished_keys
            job = Job(
                point,
                key.seed,
                self._plan.options,
                replace(self._authorization, api_base=api_base, confirm=None),
                probabilities=self._dispatcher.threads.get_cache(point.scenario.llm),
                stored_measures=self._store.read_run(key).measures if is_finished else {},
            )
            yield key, job

    def _run_in_memory(self, keys: Iterable[RunKey]) -> Iterable[RunKey]:
        """Execute the runs that need neither a file nor a model, and return the other keys."""
        if self._plan.options.needs_file:
            return keys
        keys = list(keys)
        new_keys = (key for key in keys if not self._store.get_run_path(key).exists())
        ended_keys = self._dispatcher.run_in_memory(self._build_jobs(new_keys))
        return [key for key in keys if key not in ended_keys]

    def _load_probabilities(self) -> bool:
        """Load the parent's and the stored runs' probabilities. Return whether there are any."""
        plan, get_cache = self._plan, self._dispatcher.threads.get_cache
        paths = {point.fork.path: point for point in plan.grid.values() if point.fork}
        paths |= {self._store.get_run_path(key): plan.grid[key.point] for key in plan.iter_keys()}
        for path, point in paths.items():
            # A damaged file is reported by its own job.
            with suppress(HerdlabError), RunReader(path) as reader:
                load_probabilities(reader, get_cache(point.scenario.llm))
        return any(get_cache(point.scenario.llm) for point in plan.grid.values())

    def _authorize_calls(self, keys: Sequence[RunKey]) -> None:
        jobs = [job for _, job in self._build_jobs(keys) if job.point.uses_llm]
        is_remote = self._dispatcher.is_remote
        if self._is_fork:
            estimate = cost.estimate_jobs(jobs, self._plan.llm)
            self._authorization = cost.authorize_estimate(
                estimate, self._plan.llm, self._authorization, checks_keys=not is_remote
            )
        elif not is_remote:
            cost.check_authorization(jobs)

    def _run_with_models(self, keys: Sequence[RunKey]) -> None:
        if not keys:
            return
        jobs, llm = self._build_jobs(keys), self._plan.llm
        if self._dispatcher.is_remote:
            self._dispatcher.run_on_cluster(jobs, llm)
        else:
            self._dispatcher.run_on_threads(jobs, llm, self._choose_thread_count(keys))
        if self._is_fork and not self._plan.options.keep_runs:
            for key in self._store.read_finished_keys().intersection(keys):
                if not self._store.read_run(key).tokens:
                    self._store.get_run_path(key).unlink(missing_ok=True)

    def _choose_thread_count(self, keys: Sequence[RunKey]) -> int:
        """By default, enough runs to reach `llm.concurrency`, if the budget can finish them."""
        plan, llm = self._plan, self._plan.llm
        if plan.worker_count or len(keys) == 1:
            return min(plan.worker_count or 1, len(keys))
        point = max(plan.grid.values(), key=lambda point: point.llm_trader_count)
        if point.scenario.llm.model.startswith(EMBEDDED_PREFIX):
            return 1
        count = min(ceil(llm.concurrency / point.llm_trader_count), MAX_DEFAULT_THREAD_COUNT)
        if count > 1 and (llm.budget or llm.token_budget):
            first_step = point.fork.at if point.fork else 0
            estimate = estimate_by_dry_run(point.build_model(plan.seeds[0]), first_step)
            spent_cost, spent_tokens = self._store.read_total_spending()
            affordable_count = min(
                ((llm.budget or inf) - spent_cost) / (estimate.cost or 1e-12),
                ((llm.token_budget or inf) - spent_tokens) / max(estimate.tokens, 1),
            )
            count = int(min(count, max(1, affordable_count)))
        return min(count, len(keys))

    def _count_result(self, result: JobResult) -> None:
        self.call_count += result.call_count
        self._done_count += 1
        self._report_progress()

    def _report_progress(self) -> None:
        plan = self._plan
        plan.progress("Sweeping", self._done_count, len(plan.grid) * len(plan.seeds))


def _repeat_one_run(plan: Plan, store: SweepStore) -> bool:
    """Repeat a finished run, because code in a script cannot be fingerprinted.

    Returns:
        Whether the user's measures differ from the stored ones.

    Raises:
        InputError: If the run itself differs.
    """
    if not (plan.options.measure or any(point.has_custom_code for point in plan.grid.values())):
        return False
    keys = [
        key
        for key in store.read_finished_keys()
        if key.point in plan.grid
        and (not plan.grid[key.point].uses_llm or store.get_run_path(key).exists())
    ]
    if not keys:
        # Nothing can be compared, so the stored values are not known to be current.
        return True
    key = max(keys, key=lambda key: (plan.grid[key.point].has_custom_code, key.seed, key.point))
    point, stored = plan.grid[key.point], store.read_run(key)
    path = store.get_run_path(key) if point.uses_llm else None
    message = f"{store.directory} was created with other code: a repeated run differs"
    mismatch = InputError(message, hint="choose another directory, or remove it")
    if path and point.has_custom_code:
        try:
            replay_run(path, from_orders=False, progress=ignore_progress)
        except (DivergenceError, PromptDivergence) as error:
            raise mismatch from error
    result = execute_job(Job(point, key.seed, plan.options._replace(analyze=False), path=path))
    if result.error:
        raise (MachineError if result.is_machine_error else HerdlabError)(result.error)
    if result.digest != stored.digest:
        raise mismatch
    old, new = (
        {name: value for name, value in measures.items() if not is_builtin_measure(name)}
        for measures in (stored.measures, result.measures)
    )
    return old != new
