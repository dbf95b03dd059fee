"""Models of a provider's rate limit, and an event loop whose clock is virtual."""

import asyncio
import selectors


class TokenBucket:
    """Starts full. `rate` is in requests per second."""

    def __init__(self, rate, capacity):
        self.rate, self.capacity = rate, capacity
        self._tokens, self._time = capacity, None

    def admit_request(self, now):
        """Return 0 if the request is admitted, else the seconds until one would be."""
        elapsed, self._time = 0 if self._time is None else now - self._time, now
        self._tokens = min(self.capacity, self._tokens + elapsed * self.rate)
        if self._tokens < 1 - 1e-9:
            return (1 - self._tokens) / self.rate
        self._tokens -= 1
        return 0

    def compute_min_seconds(self, request_count):
        """The least time from the first admitted request to the last."""
        return (request_count - self.capacity) / self.rate


class FixedWindow:
    """Admits `capacity` requests in each minute."""

    def __init__(self, capacity):
        self.capacity = capacity
        self._minute, self._count = None, 0

    def admit_request(self, now):
        if now // 60 != self._minute:
            self._minute, self._count = now // 60, 0
        self._count += 1
        return 0 if self._count <= self.capacity else 60 - now % 60

    def compute_min_seconds(self, request_count):
        return (request_count - 1) // self.capacity * 60


class _VirtualTimeSelector(selectors.SelectSelector):
    time = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is blocked"
        self.time += timeout
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Advances its clock instead of sleeping. It supports no sockets or threads."""

    def __init__(self):
        self._virtual_selector = _VirtualTimeSelector()
        super().__init__(self._virtual_selector)

    def time(self):
        return self._virtual_selector.time


def run_in_virtual_time(coroutine):
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(coroutine)
