"""The budget, and the upper bound on a request's charge that is reserved from it."""

import asyncio
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from herdlab.core.messages import Message, Option
from herdlab.llm.endpoint import Endpoint
from herdlab.llm.errors import BudgetExhausted
from herdlab.llm.providers.base import Charge
from herdlab.storage.transcript import Usage

UNCAPPED_REASONING_TOKENS = 4000
"""Reserved for a model whose reasoning is known not to count toward `max_tokens`."""

OUTPUT_MARGIN = 2
"""Once a reply has exceeded `max_tokens`, this multiple of the longest reply is reserved."""

UNKNOWN_PRICE_MARGIN = 4
"""With no price, at most this multiple of the highest reported cost must be available."""


class Reservation(NamedTuple):
    required: Charge
    """Must fit the budget. It is also the charge of a request whose usage is never reported."""
    concurrent: Charge
    """Must fit while other requests are in flight. It is higher if the price is uncertain."""


class ChargeHistory:
    """The largest charges of one model, which correct what its price and `max_tokens` imply."""

    def __init__(self) -> None:
        self._max_output_tokens = 0
        self._costliest: Charge | None = None

    def record(self, charge: Charge) -> None:
        self._max_output_tokens = max(self._max_output_tokens, charge.output_tokens)
        if charge.cost is not None and charge.input_tokens:
            self._costliest = max(charge, self._costliest or charge, key=lambda c: c.cost or 0)

    def compute_reservation(
        self, endpoint: Endpoint, input_tokens: int, max_tokens: int
    ) -> Reservation:
        """Bound the charge of a request of at most `input_tokens`, sent with `max_tokens`."""
        output_tokens = max_tokens + UNCAPPED_REASONING_TOKENS * endpoint.has_uncapped_reasoning
        if self._max_output_tokens > max_tokens:
            output_tokens = max(output_tokens, OUTPUT_MARGIN * self._max_output_tokens)
        cost = concurrent_cost = endpoint.compute_cost(input_tokens, output_tokens)
        if (peak := self._costliest) and peak.cost is not None:
            # No price per token that is consistent with the costliest request exceeds this.
            scale = max(
                1, input_tokens / peak.input_tokens, output_tokens / max(peak.output_tokens, 1)
            )
            # Some models also charge per request, or for their own web searches.
            fee = peak.cost - (endpoint.compute_cost(*peak[:2]) or 0)
            if cost is None:
                cost = peak.cost * min(scale, UNKNOWN_PRICE_MARGIN)
                concurrent_cost = peak.cost * scale
            elif fee > 1e-9:
                cost += fee
                concurrent_cost = max(cost, peak.cost * scale)
        tokens = input_tokens, output_tokens
        return Reservation(Charge(*tokens, cost), Charge(*tokens, concurrent_cost))


class _Total(NamedTuple):
    tokens: int
    cost: float

    def add(self, charge: Charge, sign: int = 1) -> "_Total":
        tokens = charge.input_tokens + charge.output_tokens
        return _Total(self.tokens + sign * tokens, self.cost + sign * (charge.cost or 0))


class Budget:
    """A hard limit: a request is sent only if its reservation fits the remaining budget."""

    def __init__(self, max_cost: float | None, max_tokens: int | None, usage: Usage) -> None:
        self.limits_cost = bool(max_cost)
        self.is_limited = bool(max_cost or max_tokens)
        self._max_cost = max_cost or inf
        self._max_tokens = max_tokens or inf
        self._spent = _Total(usage.tokens, usage.known_cost)
        self._reserved = _Total(0, 0.0)
        self._in_flight_count = 0
        self._lock = asyncio.Lock()
        self._settled = asyncio.Event()

    async def reserve(self, get_reservation: Callable[[], Reservation]) -> Charge:
        """Return the reserved charge. The reservation is recomputed whenever a request ends."""
        async with self._lock:
            while True:
                required, concurrent = get_reservation()
                charge = concurrent if self._in_flight_count else required
                if not (error := self._find_overrun(self._reserved.add(charge))):
                    break
                if not self._in_flight_count:
                    raise error
                # Requests in flight usually cost far less than is reserved for them.
                await self._settled.wait()
        self._reserved = self._reserved.add(concurrent)
        self._in_flight_count += 1
        return concurrent

    def settle(self, reserved: Charge, charged: Charge) -> None:
        self._in_flight_count -= 1
        self._reserved = self._reserved.add(reserved, sign=-1)
        self._spent = self._spent.add(charged)
        self._settled.set()
        self._settled.clear()

    def _find_overrun(self, reserved: _Total) -> BudgetExhausted | None:
        tokens, cost = self._spent
        if cost + reserved.cost > self._max_cost:
            limit, parameter = f"${self._max_cost:g} (${cost:.4f} spent)", "budget"
        elif tokens + reserved.tokens > self._max_tokens:
            limit, parameter = f"{self._max_tokens:,} tokens ({tokens:,} used)", "token_budget"
        else:
            return None
        hint = Message("pass a higher ", Option(parameter))
        return BudgetExhausted(f"the next call could exceed the budget of {limit}", hint=hint)
