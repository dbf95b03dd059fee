"""The hash that identifies a point's runs. It is stored, so it must be stable across releases."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from herdlab.core.plugin_files import PluginFile
from herdlab.simulation.model import BEHAVIOUR_VERSION
from herdlab.simulation.scenario import Scenario

LLM_KEYS = frozenset({"model", "mode", "temperature", "max_tokens", "reasoning_effort"})
"""The `llm` keys that affect replies. The others affect only how calls are sent."""

# By table. Any key added since format 1 is hashed only if it differs from its default.
_FORMAT_1_KEYS = {
    "": "steps plugins market assets news network agents events",
    "market": "pool_fee taker_fee maker_rebate trade_cost holding_cost circuit_breaker halt_steps "
    "ordering maintenance forced_slippage",
    "assets": "name price pool_units volatility drift path",
    "news": "correlation tail_degrees clustering persistence",
    "network": "kind neighbours rewiring blocks within between edges directed",
    "agents": "archetype name count assets population",
    "events": "at until set headline shock asset",
}


def compute_fingerprint(
    scenario: Scenario, inputs: Mapping[str, str], plugins: Iterable[PluginFile], *extra: object
) -> str:
    """Hash everything that determines a run except its seed, followed by the values in `extra`."""
    excluded = {"seed", "description", "llm"}
    values = scenario.model_dump(mode="json", exclude=excluded)
    changed = scenario.model_dump(mode="json", exclude=excluded, exclude_defaults=True)
    llm = scenario.llm.model_dump(include={*LLM_KEYS})
    if llm["reasoning_effort"] == "auto":
        llm["reasoning_effort"] = None  # The default in format 1.
    sources = {name: text.hex() for file in plugins for name, text in file.sources.items()}
    parts = [BEHAVIOUR_VERSION, _drop_later_defaults(values, changed), llm, inputs, sources, *extra]
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _drop_later_defaults(values: Any, changed: Any, table: str = "") -> Any:
    """`changed` is `values` without the keys that have their default."""
    if isinstance(values, list):
        pairs = zip(values, changed or [None] * len(values), strict=True)
        return [_drop_later_defaults(*pair, table) for pair in pairs]
    changed, retained_keys = changed or {}, _FORMAT_1_KEYS[table].split()
    return {
        key: _drop_later_defaults(value, changed.get(key), key)
        if not table and key in _FORMAT_1_KEYS
        else value
        for key, value in values.items()
        if key in retained_keys or key in changed
    }
