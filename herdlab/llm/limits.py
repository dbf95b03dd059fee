"""The limits that calls share: budget, concurrency, request rate and failure rate."""

import asyncio
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from herdlab.llm.budget import Budget, ChargeHistory
from herdlab.llm.endpoint import Endpoint
from herdlab.llm.errors import RunStopped
from herdlab.llm.providers.base import Charge
from herdlab.llm.rate_limiter import AdaptiveRateLimiter, FixedRateLimiter
from herdlab.llm.settings import LlmSettings
from herdlab.storage.transcript import Usage

FAILURE_WINDOW = 200
MIN_CALL_COUNT = 10


class ConcurrencyWindow:
    """Limits one model's requests in flight, like TCP's congestion window.

    Each reply adds two slots, so the window triples with each round of replies. A timeout removes
    one, and from then on a round of replies adds only one.
    """

    def __init__(self, size: int, max_size: int) -> None:
        self._semaphore = asyncio.Semaphore(size)
        self._slot_count, self._max_size = size, max_size
        self._target_size = float(size)
        self._has_timed_out = False

    def record_reply(self) -> None:
        increment = 1 / self._target_size if self._has_timed_out else 2
        self._target_size = min(self._target_size + increment, self._max_size)

    def record_timeout(self) -> None:
        self._target_size, self._has_timed_out = max(self._target_size - 1, 1), True

    async def __aenter__(self) -> None:
        await self._semaphore.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._slot_count -= 1
        while self._slot_count < int(self._target_size):
            self._slot_count += 1
            self._semaphore.release()


class ModelLimits(NamedTuple):
    window: ConcurrencyWindow
    rate_limiter: AdaptiveRateLimiter
    charge_history: ChargeHistory


class Limits:
    """The budget, concurrency and request rates of one run, or of several that share them.

    `usage` is what has been spent already. Every client runs on the loop in `event_loop`, whichever
    thread executes its run, so no lock is required.
    """

    def __init__(self, settings: LlmSettings, usage: Usage) -> None:
        self.budget = Budget(settings.budget, settings.token_budget, usage)
        self.semaphore = asyncio.Semaphore(settings.concurrency)
        self._concurrency = settings.concurrency
        self._rate_limiter = FixedRateLimiter(settings.requests_per_minute)
        self._models: dict[str, ModelLimits] = {}
        self._histories: defaultdict[str, ChargeHistory] = defaultdict(ChargeHistory)

    def restore_peak_charges(self, usage: Usage) -> None:
        for model, *charge in usage.peak_charges:
            self._histories[model].record(Charge._make(charge))

    def get_model_limits(self, endpoint: Endpoint) -> ModelLimits:
        if endpoint.model not in self._models:
            # What a request really costs is unknown until one has been answered.
            is_metered = not endpoint.is_free or self.budget.is_limited
            size = 1 if is_metered and not endpoint.is_embedded else self._concurrency
            self._models[endpoint.model] = ModelLimits(
                ConcurrencyWindow(size, self._concurrency),
                AdaptiveRateLimiter(self._rate_limiter),
                self._histories[endpoint.model],
            )
        return self._models[endpoint.model]


class FailureRateMonitor:
    """Tracks each model separately, so that a working one cannot mask a failing one."""

    def __init__(self, max_rate: float) -> None:
        self._max_rate = max_rate
        self._windows: dict[str, deque[str | None]] = {}

    def record(self, model: str, failure: str | None) -> None:
        self._windows.setdefault(model, deque(maxlen=FAILURE_WINDOW)).append(failure)

    def find_violation(self) -> RunStopped | None:
        for model, window in self._windows.items():
            failures = Counter(failure for failure in window if failure is not None)
            if len(window) >= MIN_CALL_COUNT and failures.total() > self._max_rate * len(window):
                return RunStopped(
                    f"{failures.total()} of the last {len(window)} calls to {model} failed "
                    f"({failures.most_common(1)[0][0]})",
                    hint="fix the cause or raise llm.max_failure_rate",
                )
        return None
