"""One run of a sweep, as executed by a worker."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from herdlab.agents.input_store import InputStore
from herdlab.core.errors import HerdlabError, MachineError, describe_machine_error
from herdlab.core.messages import Message, Option
from herdlab.core.output_files import create_temp_directory
from herdlab.core.progress import ignore_progress
from herdlab.core.validation import to_builtin_types
from herdlab.llm.authorization import Authorization
from herdlab.llm.errors import BudgetExhausted
from herdlab.llm.recorder import ProbabilityCache
from herdlab.runner.executor import simulate_in_memory
from herdlab.runner.recorded_probabilities import RecordedProbabilitySession, UnrecordedPromptError
from herdlab.runner.recording import DECISION_KEYS, record_run, resume_run
from herdlab.runner.result import Run
from herdlab.storage.analysis_queries import read_step_digest
from herdlab.storage.reader import RunReader
from herdlab.storage.transcript import Usage, read_usage, write_attempts
from herdlab.storage.writer import RunWriter
from herdlab.sweeps import metrics
from herdlab.sweeps.grid import Point
from herdlab.sweeps.metrics import Measures
from herdlab.sweeps.paths import ORDER_PARAMETER, Paths, Series, read_paths, simulate_paths
from herdlab.sweeps.stored_errors import to_single_line_message
from herdlab.sweeps.threads import RunThreads

MeasureFunction = Callable[[Run], Mapping[str, Any]]


class RunOptions(NamedTuple):
    """The options that all runs of a sweep share."""

    analyze: bool = False
    measure: MeasureFunction | None = None
    keep_runs: bool = False
    measures_market: bool = True
    """False if only a fork's paths are needed."""

    @property
    def needs_file(self) -> bool:
        return self.keep_runs or self.measures_market


@dataclass(frozen=True)
class Job:
    point: Point
    seed: int
    options: RunOptions
    authorization: Authorization = field(default_factory=Authorization)
    llm_overrides: Mapping[str, Any] = field(default_factory=dict)
    """This run's share of the sweep's limits, by `llm` key."""
    path: Path | None = None
    """The run file, if it is retained and the worker shares the sweep's file system."""
    returns_file: bool = False
    partial_file: bytes | None = None
    """The run file so far, for a remote worker."""
    journal_name: str | None = None
    """Set for an LLM run on a Dask worker."""
    threads: RunThreads | None = None
    """Set for a run in the process that plans the sweep."""
    probabilities: ProbabilityCache = field(default_factory=ProbabilityCache)
    """Recorded replies, for a job without `threads`."""
    stored_measures: Measures = field(default_factory=dict)
    """Those of an earlier execution that are still valid."""


@dataclass
class JobResult:
    error: str | None = None
    is_budget_exhausted: bool = False
    is_machine_error: bool = False
    digest: str | None = None
    measures: Measures = field(default_factory=dict)
    series: Series | None = None
    call_count: int = 0
    cost: float = 0.0
    tokens: int = 0
    file: bytes | None = None

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        cause = error if isinstance(error, HerdlabError) else describe_machine_error(error)
        text: str = cause.format_message() if cause else f"{type(error).__name__}: {error}"
        if isinstance(error, BudgetExhausted):
            options = Option("budget"), " or ", Option("token_budget")
            text = Message("the budget is exhausted; pass a higher ", *options)
        flags = isinstance(error, BudgetExhausted), isinstance(error, MachineError)
        return cls(to_single_line_message(text), *flags)


def execute_job(job: Job) -> JobResult:
    with create_temp_directory() as temp_directory:
        path = job.path or temp_directory / "run.db"
        if job.partial_file:
            path.write_bytes(job.partial_file)
        result = JobResult()
        try:
            run = _run_or_resume(job, path)
            result.digest, result.call_count = run.digest, run.llm_calls
            with job.threads.measure_lock if job.threads else nullcontext():
                _add_measures(result, job, run)
        except Exception as error:
            result = replace(JobResult.from_error(error), call_count=result.call_count)
        result.cost, result.tokens = read_spending(path)
        if job.returns_file and path.exists():
            result.file = path.read_bytes()
    return result


