"""The observation network, which determines whose actions and posts each trader sees."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from random import Random

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from herdlab.agents.input_store import InputStore
from herdlab.core.errors import InputError, SettingError, suggest_name
from herdlab.core.rng import create_rng
from herdlab.simulation.population import TraderSpec
from herdlab.simulation.scenario import NetworkSettings, Scenario
from herdlab.simulation.scenario_loader import get_named_item, validate_input

MAX_EDGE_COUNT = 2_000_000
MAX_BLOCK_COUNT = 1_000

Edges = list[tuple[int, int]]


def build_adjacency_matrix(
    scenario: Scenario, specs: Sequence[TraderSpec], inputs: InputStore
) -> csr_array | None:
    """Build the matrix whose entry (i, j) is 1 if trader i observes trader j.

    Returns:
        Shape (trader_count, trader_count), or None for the complete graph.
    """
    settings = scenario.network
    if settings.kind == "complete":
        return None
    ids = inputs.get_or_compute("network", lambda: [*chain(*_build_edges(scenario, specs, inputs))])
    ids = validate_input("network", ids, list[int])
    if len(ids) % 2 or (ids and not 0 <= min(ids) <= max(ids) < len(specs)):
        raise InputError("the stored network is damaged", hint="obtain a new copy of the run file")
    edges = np.array(ids, dtype=np.int64).reshape(-1, 2)
    if not (settings.kind == "edges" and settings.directed):
        edges = np.vstack([edges, edges[:, ::-1]])
    sources, targets = edges[edges[:, 0] != edges[:, 1]].T
    matrix = csr_array((np.ones(len(sources), np.int32), (sources, targets)), (len(specs),) * 2)
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _build_edges(scenario: Scenario, specs: Sequence[TraderSpec], inputs: InputStore) -> Edges:
    settings, size = scenario.network, len(specs)
    rng = create_rng(scenario.seed, "network")
    if settings.edges is not None:
        return _resolve_edges(settings.edges, [spec.name for spec in specs], inputs)
    if settings.kind == "blocks":
        return _generate_block_edges(settings, [scenario.agents[s.group].name for s in specs], rng)
    if settings.neighbours >= size:
        message = f"must be less than the number of traders, {size}"
        raise SettingError(message, parameter="neighbours", value=settings.neighbours)
    _check_edge_count(size * settings.neighbours / 2)
    if settings.kind == "small-world":
        graph = nx.watts_strogatz_graph(size, settings.neighbours, settings.rewiring, seed=rng)
    else:
        graph = nx.barabasi_albert_graph(size, settings.neighbours // 2, seed=rng)
    # Without a permutation, groups would be adjacent on the ring and the first would be the hubs.
    trader_ids = rng.sample(range(size), size)
    return [(trader_ids[u], trader_ids[v]) for u, v in graph.edges]


def _generate_block_edges(settings: NetworkSettings, groups: Sequence[str], rng: Random) -> Edges:
    """Sample a stochastic block model. `groups` is the group name of each trader."""
    block_by_group = {group: group for group in groups}
    for block in settings.blocks:
        for group in block:
            get_named_item(block_by_group, group, "blocks")
            block_by_group[group] = block[0]
    blocks = defaultdict(list)
    for trader, group in enumerate(groups):
        blocks[block_by_group[group]].append(trader)
    if len(blocks) > MAX_BLOCK_COUNT:
        message = f"{len(blocks):,} blocks are over the limit of {MAX_BLOCK_COUNT:,}"
        raise InputError(message, hint="merge groups with `blocks`")
    sizes = [len(block) for block in blocks.values()]
    within, between = settings.within, settings.between
    inner_pair_count = sum(size * size for size in sizes)
    _check_edge_count((len(groups) ** 2 * between + inner_pair_count * (within - between)) / 2)
    probabilities = [[within if a == b else between for a in blocks] for b in blocks]
    graph = nx.stochastic_block_model(sizes, probabilities, seed=rng)
    trader_ids = [*chain(*blocks.values())]
    return [(trader_ids[u], trader_ids[v]) for u, v in graph.edges]


def _resolve_edges(
    edges: str | Sequence[Sequence[str]], names: list[str], inputs: InputStore
) -> Edges:
    """Convert a file or list of pairs of trader names or indices to pairs of indices."""
    indices = {str(index): index for index in range(len(names))}
    indices |= {name: index for index, name in enumerate(names)}
    if isinstance(edges, str):
        rows = inputs.read_parsed("edges", edges, lambda path: _read_edges(path, indices))
        edges = validate_input(edges, rows, list[tuple[str, str]])
    _check_edge_count(len(edges))
    for node in chain(*edges):
        if node not in indices:
            hint = f"the last is {len(names) - 1}" if node.isdigit() else suggest_name(node, names)
            raise SettingError(f"there is no trader {node!r}", parameter="edges", hint=hint)
    return [(indices[source], indices[target]) for source, target in edges]


def _read_edges(path: Path, indices: dict[str, int]) -> list[list[str]]:
    from herdlab.tables.reader import read_table

    table = read_table(path, names=("watcher", "watched"), is_text_column=lambda column: True)
    if table.shape[1] != 2:
        hint = "provide two: the observer and the observed trader"
        raise InputError(f"{path} has {table.shape[1]} columns", hint=hint)
    rows = [[*map(str, row)] for row in table.fillna("").to_numpy().tolist()]
    # A row of trader names is parsed as a header. A real header has no trader name or index.
    header = [*map(str, table.columns)]
    if any(cell in indices or cell[-1:].isdigit() for cell in header):
        rows.insert(0, header)
    for number, row in enumerate(rows, 1):
        if "" in row:
            raise InputError(
                f"{path}: edge {number} has only one endpoint", hint="fix or delete it"
            )
    return rows


def _check_edge_count(edge_count: float) -> None:
    if edge_count > MAX_EDGE_COUNT:
        message = f"{edge_count:,.0f} edges are over the limit of {MAX_EDGE_COUNT:,}"
        raise InputError(message, hint="use a sparser network")
