"""A session for cost estimates: it counts requests and returns synthetic replies."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from pydantic import ValidationError

from herdlab.llm.errors import ModelFailure
from herdlab.llm.request import Prompt, RequestSpec, build_request_spec, serialize_schema
from herdlab.llm.session import LlmSession
from herdlab.llm.settings import LlmSettings

SAMPLE_SIZE = 300
"""The size of the reservoir sample of prompts, per request spec, whose tokens are counted."""

_TEXT = "The market looks much as it did, so I will carry on as before."
_VALUE_BY_TYPE = {"string": _TEXT, "number": 0.01, "integer": 1, "boolean": False, "array": []}


class DryRunSession(LlmSession):
    def __init__(self, settings: LlmSettings, traders: Sequence[str], first_step: int) -> None:
        super().__init__(settings, seed=0, traders=traders)
        self.request_count = 0
        self._first_step = first_step
        self._rng = Random(0)
        self._counts: Counter[RequestSpec] = Counter()
        self._counts_before_window: Counter[RequestSpec] = Counter()
        self._samples: defaultdict[RequestSpec, list[Prompt]] = defaultdict(list)
        self._seen_choice_requests: set[tuple[RequestSpec, str, str]] = set()

    def start_extrapolation_window(self) -> None:
        """Let only the requests from now on represent the steps that are not simulated."""
        self.request_count = 0
        self._counts_before_window = self._counts.copy()

    def iter_weighted_calls(self, factor: float) -> Iterator[tuple[RequestSpec, Prompt, float]]:
        """Yield sampled prompts, weighted as if the window were `factor` times as long."""
        for spec, sample in self._samples.items():
            call_count: float = self._counts[spec]
            if spec.options is None:  # Probabilities are cached, however long the run is.
                call_count += (call_count - self._counts_before_window[spec]) * (factor - 1)
            yield from ((spec, prompt, call_count / len(sample)) for prompt in sample)

    async def _get_answer(self, trader: int, spec: RequestSpec, prompt: Prompt) -> Any:
        # The temperature does not affect the cost.
        self._count_request(build_request_spec(spec.model, None, spec.reply, spec.options), prompt)
        if spec.options:
            return dict.fromkeys(spec.options, 1 / len(spec.options))
        if spec.reply is None:
            return _TEXT
        schema = json.loads(serialize_schema(spec.reply))
        try:
            return spec.reply.model_validate(self._generate_value(schema, schema.get("$defs", {})))
        except ValidationError:
            raise ModelFailure("no valid reply could be generated for the estimate") from None

    def _count_request(self, spec: RequestSpec, prompt: Prompt) -> None:
        self.request_count += 1
        if spec.options:
            if (key := (spec, prompt.context.text, prompt.question)) in self._seen_choice_requests:
                return
            self._seen_choice_requests.add(key)
        if self._step < self._first_step:
            return
        self._counts[spec] += 1
        sample = self._samples[spec]
        if len(sample) < SAMPLE_SIZE:
            sample.append(prompt)
        elif (index := self._rng.randrange(self._counts[spec])) < SAMPLE_SIZE:
            sample[index] = prompt

    def _generate_value(self, schema: dict[str, Any], definitions: dict[str, Any]) -> Any:
        if "$ref" in schema:
            return self._generate_value(definitions[schema["$ref"].rpartition("/")[2]], definitions)
        if "anyOf" in schema:
            return self._generate_value(schema["anyOf"][0], definitions)
        if "enum" in schema or "const" in schema:
            return self._rng.choice(schema.get("enum") or [schema["const"]])
        if schema.get("type") == "object":
            fields = schema.get("properties", {}).items()
            return {name: self._generate_value(field, definitions) for name, field in fields}
        return schema.get("minimum") or _VALUE_BY_TYPE.get(schema.get("type", ""))
