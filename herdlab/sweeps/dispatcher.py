"""Sends a sweep's jobs to threads, processes or Dask workers, and stores their results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import takewhile
from math import floor
from typing import Any

from herdlab.core.errors import MachineError
from herdlab.core.worker_pool import WorkerPool
from herdlab.llm.limits import Limits
from herdlab.llm.settings import LlmSettings
from herdlab.storage.transcript import Usage
from herdlab.storage.writer import RunWriter
from herdlab.sweeps.job import Job, JobResult, execute_fork_in_memory, execute_job, read_spending
from herdlab.sweeps.store import RunKey, SweepStore
from herdlab.sweeps.threads import RunThreads

KeyedJobs = Iterable[tuple[RunKey, Job]]
KeyedResults = Generator[tuple[RunKey, JobResult], None, None]


class Dispatcher:
    """`on_result` is called with each final result, after it is stored."""

    def __init__(
        self, pool: WorkerPool, store: SweepStore, on_result: Callable[[JobResult], None]
    ) -> None:
        self.threads = RunThreads()
        self.is_remote = pool.dask_client is not None
        self.is_budget_exhausted = False
        self._pool, self._store, self._on_result = pool, store, on_result
        self._sweep_id = store.read_metadata()["id"]

    def run_in_memory(self, jobs: KeyedJobs) -> set[RunKey]:
        """Execute forks without a file or a model, and return the keys of those that ended."""
        ended_keys = set()
        for key, result in self._pool.run_jobs(execute_fork_in_memory, jobs):
            if result is not None:
                self._on_result(self._save_result(key, result))
                ended_keys.add(key)
        return ended_keys

    def run_on_pool(self, jobs: KeyedJobs) -> None:
        """Execute jobs that send no LLM call."""
        jobs = ((key, self._assign_run_file(key, job)) for key, job in jobs)
        for key, result in self._pool.run_jobs(execute_job, jobs):
            self._on_result(self._save_result(key, result))

    def run_on_threads(self, jobs: KeyedJobs, llm: LlmSettings, thread_count: int) -> None:
        """Execute jobs in this process, under the budget and the limits in `llm`."""
        cost, tokens = self._store.read_total_spending()
        limits = Limits(llm, Usage(tokens=tokens, known_cost=cost))

        def iter_prepared_jobs() -> Iterator[tuple[RunKey, Job]]:
            for key, job in takewhile(lambda _: not self.is_budget_exhausted, jobs):
                authorization = replace(job.authorization, limits=limits)
                job = replace(job, authorization=authorization, threads=self.threads)
                yield key, self._assign_run_file(key, job)

        results = self.threads.run_jobs(execute_job, iter_prepared_jobs(), thread_count)
        with closing(results):
            for key, outcome in results:
                result = self._save_result(key, outcome)
                self.is_budget_exhausted |= result.is_budget_exhausted
                self._on_result(result)

    def run_on_cluster(self, jobs: KeyedJobs, llm: LlmSettings) -> None:
        """Execute jobs on Dask workers, each with an equal share of the limits in `llm`."""
        pending = deque(jobs)
        max_size = min(self._pool.worker_count, llm.concurrency)
        if llm.requests_per_minute:
            max_size = min(max_size, max(1, floor(llm.requests_per_minute)))
        has_budget = bool(llm.budget or llm.token_budget)
        while pending and not self.is_budget_exhausted:
            size = min(max_size, len(pending))
            # The remaining budget is divided again after each batch.
            batch = dict(pending.popleft() for _ in range(size if has_budget else len(pending)))
            with closing(self._run_batch(batch, llm, size)) as results:
                for key, result in results:
                    if result.is_budget_exhausted and size > 1:
                        # It may fit the entire remainder.
                        max_size = 1
                        pending.appendleft((key, batch[key]))
                    else:
                        self.is_budget_exhausted |= result.is_budget_exhausted
                        self._on_result(result)

    def save_interrupted_runs(self, keys: Iterable[RunKey]) -> None:
        """Record the spending of runs that were in progress when the sweep was killed."""
        for key in keys:
            if self._store.get_run_path(key).exists():
                self._save_lost_run(key, JobResult("it was interrupted"))

    def _run_batch(self, batch: dict[RunKey, Job], llm: LlmSettings, size: int) -> KeyedResults:
        """Execute `batch`, `size` jobs at a time."""
        from herdlab.sweeps.journal import AttemptJournal

        total_cost, total_tokens = self._store.read_total_spending()
        cost_share = max(0.0, (llm.budget or 0) - total_cost) / size
        token_share = max(0, (llm.token_budget or 0) - total_tokens) // size
        shares: dict[str, Any] = {"concurrency": llm.concurrency // size}
        if rate := llm.requests_per_minute:
            # An integer, so that the shares add up to at most `rate` in every minute.
            shares["requests_per_minute"] = rate if size == 1 else rate // size
        journals = {}

        def iter_prepared_jobs() -> Iterator[tuple[RunKey, Job]]:
            for key, job in batch.items():
                cost, tokens = read_spending(self._store.get_run_path(key))
                self._store.reserve_budget(key, cost_share, token_share)
                # A budget must be positive. These minimums are too small for any call.
                budgets = {
                    "budget": llm.budget and max(cost + cost_share, 1e-12),
                    "token_budget": llm.token_budget and max(tokens + token_share, 1),
                }
                name = f"{self._sweep_id}-{key.point}-{key.seed}"
                journals[key] = AttemptJournal(self._pool.dask_client, name)
                job = replace(job, llm_overrides=shares | budgets, journal_name=name)
                yield key, self._assign_run_file(key, job)

        try:
            results = self._pool.run_jobs(execute_job, iter_prepared_jobs(), max_in_flight=size)
            for key, outcome in results:
                result, journal = self._save_result(key, outcome), journals.pop(key)
                if result.file is not None:
                    journal.delete()
                yield key, result
        finally:
            with suppress(OSError):
                for journal in journals.values():
                    journal.release()

    def _assign_run_file(self, key: RunKey, job: Job) -> Job:
        """The file of an LLM run is always retained, because its replies are not reproducible."""
        path = self._store.get_run_path(key).absolute()
        is_stored = path.exists()
        if not (job.options.keep_runs or job.point.uses_llm or is_stored):
            return job
        path.parent.mkdir(exist_ok=True)
        if is_stored and not job.authorization.allows_payment:
            job = replace(job, authorization=replace(job.authorization, trusts_settings=False))
        if job.threads or not self.is_remote:
            return replace(job, path=path)
        if is_stored:
            # Closing the writer merges the write-ahead log of a killed run into the file.
            with RunWriter(path) as writer:
                writer.reopen()
        elif job.point.fork and job.point.uses_llm:
            # The worker cannot read the parent's transcript.
            job.point.create_run_file(key.seed, path)
        else:
            return replace(job, returns_file=True)
        return replace(job, returns_file=True, partial_file=path.read_bytes())

    def _save_result(self, key: RunKey, result: JobResult | Exception) -> JobResult:
        if isinstance(result, Exception):
            result = self._save_lost_run(key, JobResult.from_error(result))
        else:
            self._store.save_result(key, result)
        # The next local run would fail in the same way, for example on a full disk.
        if result.is_machine_error and not self.is_remote:
            raise MachineError(str(result.error))
        return result

    def _save_lost_run(self, key: RunKey, result: JobResult) -> JobResult:
        """Record a run whose worker returned no result."""
        result.cost, result.tokens = read_spending(self._store.get_run_path(key))
        self._store.save_result(key, result, release_reservation=False)
        return result
