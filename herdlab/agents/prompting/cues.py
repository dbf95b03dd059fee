"""The cues that a persona can attend to. Each is discretized to a level: 1, 0 or -1."""

from typing import Any, Literal

Cue = Literal["trend", "value", "news", "profit", "position", "hunch", "crowd"]

LEVELS: dict[Cue, dict[str, int]] = {
    "trend": {"rising": 1, "flat": 0, "falling": -1},
    "value": {"cheap": 1, "fair": 0, "dear": -1},
    "news": {"good": 1, "none": 0, "bad": -1},
    "profit": {"gain": 1, "even": 0, "loss": -1},
    "position": {"heavy": 1, "balanced": 0, "light": -1},
    "hunch": {"up": 1, "none": 0, "down": -1},
    "crowd": {"buying": 1, "split": 0, "selling": -1},
}
"""In prompt order. To follow a cue is to buy at 1 and sell at -1."""

Action = Literal["buy", "sell", "hold"]
ACTIONS: tuple[Action, ...] = ("buy", "sell", "hold")
DIRECTIONS = {"buy": 1, "sell": -1, "hold": 0}


def normalize_keywords(value: Any) -> Any:
    """Strip and lowercase a string or a dict of strings. Other types are left to validation."""
    if isinstance(value, dict):
        return {normalize_keywords(key): normalize_keywords(item) for key, item in value.items()}
    return value.strip().lower() if isinstance(value, str) else value
