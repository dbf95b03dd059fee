"""A copy of a remote run's LLM attempts on the Dask scheduler, which outlives the worker.

Dask restarts the task of a dead worker on another, which restores the attempts to its run file and
so sends only the calls that have no reply.
"""

from typing import Any
from uuid import uuid4

from herdlab.llm.authorization import Authorization
from herdlab.llm.call_attempts import AttemptLogger
from herdlab.llm.client import LlmClient
from herdlab.llm.errors import RunStopped
from herdlab.llm.request import Call
from herdlab.llm.settings import LlmSettings
from herdlab.storage.transcript import Attempt, Usage


class AttemptJournal:
    """The attempts of the run named `name`, in the metadata of `dask_client`'s scheduler."""

    def __init__(self, dask_client: Any, name: str) -> None:
        self._client, self._key = dask_client, ["herdlab", name]
        self._owner = uuid4().hex
        self._context_ids: dict[str, str] = {}

    def acquire(self) -> list[Attempt]:
        """Become the run's only sender, and return the attempts of earlier executions."""
        self._client.set_metadata([*self._key, "owner"], self._owner)
        stored = self._client.get_metadata(self._key)
        attempts = map(Attempt._make, stored.get("attempts", {}).values())
        return [a._replace(context=stored["contexts"][a.context]) for a in attempts]

    def release(self) -> None:
        """Stop any execution that is still sending calls, and retain its attempts."""
        self._client.set_metadata([*self._key, "owner"], None)

    def delete(self) -> None:
        self._client.set_metadata(self._key, {})

    def check_owner(self) -> None:
        """A worker that only lost its connection must not send calls beside its replacement."""
        if self._client.get_metadata([*self._key, "owner"], None) != self._owner:
            raise RunStopped("it was interrupted, or continued on another worker")

    def append(self, attempt: Attempt) -> None:
        # A context is long and rarely changes, so it is stored once.
        if (context_id := self._context_ids.get(attempt.context)) is None:
            context_id = self._context_ids[attempt.context] = uuid4().hex
            self._client.set_metadata([*self._key, "contexts", context_id], attempt.context)
        key = [*self._key, "attempts", str(attempt[:4])]
        self._client.set_metadata(key, [*attempt._replace(context=context_id)])


class JournalingClient(LlmClient):
    """Writes each attempt to `journal` before the run file."""

    def __init__(
        self,
        settings: LlmSettings,
        authorization: Authorization,
        usage: Usage,
        journal: AttemptJournal,
    ) -> None:
        super().__init__(settings, authorization, usage)
        self._journal = journal

    async def send_call(
        self, call: Call, on_end: AttemptLogger, on_start: AttemptLogger | None = None
    ) -> tuple[str, Any]:
        def log_start(attempt: Attempt) -> None:
            self._journal.check_owner()
            self._journal.append(attempt)
            if on_start:
                on_start(attempt)

        def log_end(attempt: Attempt) -> None:
            self._journal.append(attempt)
            on_end(attempt)

        return await super().send_call(call, log_end, log_start)
