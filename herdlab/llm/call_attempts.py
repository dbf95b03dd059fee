"""The attempts of one call: building each request, and logging its outcome."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from herdlab.core.formatting import to_single_line
from herdlab.core.rng import derive_seed
from herdlab.llm.budget import ChargeHistory, Reservation
from herdlab.llm.errors import ModelFailure
from herdlab.llm.providers.base import Charge, Completion, Provider, get_token_limit
from herdlab.llm.request import Call, Messages, serialize_schema
from herdlab.llm.response_parsing import parse_reply
from herdlab.storage import transcript
from herdlab.storage.transcript import Attempt

# Upper bounds on what a provider adds to a prompt, such as role markers and tool instructions.
OVERHEAD_TOKENS = 50
OVERHEAD_TOKENS_PER_MESSAGE = 8
OVERHEAD_TOKENS_PER_SCHEMA = 800

_REASK_PROMPT = "That reply could not be used: {}. Reply again, in the form that was asked for."

AttemptLogger = Callable[[Attempt], None]


def build_attempt(
    call: Call, provider: Provider, reply_errors: Sequence[str] = ()
) -> tuple[Messages, dict[str, Any]]:
    """Return the messages and parameters that follow the unusable replies `reply_errors`.

    They depend on nothing else of the call's history, so a resumed run sends the same request.
    """
    messages = call.prompt.to_messages()
    if reply_errors:
        messages[-1]["content"] += "\n\n" + _REASK_PROMPT.format(reply_errors[-1])
    # Two traders must never share a seed: the same prompt would return the same sample.
    seed = derive_seed(*call.seed_key, len(reply_errors)) % 2**31
    parameters = provider.build_parameters(call.spec, seed)
    for failure in reply_errors:
        if failure.startswith(transcript.TRUNCATED):
            parameters = provider.raise_token_limit(parameters)
    return messages, parameters


class CallAttempts:
    """The state of one call across its retries and re-asks.

    `on_end` receives each finished attempt. `on_start` receives it before it is sent, in the state
    that would be final if no reply ever arrived.
    """

    def __init__(
        self,
        call: Call,
        provider: Provider,
        charge_history: ChargeHistory,
        on_end: AttemptLogger,
        on_start: AttemptLogger | None,
    ) -> None:
        self.call = call
        self.provider = provider
        self.reply_errors = list(call.reply_errors)
        self.messages: Messages = []
        self.parameters: dict[str, Any] = {}
        self.max_charge = self.charge = Charge()
        self._charge_history = charge_history
        self._on_end = on_end
        self._on_start = on_start
        self._attempt_count = call.attempt_count
        self._start_time = 0.0

    def prepare(self) -> Reservation:
        """Set the next attempt's `messages`, `parameters` and `max_charge`."""
        self.messages, self.parameters = build_attempt(self.call, self.provider, self.reply_errors)
        reservation = self._compute_reservation()
        self.max_charge, self.charge = reservation.required, Charge()
        return reservation

    def start(self) -> bool:
        """Start an attempt. Return whether it is the first since the run was started or resumed."""
        self._attempt_count += 1
        self._start_time = time.perf_counter()
        if self._on_start:
            self._on_start(self._to_row(transcript.NO_RESPONSE, None, transcript.IN_FLIGHT, None))
        return self._attempt_count == self.call.attempt_count + 1

    def finish(self, completion: Completion) -> tuple[str, Any]:
        """Return the reply's text and parsed value, or raise `ModelFailure` if it is unusable."""
        try:
            if (completion.truncated or completion.filtered) and self.call.spec.reply is None:
                raise ModelFailure("the reply was not finished")
            value = parse_reply(completion.text, self.call.spec)
        except Exception as error:
            # A user's reply model can raise anything, and the reply has been paid for.
            # These failure texts are sent to the model in the re-ask prompt.
            failure = str(error) if isinstance(error, ModelFailure) else to_single_line(repr(error))
            if completion.truncated:
                failure = f"{transcript.TRUNCATED}{get_token_limit(self.parameters)}"
            if completion.filtered:
                failure = "the provider's content filter stopped the reply"
            self.reply_errors.append(failure)
            self._end(transcript.UNUSABLE, completion, failure, completion.charge)
            raise ModelFailure(failure) from None
        self._end(transcript.USABLE, completion, None, completion.charge)
        return completion.text, value

    def fail(self, failure: str, *, billed: bool) -> None:
        self._end(transcript.NO_RESPONSE, None, failure, None if billed else Charge())

    def _compute_reservation(self) -> Reservation:
        messages = self.messages
        # No tokenizer produces more than one token per byte.
        input_tokens = sum(len(message["content"].encode()) for message in messages)
        input_tokens += OVERHEAD_TOKENS + OVERHEAD_TOKENS_PER_MESSAGE * len(messages)
        if (reply := self.call.spec.reply) and "response_format" in self.parameters:
            input_tokens += len(serialize_schema(reply)) + OVERHEAD_TOKENS_PER_SCHEMA
        return self._charge_history.compute_reservation(
            self.provider.endpoint, input_tokens, get_token_limit(self.parameters)
        )

    def _end(
        self, result: int, reply: Completion | None, failure: str | None, charge: Charge | None
    ) -> None:
        if charge and charge.cost is None and self.max_charge.cost:
            charge = None  # The provider reported a cost before, and must not evade the budget now.
        self.charge = charge or self.max_charge
        if charge:
            self._charge_history.record(charge)
        self._on_end(self._to_row(result, reply, failure, charge))

    def _to_row(
        self, result: int, reply: Completion | None, failure: str | None, charge: Charge | None
    ) -> Attempt:
        call = self.call
        return Attempt(
            call.step,
            call.trader,
            call.index_in_step,
            self._attempt_count,
            result,
            transcript.SENT if charge else transcript.USAGE_ASSUMED,
            call.spec.text,
            call.prompt.context.text,
            call.prompt.question,
            reply.text if reply else None,
            failure,
            json.dumps(self.parameters),
            *(charge or self.max_charge),
            round(1000 * (time.perf_counter() - self._start_time)),
            reply.model if reply else None,
            reply.reasoning_tokens if reply else None,
        )
