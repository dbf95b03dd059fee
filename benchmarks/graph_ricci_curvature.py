"""Time GraphRicciCurvature for `against_orcut.py`, in an environment of its own.

It cannot weigh a walk apart from the lengths, so it gets uniform walks on the same graph.
"""

import json
import random
import sys
import time

import networkx as nx
from GraphRicciCurvature.OllivierRicci import OllivierRicci

job = json.load(sys.stdin)
edges = [tuple(edge) for edge in job["edges"]]
graph = nx.Graph()
graph.add_weighted_edges_from(
    (u, v, length) for (u, v), length in zip(edges, job["lengths"], strict=True)
)


def time_edges(count):
    sample = random.Random(0).sample(edges, count)
    solver = OllivierRicci(graph, alpha=0.5, method="OTD", exp_power=0, proc=1)
    start = time.perf_counter()
    solver.compute_ricci_curvature_edges(sample)
    return time.perf_counter() - start


# It caches each node's walk, so a small sample would overstate its time per edge.
count = min(2_000, len(edges))
one, many = time_edges(1), time_edges(count)
print(one + max(many - one, 0) / (count - 1) * (len(edges) - 1))
