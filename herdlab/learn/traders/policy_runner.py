"""Executing a policy in one run. Its traders share one feature computation per step."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import cast

from herdlab.agents.input_store import InputStore
from herdlab.agents.view import View
from herdlab.core.errors import InputError, error_context
from herdlab.core.formatting import to_single_line
from herdlab.learn.traders.observations import FeatureExtractor
from herdlab.learn.traders.policy import FORMAT, Policy

NextLevels = list[list[int]]
"""For each market, the level to go to from each level."""


class PolicyRunner:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._state_by_assets: dict[tuple[int, ...], tuple[FeatureExtractor, NextLevels]] = {}
        self._latest: tuple[View | None, NextLevels] = None, []

    def get_next_levels(self, view: View) -> NextLevels:
        if view is not self._latest[0]:
            self._latest = view, self._process_new_bars(view)
        return self._latest[1]

    def _process_new_bars(self, view: View) -> NextLevels:
        """Process every close since the last call, as traders need not decide at every step."""
        assets, metadata = tuple(market.asset for market in view.markets), self._policy.metadata
        extractor, next_levels = self._state_by_assets.get(assets) or (FeatureExtractor(), [])
        observations = None
        for bar in range(extractor.bar_count, view.step + 1):
            closes = [market.history[bar] for market in view.markets]
            second = metadata.first_second + bar * metadata.bar_seconds
            observations = extractor.process_bar(closes, second)
        if observations:
            next_levels = self._policy.compute_next_levels(observations).tolist()
            self._state_by_assets[assets] = extractor, next_levels
        return next_levels


def get_policy_runner(inputs: InputStore, name: str) -> PolicyRunner:
    """The runner of the policy file `name`, created once for the run that `inputs` serves."""
    key = PolicyRunner, name
    if key not in inputs.shared_objects:
        with error_context(to_single_line(name)):
            text = inputs.read_parsed("policy", name, lambda p: _to_base64(FORMAT.read_bytes(p)))
            try:
                data = b64decode(text, validate=True)
            except (TypeError, ValueError):
                raise InputError("the stored policy is damaged", hint="get a fresh copy") from None
            inputs.shared_objects[key] = PolicyRunner(Policy.from_bytes(data))
    return cast(PolicyRunner, inputs.shared_objects[key])


def encode_policy_inputs(files: Mapping[str, bytes]) -> dict[str, str]:
    """The inputs of a run whose policies are not on disk."""
    return {f"policy:{name}": json.dumps(_to_base64(data)) for name, data in files.items()}


def _to_base64(data: bytes) -> str:
    """The run file stores the policy file's exact bytes, so one reader validates both."""
    return b64encode(data).decode()
