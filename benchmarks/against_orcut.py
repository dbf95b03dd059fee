"""Exact curvature against faster-or-curvature (`orcut`), POT and GraphRicciCurvature.

One thread each, in CPU time, with values equal to 1e-9. herdlab's time includes building and
checking its graph; orcut's does not, and it gets the faster of its real and integer modes.

GraphRicciCurvature pins an old SciPy, so it runs only if GRC_PYTHON names a Python that has it.
"""

import json
import os
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import orcut
from graphs import build_large_graphs, build_small_graphs
from timing import Ratio, time_alternately

from herdlab.geometry import Graph, curvature

SEED = 1
SAMPLE = 200
METRICS = ("lengths", "hops", "unweighted")
time_cpu = partial(time_alternately, clock=time.process_time)


def build_graph(matrix, metric):
    """With hops the walks keep their weights; unweighted drops those too."""
    weights = np.ones(matrix.nnz) if metric == "unweighted" else matrix.data
    lengths = weights if metric == "lengths" else None
    return Graph(range(matrix.shape[0]), np.column_stack(matrix.coords), weights, lengths)


def compute_curvature(graph):
    return curvature(Graph(graph.nodes, graph.edges, graph.weights, graph.lengths), threads=1)


def iter_orcut_modes(graph):
    orcut_graph = orcut.Graph.from_edges(graph.edges, len(graph.nodes))

    def build_mode(weights, lengths):
        walk = 0.5 if np.ptp(weights) == 0 else orcut.Walk(weights=weights, idleness=0.5)
        return partial(orcut.curvature, orcut_graph, walk, lengths=lengths, n_jobs=1)

    yield build_mode(graph.weights, graph.lengths)
    counts = np.rint(100 * graph.weights).astype(np.int64)
    if np.ptp(counts) and np.allclose(counts, 100 * graph.weights, rtol=0, atol=1e-9):
        yield build_mode(counts, None if graph.lengths is None else counts)


def time_against_orcut(graph):
    (our_seconds, *peer_seconds), (result, *others) = time_cpu(
        [partial(compute_curvature, graph), *iter_orcut_modes(graph)], rounds=2, seconds=0.5
    )
    for values in others:
        np.testing.assert_allclose(result.values, values, rtol=0, atol=1e-9)
    return our_seconds, min(peer_seconds)


def time_pot(graph):
    """Set-up once, plus the time per edge of a sample."""
    runs = [partial(curvature, graph, solver="pot", sample=count) for count in (1, SAMPLE)]
    (one, many), _ = time_cpu(runs, rounds=2)
    return one + (many - one) / (SAMPLE - 1) * (len(graph.edges) - 1)


def time_grc(graph):
    lengths = np.ones(len(graph.edges)) if graph.lengths is None else graph.lengths
    job = json.dumps({"edges": graph.edges.tolist(), "lengths": lengths.tolist()})
    command = [os.environ["GRC_PYTHON"], Path(__file__).with_name("graph_ricci_curvature.py")]
    return float(subprocess.check_output(command, input=job, text=True))


def iter_ratios():
    rng = np.random.default_rng(SEED)
    small, large = build_small_graphs(rng), build_large_graphs(rng)
    for metric in METRICS:
        times = [time_against_orcut(build_graph(matrix, metric)) for matrix in small.values()]
        task = f"Curvature, 66 traders, geometric mean of {len(small)} graphs, {metric}"
        yield Ratio(task, "faster-or-curvature", *map(geometric_mean, zip(*times, strict=True)))
    for name, matrix in large.items():
        for metric in METRICS:
            times = time_against_orcut(build_graph(matrix, metric))
            yield Ratio(f"Curvature, {name}, {metric}", "faster-or-curvature", *times)

    slow_peers = {"POT": time_pot}
    if "GRC_PYTHON" in os.environ:
        slow_peers["GraphRicciCurvature"] = time_grc
    for name in ("66 traders, dense", "200 traders, dense", "5,000 sparse, random"):
        for metric in METRICS[:2]:
            graph, task = build_graph((small | large)[name], metric), f"Curvature, {name}, {metric}"
            (our_seconds,), _ = time_cpu([partial(compute_curvature, graph)], rounds=2)
            for peer, time_peer in slow_peers.items():
                yield Ratio(task, f"{peer}, from a sample", our_seconds, time_peer(graph))
            times, _ = time_alternately(
                [partial(curvature, graph, threads=n) for n in (2, 1)], 2, seconds=2
            )
            yield Ratio(f"{task}, two threads", "herdlab on one thread", *times)
