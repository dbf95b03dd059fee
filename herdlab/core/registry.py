"""The plugin registry. Built-in archetypes, signals and detectors load through it too."""

import warnings
from importlib.metadata import entry_points
from typing import Generic, TypeVar

from herdlab.core.errors import InputError, describe_machine_error, suggest_name
from herdlab.core.plugin_files import MODULE_PREFIX, get_plugin_file

T = TypeVar("T")


class Registry(Generic[T]):
    """Plugins of one kind, by name.

    An installed package lists a module under the entry point group; importing it registers
    what it defines.
    """

    def __init__(self, kind: str, entry_point_group: str) -> None:
        self.kind = kind
        self._group = entry_point_group
        self._by_name: dict[str, dict[str, T]] = {}
        self._loaded = False

    def add(self, name: str, item: T) -> None:
        """Register `item`. A module may define a name again, as notebooks do."""
        # A plugin file that another one imports is still one module.
        self._by_name.setdefault(name, {})[item.__module__.removeprefix(MODULE_PREFIX)] = item

    def list_names(self) -> list[str]:
        self._load_installed()
        return sorted(self._by_name)

    def is_defined_outside_plugin_files(self, name: str) -> bool:
        """False also for a name from a plugin file, which may have been edited since."""
        self._load_installed()
        return not all(
            get_plugin_file(item.__module__) for item in self._by_name.get(name, {}).values()
        )

    def get(self, name: str) -> T:
        self._load_installed()
        if name not in self._by_name:
            raise InputError(
                f"unknown {self.kind} {name!r}", hint=suggest_name(name, self._by_name)
            )
        first, *duplicates = self._by_name[name].values()
        if duplicates:
            modules = " and ".join(self._by_name[name])
            raise InputError(f"{modules} each define the {self.kind} {name!r}", hint="rename yours")
        return first

    def _load_installed(self) -> None:
        if self._loaded:
            return
        self._loaded = True
        for entry in entry_points(group=self._group):
            try:
                entry.load()
            except Exception as error:
                # A broken package must not block the others, but herdlab's own is required.
                if describe_machine_error(error) and entry.name == "herdlab":
                    raise
                warnings.warn(
                    f"the {self.kind} plugin {entry.value} did not load: {error!r}", stacklevel=1
                )
