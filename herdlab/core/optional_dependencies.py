"""Checks for the optional dependencies."""

from importlib.util import find_spec

from herdlab.core.errors import InputError

MODULES_BY_EXTRA = {
    "cluster": ("distributed",),
    "learn": ("torch", "gymnasium", "torchrl"),
    "local": ("torch", "transformers", "llguidance", "psutil"),
}


def require_extra(extra: str, purpose: str) -> None:
    if missing := [module for module in MODULES_BY_EXTRA[extra] if not find_spec(module)]:
        hint = f'in the herdlab directory, run: pip install ".[{extra}]"'
        raise InputError(f"{purpose} needs {missing[0]}", hint=hint)
