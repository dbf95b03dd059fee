"""A signal of your own: herdlab report RUN.db --plugin examples/signal_plugin.py"""

from herdlab.geometry import signal


@signal
def hub_share(snapshot):
    """Share of the edges that touch the best-connected trader."""
    graph = snapshot.graph
    if len(graph.edges) == 0:
        return None  # Undefined, which is not zero.
    return graph.degrees.max() / len(graph.edges)
