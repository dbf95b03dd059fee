"""The registry of methods that find groups."""

from collections.abc import Callable

from herdlab.core.array_types import IntArray
from herdlab.core.registry import Registry
from herdlab.detect.groups import baselines
from herdlab.detect.groups.search import find_validated_groups
from herdlab.detect.groups.trade_table import TradeTable

GroupMethod = Callable[[TradeTable], list[IntArray]]
"""Returns the trader indices of each group."""

DEFAULT_GROUP_METHOD = "scan"
GROUP_METHODS: Registry[GroupMethod] = Registry("group method", "herdlab.group_methods")
GROUP_METHODS.add(DEFAULT_GROUP_METHOD, find_validated_groups)
GROUP_METHODS.add("validated-network", baselines.find_network_groups)
GROUP_METHODS.add("principal-component", baselines.find_component_groups)
GROUP_METHODS.add("hierarchical", baselines.find_hierarchical_groups)


def find_groups(table: TradeTable, method: str = DEFAULT_GROUP_METHOD) -> list[list[int]]:
    """Return the sorted trader indices of each group of two or more, largest group first."""
    function = GROUP_METHODS.get(method)
    groups = function(table) if table.active_trader_count > 1 else []
    members = (sorted(map(int, group)) for group in groups if len(group) > 1)
    return sorted(members, key=lambda group: (-len(group), group))
