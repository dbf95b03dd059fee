"""Formatting text for display. Text from users and models is escaped first."""

import re
from collections.abc import Iterable, Sequence


def escape_control_characters(text: str) -> str:
    """Escape control characters, which a terminal would interpret. Line breaks are kept."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def to_single_line(text: object, max_length: int = 300) -> str:
    """Shorten any text to a single printable line."""
    line = escape_control_characters(" ".join(str(text)[: 4 * max_length].split()))
    return line if len(line) <= max_length else line[: max_length - 3] + "..."


def format_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, left_column_count: int = 1
) -> str:
    """A borderless plain-text table. Columns after `left_column_count` are right-aligned."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for index, header in enumerate(headers):
        table.add_column(header, justify="left" if index < left_column_count else "right")
    for row in rows:
        table.add_row(*row)
    console = Console(width=10_000, markup=False, emoji=False, highlight=False)
    lines = console.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def to_kebab_case(class_name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", class_name).lower()
