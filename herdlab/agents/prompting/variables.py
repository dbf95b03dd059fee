"""Placeholders in a persona's text: `$name` or `${name}`, where the name is a variable."""

import re
from collections.abc import Mapping
from functools import lru_cache

from herdlab.agents.prompting.persona import Persona

_PLACEHOLDER = re.compile(r"\$(?:(\w+)|\{([^{}$\n]{1,200})\})")


def normalize_name(name: str) -> str:
    """Return the key of a column or variable: lower case, with `_` for spaces and hyphens."""
    return "_".join(name.lower().replace("-", " ").split())


@lru_cache(maxsize=1024)
def list_placeholders(persona: Persona) -> frozenset[str]:
    texts = (persona.description, *(example.reason for example in persona.examples))
    matches = (match for text in texts for match in _PLACEHOLDER.finditer(text))
    return frozenset(normalize_name(match[1] or match[2]) for match in matches)


def substitute_variables(persona: Persona, variables: Mapping[str, object]) -> Persona:
    """Replace each placeholder that names a variable. All other text is left as written."""
    values = {normalize_name(name): str(value) for name, value in variables.items()}
    if not values.keys() & list_placeholders(persona):
        return persona

    def substitute_text(text: str) -> str:
        return _PLACEHOLDER.sub(lambda m: values.get(normalize_name(m[1] or m[2]), m[0]), text)

    examples = [
        e.model_copy(update={"reason": substitute_text(e.reason)}) for e in persona.examples
    ]
    description = substitute_text(persona.description)
    return persona.model_copy(update={"description": description, "examples": tuple(examples)})
