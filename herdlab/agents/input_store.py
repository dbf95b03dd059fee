"""The files that a run depends on. Each is read once and then stored in the run file."""

import json
from collections.abc import Callable, Container, Hashable, Mapping
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from herdlab.core.errors import InputError
from herdlab.core.messages import Message, Option
from herdlab.core.validation import read_text


class InputStore:
    """Serves `stored` inputs, and reads new ones from `directory`.

    A run file is untrusted, so the names in it are never looked up on disk: replay passes no
    `directory`, and a fork passes the names that the user typed as `allowed_names`.
    """

    def __init__(
        self,
        directory: Path | None = None,
        stored: Mapping[str, str] | None = None,
        allowed_names: Container[str] | None = None,
    ) -> None:
        self.contents = dict(stored or {})
        self.is_new_run = stored is None
        """False if the scenario was stored, and so must stay valid under any later check."""
        self.shared_objects: dict[Hashable, Any] = {}
        """Objects that the traders of one run share. They are not stored."""
        self._directory = directory
        self._allowed_names = allowed_names

    def disable_file_access(self) -> None:
        """Refuse to read further files, because they would be missing from the run file."""
        self._directory = None

    def read_text(self, name: str, builtin: Traversable | None = None) -> str:
        """Return the text of `builtin` if it exists, else of the file `name`."""
        if name not in self.contents:
            path = self._resolve_path(name)
            text = builtin.read_text("utf-8") if builtin and builtin.is_file() else read_text(path)
            self.contents[name] = text
        return self.contents[name]

    def read_parsed(self, kind: str, name: str, parse: Callable[[Path], object]) -> Any:
        """Return `parse(path)`. The result is stored, so replay does not depend on the parser."""
        try:
            return self.get_or_compute(f"{kind}:{name}", lambda: parse(self._resolve_path(name)))
        except InputError as error:
            # The table options that a parser suggests cannot be set in a scenario.
            if any(isinstance(part, Option) for part in Message(error.hint or "").parts):
                error.hint = "save it as CSV with a plain header, and numbers like 1234.5"
            raise

    def can_read(self, kind: str, name: str) -> bool:
        """Return whether `read_parsed` has a stored result, or is allowed to open the file."""
        return f"{kind}:{name}" in self.contents or self._is_file_allowed(name)

    def get_or_compute(self, key: str, compute: Callable[[], object]) -> Any:
        """Return stored data that a later version of a library might compute differently."""
        if key not in self.contents:
            self.contents[key] = json.dumps(compute(), separators=(",", ":"))
        try:
            return json.loads(self.contents[key])
        except (ValueError, RecursionError):
            hint = "get a fresh copy"
            raise InputError(f"the stored input {key!r} is damaged", hint=hint) from None

    def _is_file_allowed(self, name: str) -> bool:
        is_listed = self._allowed_names is None or name in self._allowed_names
        return self._directory is not None and is_listed

    def _resolve_path(self, name: str) -> Path:
        if self._directory is None or not self._is_file_allowed(name):
            hint = "read files in `configure` or `setup`"
            raise InputError(f"{name!r} is not among the run's inputs", hint=hint)
        return self._directory / Path(name).expanduser()
