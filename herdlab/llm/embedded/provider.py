"""`local/<Hugging Face id or directory>`: a model embedded in this process."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from herdlab.core.errors import HerdlabError
from herdlab.core.formatting import to_single_line
from herdlab.core.optional_dependencies import require_extra
from herdlab.llm.embedded.request import EmbeddedRequest
from herdlab.llm.embedded.throughput import ThroughputMeter
from herdlab.llm.endpoint import Endpoint
from herdlab.llm.providers.base import Completion, Provider
from herdlab.llm.request import Messages, RequestSpec
from herdlab.llm.settings import EMBEDDED_PREFIX, LlmSettings

if TYPE_CHECKING:
    from herdlab.llm.embedded.chat_model import ChatModel

T = TypeVar("T")

# One thread, since a forward pass uses every core and a model's caches are not thread-safe.
_executor = ThreadPoolExecutor(1, thread_name_prefix="herdlab-model")


class EmbeddedProvider(Provider):
    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        super().__init__(endpoint, settings, omitted={"reasoning_effort"})
        require_extra("local", "an embedded model")
        # torch's threads spin-wait by default, which is many times slower on a busy machine.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        self._results: dict[EmbeddedRequest, Completion | Exception] = {}
        self._meter = ThroughputMeter()

    async def send(
        self, messages: Messages, spec: RequestSpec, parameters: dict[str, Any]
    ) -> Completion:
        request = EmbeddedRequest.from_parameters(messages, spec, parameters)
        if request not in self._results:
            # A preflight call or a re-ask is a batch of its own, so its timing has no effect.
            async for _ in self.iter_batches([request]):
                pass
        if isinstance(result := self._results[request], Exception):
            raise result
        return result

    async def iter_batches(
        self, requests: Sequence[EmbeddedRequest], recorded: Set[EmbeddedRequest] = frozenset()
    ) -> AsyncIterator[Sequence[EmbeddedRequest]]:
        """Yield each batch of `requests` when `send` can return its results, or raise its error.

        A batch is skipped if all its requests are `recorded`, and is otherwise computed in full.
        """
        cancelled = threading.Event()
        try:
            model = await _run_in_model_thread(self._load_model)
            batches = await _run_in_model_thread(partial(model.plan_batches, requests))
            batches = [batch for batch in batches if not set(batch) <= recorded]
            self._meter.add_requests(sum(map(len, batches)))
            for batch in batches:
                run_batch = partial(model.run_batch, batch, self._meter, cancelled)
                self._results.update(zip(batch, await _run_in_model_thread(run_batch), strict=True))
                yield batch
        except HerdlabError as error:
            self._results = dict.fromkeys(requests, error) | self._results
            yield requests
        finally:
            cancelled.set()

    def discard_results(self) -> None:
        self._results.clear()

    def _load_model(self) -> "ChatModel":
        from herdlab.llm.embedded.chat_model import load_chat_model

        return load_chat_model(self.endpoint.model.removeprefix(EMBEDDED_PREFIX))


async def _run_in_model_thread(function: Callable[[], T]) -> T:
    try:
        return await asyncio.wrap_future(_executor.submit(function))
    except HerdlabError:
        raise
    except Exception as error:
        raise HerdlabError(f"the embedded model failed: {to_single_line(error)}") from error
