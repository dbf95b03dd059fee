"""Queries for the diagnosis of makers' participation."""

from herdlab.core.array_types import IntArray
from herdlab.storage.codes import ABSORB, DECIDED, LIMIT, PASSIVE
from herdlab.storage.reader import RunReader


def read_flows_and_quotes(reader: RunReader, asset: int, step_count: int) -> list[IntArray]:
    """Two arrays for one asset, each with a column per record.

    Returns:
        The step, trader and signed quantity of each decided buy or sell, shape (3, n); and the
        step and trader of each passive limit order or absorb order, shape (2, m).
    """
    condition = f"asset = {asset:d} AND step BETWEEN 0 AND {step_count - 1:d}"
    flows = reader.query_integers(
        "SELECT step, trader, side * abs(quantity) FROM action_rows "
        f"WHERE side != 0 AND status = {DECIDED} AND {condition}"
    )
    quotes = reader.query_integers(
        f"SELECT step, trader FROM order_rows o WHERE {condition} AND (kind = {ABSORB} "
        f"OR kind = {LIMIT} AND {PASSIVE} = (SELECT status FROM action_rows a "
        "WHERE a.step = o.step AND a.trader = o.trader AND a.asset = o.asset))"
    )
    if any(((t < 0) | (t >= len(reader.traders))).any() for t in (flows[:, 1], quotes[:, 1])):
        raise reader.build_damage_error("a row has an unknown trader")
    return [flows.T, quotes.T]
