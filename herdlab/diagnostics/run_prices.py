"""The inputs of a diagnosis, from a run file."""

from pathlib import Path

import pandas as pd

from herdlab.core.errors import InputError, suggest_name
from herdlab.core.messages import Message, Option
from herdlab.diagnostics.maker_participation import Participation, compute_participation
from herdlab.storage.reader import RunReader
from herdlab.tables.options import ReadOptions
from herdlab.tables.read_report import ReadReport


def read_run_prices(
    path: Path, options: ReadOptions
) -> tuple["pd.Series[float]", ReadReport, Participation | None]:
    """The closes of `options.asset` (by default the first), and the makers' participation in it."""
    if unsupported := options.model_fields_set - {"asset"}:
        message = f"is for tables, and {path} is a run"
        raise InputError(message, parameter=min(unsupported), hint="omit it")
    with RunReader(path) as reader:
        assets = {row.name.casefold(): row for row in reader.assets}
        name = ",".join(options.asset) or reader.assets[0].name
        if (asset := assets.get(name.casefold())) is None:
            hint = suggest_name(name, assets)
            raise InputError(f"must be in {path}", parameter="asset", value=name, hint=hint)
        prices = reader.read_closes(asset.id)
        if not prices.min(initial=1) > 0:
            raise InputError(f"{path}: the price of {asset.name} falls to zero; it has no returns")
        participation = compute_participation(reader, asset.id, prices) if len(prices) else None
    report = ReadReport(str(path), rows=len(prices))
    if len(assets) > 1:
        note = f"asset {asset.name} of {len(assets)}; choose another with "
        report.add_note(Message(note, Option("asset")))
    return pd.Series(prices, name="close").rename_axis("step"), report, participation
