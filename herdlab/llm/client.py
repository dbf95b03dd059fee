"""Live model calls, with retries, re-asks, rate limiting, budget accounting and logging.

A call ends in a reply, in `ModelFailure` if the model's own replies were unusable, or in a
`HerdlabError` that stops the run. A fault of the provider or the network never fails a call.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import tenacity

from herdlab.core.errors import HerdlabError
from herdlab.core.rng import derive_seed
from herdlab.llm.authorization import Authorization, build_payment_error
from herdlab.llm.call_attempts import AttemptLogger, CallAttempts
from herdlab.llm.call_order import CallShuffler
from herdlab.llm.embedded.provider import EmbeddedProvider
from herdlab.llm.endpoint import Endpoint
from herdlab.llm.errors import ErrorKind, ModelFailure, ProviderError, RunStopped
from herdlab.llm.limits import FailureRateMonitor, Limits, ModelLimits
from herdlab.llm.providers.base import Provider
from herdlab.llm.rate_limiter import Permit
from herdlab.llm.request import Call, RequestSpec, to_prompt
from herdlab.llm.settings import LlmSettings
from herdlab.llm.stop_errors import build_stop_error, build_unknown_price_error
from herdlab.storage.codes import NO_ID
from herdlab.storage.transcript import PREFLIGHT_STEP, Usage

MAX_BLOCKED_SECONDS = 120
"""A longer `Retry-After`, or nothing but status 429 for longer, stops the run."""


def create_provider(endpoint: Endpoint, settings: LlmSettings) -> Provider:
    if endpoint.is_embedded:
        return EmbeddedProvider(endpoint, settings)
    from herdlab.llm.providers.litellm_provider import LitellmProvider

    return LitellmProvider(endpoint, settings)


class LlmClient:
    """Sends the calls of one run. Its coroutines must run on the loop in `event_loop`."""

    def __init__(self, settings: LlmSettings, authorization: Authorization, usage: Usage) -> None:
        self.call_count = 0
        self.uses_paid_model = False
        self.failure_monitor = FailureRateMonitor(settings.max_failure_rate)
        self._settings = settings
        self._authorization = authorization
        self._limits = authorization.limits or Limits(settings, usage)
        self._limits.restore_peak_charges(usage)
        self._providers: dict[str, Provider] = {}
        self._verified_models: set[str] = set()
        self._first_call_lock = asyncio.Lock()
        self._shuffler = CallShuffler()
        self._stop_error: HerdlabError | None = None
        self._wait_scopes: set[asyncio.Timeout] = set()

    def get_provider(self, model: str) -> Provider:
        """Return the provider of `model`. Raise `InputError` if it is invalid or unauthorized."""
        if model not in self._providers:
            endpoint = self._authorization.resolve_endpoint(model, self._settings)
            self._authorization.check_payment(endpoint)
            if self._limits.budget.limits_cost and not (endpoint.price or endpoint.reports_cost):
                raise build_unknown_price_error(model)
            self._providers[model] = create_provider(endpoint, self._settings)
            self.uses_paid_model |= not endpoint.is_free
        return self._providers[model]

    async def send_call(
        self, call: Call, on_end: AttemptLogger, on_start: AttemptLogger | None = None
    ) -> tuple[str, Any]:
        """Return the reply's text and parsed value. See `CallAttempts` for the two callbacks."""
        model = call.spec.model
        try:
            attempts = self._create_attempts(call, on_end, on_start)
            await self._shuffler.wait_for_turn(derive_seed(*call.seed_key, "order"))
            if model not in self._verified_models:
                # Sent alone, so that a wrong key or parameter costs one request, not a whole step.
                async with self._first_call_lock:
                    if model not in self._verified_models:
                        return await self._send_monitored(attempts)
            return await self._send_monitored(attempts)
        except HerdlabError as error:
            await self.stop(error)
            raise

    async def send_preflight_call(
        self, spec: RequestSpec, index: int, on_end: AttemptLogger
    ) -> None:
        """Send one short call, which raises unless the key, model, address and parameters work."""
        prompt = to_prompt(f"Answer with one word: {', '.join(spec.options or ['yes'])}.")
        call = Call(PREFLIGHT_STEP, NO_ID, index, spec, prompt, (0, "trial"))
        call_count = self.call_count
        with suppress(ModelFailure):
            await self._send_until_usable(self._create_attempts(call, on_end, None), max_reasks=0)
        self.call_count = call_count
        self._raise_if_stopped()

    async def stop(self, error: HerdlabError) -> None:
        """Raise `error` from every later request. Requests in flight are allowed to finish."""
        if self._stop_error is None:
            self._stop_error = error
            for scope in self._wait_scopes:
                scope.reschedule(0)

    def _create_attempts(
        self, call: Call, on_end: AttemptLogger, on_start: AttemptLogger | None
    ) -> CallAttempts:
        provider = self.get_provider(call.spec.model)
        charge_history = self._limits.get_model_limits(provider.endpoint).charge_history
        return CallAttempts(call, provider, charge_history, on_end, on_start)

    async def _send_monitored(self, attempts: CallAttempts) -> tuple[str, Any]:
        spec = attempts.call.spec
        # Token probabilities are deterministic, so a re-ask would not change them.
        max_reasks = self._settings.reasks if spec.options is None else 0
        try:
            reply = await self._send_until_usable(attempts, max_reasks)
        except ModelFailure as failure:
            self.failure_monitor.record(spec.model, str(failure))
            raise
        self.failure_monitor.record(spec.model, None)
        return reply

    async def _send_until_usable(self, attempts: CallAttempts, max_reasks: int) -> tuple[str, Any]:
        endpoint, backoff = attempts.provider.endpoint, self._settings.backoff
        retry = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_is_transient_error),
            stop=tenacity.stop_after_attempt(1 + self._settings.retries),
            wait=tenacity.wait_exponential(backoff, max=30) + tenacity.wait_random(0, backoff),
            sleep=self._sleep,
            reraise=True,
        )
        while len(attempts.reply_errors) <= max_reasks:
            try:
                reply: tuple[str, Any] = await retry(self._send_until_admitted, attempts)
            except ModelFailure:
                continue
            except ProviderError as error:
                if attempts.provider.adapt_parameters(error, attempts.parameters):
                    continue
                has_replied = endpoint.model in self._verified_models
                raise build_stop_error(error, endpoint, has_replied) from None
            return reply
        raise ModelFailure(attempts.reply_errors[-1])

    async def _send_until_admitted(self, attempts: CallAttempts) -> tuple[str, Any]:
        """Send one attempt, and repeat it for as long as it is rate-limited."""
        limits = self._limits.get_model_limits(attempts.provider.endpoint)
        while True:
            try:
                return await self._send_attempt(attempts, limits)
            except ProviderError as error:
                is_blocked = limits.rate_limiter.blocked_seconds > MAX_BLOCKED_SECONDS
                if error.kind is not ErrorKind.RATE_LIMIT or is_blocked:
                    raise

    async def _send_attempt(self, attempts: CallAttempts, limits: ModelLimits) -> tuple[str, Any]:
        budget = self._limits.budget
        async with AsyncExitStack() as stack:
            async with self._cancel_on_stop():
                await stack.enter_async_context(limits.window)
                await stack.enter_async_context(self._limits.semaphore)
                permit = await limits.rate_limiter.acquire()
                reserved = await budget.reserve(attempts.prepare)
                stack.callback(lambda: budget.settle(reserved, attempts.charge))
            try:
                self._raise_if_stopped()
                return await self._send_request(attempts, limits, permit)
            except HerdlabError as error:
                # Stop before the semaphore admits a request that could not be logged either.
                await self.stop(error)
                raise

    async def _send_request(
        self, attempts: CallAttempts, limits: ModelLimits, permit: Permit
    ) -> tuple[str, Any]:
        provider, call = attempts.provider, attempts.call
        self.call_count += attempts.start()
        try:
            completion = await provider.send(attempts.messages, call.spec, attempts.parameters)
        except ProviderError as error:
            attempts.fail(str(error), billed=error.may_be_billed)
            _slow_down(limits, permit, error, call.spec.model)
            raise
        except asyncio.CancelledError:
            attempts.fail("the run was interrupted", billed=True)
            raise
        self._verified_models.add(call.spec.model)
        limits.rate_limiter.record_reply()
        if call.step != PREFLIGHT_STEP and not completion.filtered:
            limits.window.record_reply()
        try:
            return attempts.finish(completion)
        finally:
            await self._check_cost(attempts.charge.cost, provider.endpoint)

    async def _check_cost(self, cost: float | None, endpoint: Endpoint) -> None:
        """Stop if a reply contradicts what was assumed about the model's price."""
        self.uses_paid_model |= bool(cost)
        if cost is None and self._limits.budget.limits_cost:
            await self.stop(build_unknown_price_error(endpoint.model))
        elif cost and endpoint.is_free and not self._authorization.allows_payment:
            await self.stop(build_payment_error(endpoint.model))

    async def _sleep(self, seconds: float) -> None:
        async with self._cancel_on_stop():
            await asyncio.sleep(seconds)

    @asynccontextmanager
    async def _cancel_on_stop(self) -> AsyncIterator[None]:
        """End a wait when this client stops. Other clients may be waiting for the same limits."""
        self._raise_if_stopped()
        try:
            async with asyncio.timeout(None) as scope:
                self._wait_scopes.add(scope)
                try:
                    yield
                finally:
                    self._wait_scopes.remove(scope)
        except TimeoutError:
            self._raise_if_stopped()
            raise

    def _raise_if_stopped(self) -> None:
        if self._stop_error:
            raise self._stop_error


def _slow_down(limits: ModelLimits, permit: Permit, error: ProviderError, model: str) -> None:
    is_rate_limit, delay = error.kind is ErrorKind.RATE_LIMIT, error.retry_after_seconds
    if error.kind is ErrorKind.TIMEOUT:
        limits.window.record_timeout()
    if not (is_rate_limit or error.is_transient):
        return
    if delay and delay > MAX_BLOCKED_SECONDS:
        raise RunStopped(f"{model} requests a pause of {delay:,.0f} s", hint="wait that long")
    if is_rate_limit:
        limits.rate_limiter.record_rejection(permit, delay)
    elif delay:
        limits.rate_limiter.pause(delay)


def _is_transient_error(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and error.is_transient
