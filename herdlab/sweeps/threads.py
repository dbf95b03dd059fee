"""Executes LLM runs on threads, so that they can share one budget and one rate limiter."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from herdlab.llm.errors import RunStopped
from herdlab.llm.event_loop import submit_coroutine
from herdlab.llm.recorder import ProbabilityCache
from herdlab.llm.session import GRACE_SECONDS
from herdlab.llm.settings import LlmSettings
from herdlab.runner.executor import reduce_gc_frequency

if TYPE_CHECKING:
    from herdlab.llm.client import LlmClient

Key = TypeVar("Key")
Job = TypeVar("Job")
Result = TypeVar("Result")


class RunThreads:
    """The threads of one sweep, and the state that their runs share."""

    def __init__(self) -> None:
        self.measure_lock = threading.Lock()
        """Held while a run is measured, since the user's function need not be thread-safe."""
        self.clients: set[LlmClient] = set()
        """Those of the runs in progress."""
        self._caches: defaultdict[object, ProbabilityCache] = defaultdict(ProbabilityCache)
        self._is_stopped = False

    def get_cache(self, settings: LlmSettings) -> ProbabilityCache:
        # The only setting that affects probabilities and is not part of a request's key.
        return self._caches[settings.reasoning_effort]

    def raise_if_stopped(self, *_: object) -> None:
        """A progress callback that ends a run after its current step."""
        if self._is_stopped:
            raise RunStopped("it was interrupted")

    def run_jobs(
        self, function: Callable[[Job], Result], jobs: Iterable[tuple[Key, Job]], thread_count: int
    ) -> Generator[tuple[Key, Result | Exception], None, None]:
        """Yield results in completion order. Closing the iterator stops the runs in progress."""
        if thread_count == 1:
            yield from ((key, function(job)) for key, job in jobs)
            return
        results: SimpleQueue[tuple[Key, Result | Exception]] = SimpleQueue()
        pending = iter(jobs)
        threads: dict[Key, threading.Thread] = {}

        def run_job(key: Key, job: Job) -> None:
            try:
                results.put((key, function(job)))
            except BaseException as error:
                results.put((key, error if isinstance(error, Exception) else RuntimeError(error)))

        # Entered here too, because overlapping runs would restore each other's thresholds.
        with reduce_gc_frequency():
            try:
                while True:
                    for key, job in islice(pending, thread_count - len(threads)):
                        # A daemon, so that a second Ctrl-C ends the process.
                        thread = threading.Thread(target=run_job, args=(key, job), daemon=True)
                        thread.start()
                        threads[key] = thread
                    if not threads:
                        return
                    key, result = results.get()
                    del threads[key]
                    yield key, result
            finally:
                self._stop([*threads.values()])

    def _stop(self, threads: list[threading.Thread]) -> None:
        """Send no more requests, and wait for the replies to those in flight."""
        if not threads:
            return
        self._is_stopped = True
        for client in [*self.clients]:
            submit_coroutine(client.stop(RunStopped("it was interrupted")))
        has_warned = False
        for thread in threads:
            thread.join(GRACE_SECONDS)
            if thread.is_alive() and not has_warned:
                message = "herdlab: waiting for replies in flight; Ctrl-C again discards them"
                logging.getLogger("herdlab").warning(message)
                has_warned = True
            thread.join()