def execute_fork_in_memory(job: Job) -> JobResult | None:
    """Return the paths of a fork, or None if its recorded probabilities are insufficient."""
    point, fork = job.point, job.point.fork
    assert fork
    point.register_archetypes()
    scenario, inputs = point.build_scenario(job.seed), InputStore(stored=point.inputs)
    with (
        suppress(UnrecordedPromptError),
        closing(RecordedProbabilitySession(scenario.llm, job.probabilities)) as session,
        simulate_in_memory(scenario, inputs=inputs, session=session) as model,
    ):
        before = simulate_paths(model, fork.at)
        # A call that failed before the fork is reproduced only from the transcript.
        if model.digest == fork.digest_at_fork or not point.uses_llm:
            fork.check_digest(model.digest)
            after = simulate_paths(model, scenario.steps)
            result = JobResult(digest=model.digest)
            _add_paths(
                result, Paths(*map(np.concatenate, zip(before, after, strict=True))), fork.at
            )
            return result
    return None


def read_spending(path: Path) -> tuple[float, int]:
    """Return the dollars and tokens recorded in a run file, or zeros if it is unreadable."""
    with suppress(HerdlabError), RunReader(path) as reader:
        usage = read_usage(reader)
        return usage.known_cost, usage.tokens
    return 0.0, 0


def _run_or_resume(job: Job, path: Path) -> Run:
    point = job.point
    if not job.threads:
        point.register_archetypes()
    if not path.exists():
        if not (point.uses_llm or point.fork):
            return record_run(point.build_model(job.seed), path, job.authorization)
        point.create_run_file(job.seed, path)
    return _resume_llm_run(job, path) if point.uses_llm else resume_run(path, {}, job.authorization)


def _resume_llm_run(job: Job, path: Path) -> Run:
    from herdlab.llm.client import LlmClient
    from herdlab.sweeps.journal import AttemptJournal, JournalingClient

    llm, threads = job.point.scenario.llm.model_copy(update=job.llm_overrides), job.threads
    if job.journal_name:
        from distributed import get_client

        journal = AttemptJournal(get_client(), job.journal_name)
        if attempts := journal.acquire():
            with RunWriter(path) as writer:
                writer.reopen()
                write_attempts(writer, attempts)
        client: LlmClient = JournalingClient(llm, job.authorization, _read_usage(path), journal)
        # The previous run with this share of the request rate may have sent a request just now.
        time.sleep(60 / llm.requests_per_minute if llm.requests_per_minute else 0)
    else:
        client = LlmClient(llm, job.authorization, _read_usage(path))
    overrides = {f"llm.{key}": value for key, value in llm if f"llm.{key}" not in DECISION_KEYS}
    clients = threads.clients if threads else set()
    clients.add(client)
    try:
        progress = threads.raise_if_stopped if threads else ignore_progress
        cache = threads.get_cache(llm) if threads else job.probabilities
        return resume_run(path, overrides, job.authorization, progress, client=client, cache=cache)
    finally:
        clients.discard(client)


def _read_usage(path: Path) -> Usage:
    with RunReader(path) as reader:
        return read_usage(reader)


def _add_measures(result: JobResult, job: Job, run: Run) -> None:
    options, measures = job.options, result.measures
    if fork := job.point.fork:
        with RunReader(run) as reader:
            fork.check_digest(read_step_digest(reader, fork.at - 1) or "")
            _add_paths(result, read_paths(reader), fork.at)
    if options.measures_market:
        measures |= metrics.compute_market_measures(run)
    if options.analyze:
        stored = {k: v for k, v in job.stored_measures.items() if k in metrics.HERD_MEASURES}
        measures |= stored or metrics.compute_herd_measures(run)
    if job.point.uses_llm:
        measures["llm_failure_rate"] = run.llm_failure_rate
    for name, value in to_builtin_types(options.measure(run) if options.measure else {}).items():
        measures[str(name)] = value if value is not None and isfinite(value) else None


def _add_paths(result: JobResult, paths: Paths, first_step: int) -> None:
    result.measures[ORDER_PARAMETER] = paths.compute_mean_order(first_step)
    result.series = paths.downsample()
