"""Runs independent jobs on local processes or on a Dask cluster, through one interface."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any, Self, TypeVar

import loky

from herdlab.core.errors import HerdlabError, InputError
from herdlab.core.formatting import to_single_line
from herdlab.core.messages import Message, Option
from herdlab.core.optional_dependencies import require_extra
from herdlab.core.output_files import create_temp_directory

Key = TypeVar("Key")
Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WORKER_COUNT = 1024
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class WorkerDiedError(HerdlabError):
    """The process that ran a job exited before it returned a result."""

    def __init__(self, message: str = "its worker died; it may have run out of memory") -> None:
        super().__init__(message)


class WorkerPool:
    """A pool of local processes, or the workers of a Dask scheduler.

    Args:
        worker_count: Number of local processes, by default one per core. With 1, jobs run in the
            calling process.
        scheduler: Address of a Dask scheduler. Excludes `worker_count`.
    """

    def __init__(self, worker_count: int | None = None, scheduler: str | None = None) -> None:
        if worker_count is not None and not 1 <= worker_count <= MAX_WORKER_COUNT:
            message = f"must be between 1 and {MAX_WORKER_COUNT}"
            raise InputError(message, parameter="workers", value=worker_count)
        if worker_count is not None and scheduler:
            message = Message("cannot be combined with ", Option("scheduler"))
            raise InputError(message, parameter="workers", hint="a scheduler has its own workers")
        self._process_count = worker_count or loky.cpu_count()
        self._exit_stack = stack = ExitStack()
        self._client = stack.enter_context(closing(_connect_dask(scheduler))) if scheduler else None
        self._executor: Executor | None = None

    @property
    def dask_client(self) -> Any:
        """None for local processes."""
        return self._client

    @property
    def worker_count(self) -> int:
        if self._client is None:
            return self._process_count
        return max(1, sum(self._client.nthreads().values()))

    def run_jobs(
        self,
        function: Callable[[Job], Result],
        jobs: Iterable[tuple[Key, Job]],
        *,
        max_in_flight: int | None = None,
    ) -> Iterator[tuple[Key, Result | Exception]]:
        """Yield each key with the result or exception of `function(job)`, in completion order.

        `jobs` is consumed lazily, at most `max_in_flight` ahead. A job whose worker died is
        retried.
        """
        if self._client is None and self._process_count == 1:
            yield from ((key, _try_job(function, job)) for key, job in jobs)
            return
        pending, max_in_flight = iter(jobs), max_in_flight or 2 * self.worker_count
        running: dict[Future[Any], tuple[Key, Job]] = {}
        while True:
            for key, job in islice(pending, max_in_flight - len(running)):
                running[self._submit(function, job)] = key, job
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            if any(isinstance(future.exception(), BrokenExecutor) for future in done):
                # One dead process breaks a local executor, which fails all its other jobs.
                done, self._executor = wait(running).done, None
            for future in done:
                key, job = running.pop(future)
                if isinstance(future.exception(), BrokenExecutor):
                    future = self._submit(function, job)
                    if isinstance(future.exception(), BrokenExecutor):
                        self._executor = None
                yield key, _unwrap_future(future)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _start_executor(self) -> Any:
        if self._client is not None:
            return self._client.get_executor(pure=False)
        # Killed workers cannot delete their temporary files, so the pool owns their TMPDIR.
        temp_directory = str(self._exit_stack.enter_context(create_temp_directory()))
        # Unlike multiprocessing, loky needs no `if __name__` guard in the user's script.
        executor = loky.ProcessPoolExecutor(
            self._process_count,
            timeout=60,
            env=dict.fromkeys(_THREAD_COUNT_VARIABLES, "1") | {"TMPDIR": temp_directory},
            initializer=_initialize_worker,
            initargs=(os.getpid(), temp_directory),
        )
        self._exit_stack.callback(executor.shutdown, kill_workers=True)
        return executor

    def _submit(self, function: Callable[[Job], Any], job: Job) -> Future[Any]:
        self._executor = self._executor or self._start_executor()
        try:
            return self._executor.submit(_try_job, function, job)
        except BrokenExecutor as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed


def _initialize_worker(parent_pid: int, temp_directory: str) -> None:
    """Ignore SIGINT, which the parent handles, and exit if the parent dies, to stop paid calls."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        shutil.rmtree(temp_directory, ignore_errors=True)
        os._exit(1)

    # On Windows the parent process is a launcher, and `getppid` never changes.
    if os.name == "posix":
        threading.Thread(target=exit_when_orphaned, daemon=True).start()


def _try_job(function: Callable[[Job], Result], job: Job) -> Result | Exception:
    try:
        return function(job)
    except Exception as error:
        return error


def _unwrap_future(future: Future[Any]) -> Any:
    if (error := future.exception()) is None:
        return future.result()
    # Dask's exception is matched by name, since `distributed` is an optional dependency.
    if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
        return WorkerDiedError()
    return HerdlabError(f"{type(error).__name__}: {to_single_line(error)}")


def _connect_dask(scheduler: str) -> Any:
    require_extra("cluster", "a scheduler")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
        client.wait_for_workers(1, timeout=60)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler with a worker answers at {to_single_line(scheduler, 80)} "
            f"({to_single_line(error, 80)})",
            hint="start `dask scheduler` and `dask worker`",
        ) from None
    return client
