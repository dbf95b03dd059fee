"""A timeout that does not count the time for which a request waits behind our other requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class QueueTimeout:
    """Restarts the timeout of a server's pending requests whenever the server completes one.

    At most `concurrency` requests can be queued ahead of another. After that many completions, its
    timeout no longer restarts, so that a stalled request ends even while others succeed.
    """

    def __init__(self, concurrency: int) -> None:
        self._max_queue_length = concurrency
        self._completion_count = 0
        self._last_completion_time = 0.0

    @asynccontextmanager
    async def limit(self, seconds: float) -> AsyncIterator[None]:
        loop, initial_count = asyncio.get_running_loop(), self._completion_count
        timer: asyncio.TimerHandle

        def check_deadline(previous_count: int) -> None:
            nonlocal timer
            count = self._completion_count
            if previous_count < count <= initial_count + self._max_queue_length:
                timer = loop.call_at(self._last_completion_time + seconds, check_deadline, count)
            else:
                scope.reschedule(loop.time())

        timer = loop.call_later(seconds, check_deadline, initial_count)
        async with asyncio.timeout(None) as scope:
            try:
                yield
            finally:
                timer.cancel()
        self._completion_count += 1
        self._last_completion_time = loop.time()
