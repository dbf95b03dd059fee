"""Write reference.md and schema.md's tables from the code: python docs/make_reference.py"""

import json
from pathlib import Path

from sqlite_utils import Database

from herdlab.api.catalog import list_entries
from herdlab.storage import codes, transcript
from herdlab.storage.schema import migrations

PAGE = Path(__file__).with_name("reference.md")
SCHEMA_PAGE = PAGE.with_name("schema.md")
GENERATED = "<!-- The rest is made by docs/make_reference.py. -->"

ROW_DESCRIPTIONS = {
    "actions": "Step, trader and asset",
    "positions": "The same, after the step",
    "orders": "Order, as it stood just after its arrival",
    "fills": "Trade",
    "prices": "Step and asset, after the step",
    "events": "Event",
    "cash_flows": "Payment from the treasury to a trader; negative if the trader pays",
    "records": "Value that a trader passed to `self.record`",
    "post_reads": "Post that a trader read",
    "llm_attempts": "Request to a model; preflight calls are step -1",
    "llm_calls": "Call that a trader made",
    "run": "Metadata key, with its value as JSON",
    "inputs": "Persona, template, price path or other input",
    "assets": "Asset, at the start",
    "traders": "Trader, at the start",
    "steps": "Completed step",
    "action_rows": "Row of `actions` and `positions`",
    "order_rows": "Row of `orders`",
    "fill_rows": "Row of `fills`",
    "price_rows": "Row of `prices`",
    "event_rows": "Row of `events`",
    "cash_flow_rows": "Row of `cash_flows`",
    "record_rows": "Row of `records`",
    "post_read_rows": "Row of `post_reads`",
    "text_rows": "Distinct text in the transcript",
    "attempt_rows": "Row of `llm_attempts`, with texts as their `id`",
}
CODES = {
    "action_rows.status": codes.STATUSES,
    "order_rows.kind": codes.KINDS,
    "order_rows.outcome": codes.OUTCOMES,
    "order_rows.reason": codes.REASONS,
    "fill_rows.venue": codes.VENUES,
    "cash_flow_rows.kind": codes.CASH_FLOW_KINDS,
    "attempt_rows.result": transcript.RESULTS,
    "attempt_rows.source": transcript.SOURCES,
}


def format_key_table(keys):
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key in keys:
        default = (
            "required"
            if key.required
            else ""
            if key.default is None
            else f"`{json.dumps(key.default)}`"
        )
        lines.append(f"| `{key.name}` | {default} | {key.description} |")
    return [*lines, ""]


def build_reference():
    lines = [
        "# Reference",
        "",
        "Made from the code by `docs/make_reference.py`.",
        "",
        "## Scenario keys",
        "",
    ]
    for entry in list_entries("keys"):
        lines += [f"### {entry.name}", "", *format_key_table(entry.keys)]
    lines += ["## Archetypes", ""]
    for entry in list_entries("archetypes"):
        lines += [f"### {entry.name}", "", entry.description, "", *format_key_table(entry.keys)]
    return "\n".join(lines)


def build_schema_page():
    db = Database(memory=True)
    migrations.apply(db)
    lines = [SCHEMA_PAGE.read_text("utf-8").partition(GENERATED)[0] + GENERATED, ""]
    for kind, parts in ("View", db.views), ("Table", db.tables):
        lines += [f"## {kind}s", "", f"| {kind} | A row for each | Columns |", "|---|---|---|"]
        for part in parts:
            if not part.name.startswith("_"):
                columns = ", ".join(f"`{column.name}`" for column in part.columns)
                lines.append(f"| `{part.name}` | {ROW_DESCRIPTIONS[part.name]} | {columns} |")
        lines.append("")
    db.close()
    lines += ["## Codes", "", "| Column | Values |", "|---|---|"]
    for column, names in CODES.items():
        values = "; ".join(f"{code} {name or 'none'}" for code, name in enumerate(names))
        lines.append(f"| `{column}` | {values} |")
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(build_reference(), "utf-8")
    SCHEMA_PAGE.write_text(build_schema_page(), "utf-8")
