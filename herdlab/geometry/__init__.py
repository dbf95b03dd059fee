"""Exact graph curvature, Ricci flow, and the graphs of who acts like whom."""

from herdlab.geometry.actions import Actions
from herdlab.geometry.communities import Herds, find_herds
from herdlab.geometry.curvatures import Curvature, curvature, forman_curvature
from herdlab.geometry.flow import Flow, ricci_flow
from herdlab.geometry.graph import Graph
from herdlab.geometry.signal_registry import SIGNALS, Estimate, all_signals, signal
from herdlab.geometry.similarity import correlation_graph, nearest_graph, overlap_graph
from herdlab.geometry.snapshot import Snapshot

__all__ = [
    "SIGNALS",
    "Actions",
    "Curvature",
    "Estimate",
    "Flow",
    "Graph",
    "Herds",
    "Snapshot",
    "all_signals",
    "correlation_graph",
    "curvature",
    "find_herds",
    "forman_curvature",
    "nearest_graph",
    "overlap_graph",
    "ricci_flow",
    "signal",
]
