"""The queries that an analysis runs on a run file."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.storage.codes import UNIT
from herdlab.storage.reader import RunReader

if TYPE_CHECKING:
    import pandas as pd


class ScheduledEvent(BaseModel):
    at: int


class NetworkOutline(BaseModel):
    kind: str = "complete"
    directed: bool = False


class OutsideEvent(BaseModel):
    """The detail of a headline or of a shock."""

    text: str = ""
    size: float = 0.0


class ScenarioOutline(BaseModel):
    """The keys of the stored scenario that an analysis and a report use."""

    description: str | None = None
    steps: int | None = None
    events: list[ScheduledEvent] = []
    network: NetworkOutline = NetworkOutline()


def read_scenario_outline(reader: RunReader) -> ScenarioOutline:
    return reader.read_metadata("scenario", ScenarioOutline | None) or ScenarioOutline()


def read_network_links(reader: RunReader) -> IntArray | None:
    """Return a row (watcher, watched) for each link, or None if every trader watches all others."""
    network = read_scenario_outline(reader).network
    if network.kind == "complete" or "network" not in reader.inputs:
        return None
    ids = reader.decode_json(reader.inputs["network"], list[int])
    if len(ids) % 2 or not all(0 <= each < len(reader.traders) for each in ids):
        raise reader.build_damage_error("the network links traders who do not exist")
    links = np.array(ids, np.int64).reshape(-1, 2)
    if not (network.kind == "edges" and network.directed):
        links = np.vstack([links, links[:, ::-1]])
    links = np.unique(links[links[:, 0] != links[:, 1]], axis=0)
    return links if len(links) else None


def read_outside_events(reader: RunReader, last_row_id: int) -> Iterator[tuple[int, int, str]]:
    """Yield the row id, step and description of each headline and shock after `last_row_id`."""
    for row_id, step, kind, detail in reader.query_rows(
        "SELECT rowid, step, kind, detail FROM event_rows "
        "WHERE rowid > ? AND kind IN ('headline', 'shock') ORDER BY rowid",
        [last_row_id],
        types=(int, int, str, str),
    ):
        event = reader.decode_json(detail, OutsideEvent)
        is_shock = kind == "shock"
        text = f"a shock of {event.size:+.1%}" if is_shock else f'the headline "{event.text}"'
        yield row_id, step, text


def read_step_digest(reader: RunReader, step: int) -> str | None:
    """Return the hexadecimal digest of the run up to `step`, or None if that step is absent."""
    rows = list(reader.query_rows("SELECT lower(hex(digest)) FROM steps WHERE step = ?", [step]))
    return rows[0][0] if rows else None


def read_action_grid(reader: RunReader, start: int, stop: int) -> IntArray:
    """Return status, side, quantity and position, shape (4, stop - start, assets, traders)."""
    shape = (stop - start, len(reader.assets), len(reader.traders))
    # NumPy parses a concatenated column four times as fast as Python fetches its rows.
    (texts,) = reader.query_rows(
        "SELECT group_concat(((step - ?1) * ?3 + asset) * ?4 + trader), "
        "group_concat(3 * status + side + 1), group_concat(quantity), group_concat(position) "
        "FROM action_rows WHERE step >= ?1 AND step < ?2 AND abs(side) <= 1",
        (start, stop, *shape[1:]),
    )
    cause = f"the actions of steps {start} to {stop - 1} are incomplete"
    try:
        columns = np.stack([np.fromstring(text or "", np.int64, sep=",") for text in texts])
    except ValueError as error:  # A cell is NULL or not an integer.
        raise reader.build_damage_error(cause) from error
    order = columns[0].argsort(kind="stable")
    if not np.array_equal(columns[0, order], np.arange(np.prod(shape))):
        raise reader.build_damage_error(cause)
    decision, quantity, position = (column[order].reshape(shape) for column in columns[1:])
    return np.stack([decision // 3, decision % 3 - 1, quantity, position])


def read_log_returns(reader: RunReader, start: int, stop: int) -> FloatArray:
    """Return the log changes of prices and reference prices, shape (2, stop - start, assets)."""
    assets = reader.assets
    rows = reader.query_integers(
        "SELECT price, reference FROM price_rows WHERE step >= ? AND step < ? ORDER BY step, asset",
        (max(start - 1, 0), stop),
    ).astype(np.float64)
    if not start:
        initial = [[UNIT * asset.exact_opening_price] * 2 for asset in assets]
        rows = np.concatenate([initial, rows])
    if len(rows) != (stop - start + 1) * len(assets):
        raise reader.build_damage_error(f"the prices of steps {start} to {stop - 1} are incomplete")
    log_prices = np.log(np.maximum(rows, 1)).reshape(-1, len(assets), 2)
    return np.diff(log_prices, axis=0).transpose(2, 0, 1)


def read_price_sample(reader: RunReader, step_count: int, max_row_count: int) -> "pd.DataFrame":
    """Return about `max_row_count` rows of step, asset, price and reference, evenly spaced."""
    return reader.query_frame(
        "SELECT step, asset, price, reference FROM prices WHERE step < ? AND step % ? = 0",
        (step_count, 1 + step_count * len(reader.assets) // max_row_count),
    )
