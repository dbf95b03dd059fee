"""The event loop on which every model call runs.

It has its own thread because a notebook already runs a loop on the main thread. It lives as long
as the process because litellm binds its pooled connections to the loop that opened them.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

# Keyed by process, since a forked child inherits the parent's loop but not its thread.
_loop_by_pid: dict[int, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()


def submit_coroutine(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    with _lock:
        if (loop := _loop_by_pid.get(os.getpid())) is None:
            loop = _loop_by_pid[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="herdlab-llm", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


def wait_for_result(future: Future[T]) -> T:
    """Block until `future` is done, or Ctrl-C is pressed."""
    # A wait with no timeout ignores Ctrl-C once a library such as polars has set SA_RESTART.
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Block until `coroutine` returns. Ctrl-C cancels it."""
    future = submit_coroutine(coroutine)
    try:
        return wait_for_result(future)
    finally:
        future.cancel()


async def gather_lazily(coroutines: Sequence[Coroutine[Any, Any, Any]]) -> list[object]:
    """Return each coroutine's result or exception, creating a task only when one suspends.

    A replayed decision never suspends, and a task per decision would cost a quarter of its time.
    """
    results: list[object] = [None] * len(coroutines)
    pending = deque(enumerate(coroutines))

    async def run_worker() -> None:
        if not pending:
            return
        next_worker = asyncio.ensure_future(run_worker())
        while pending:
            index, coroutine = pending.popleft()
            try:
                results[index] = await coroutine
            except Exception as error:
                results[index] = error
        await next_worker

    await run_worker()
    return results
