"""Python files that a user names as plugins, with the modules beside them that they import.

They run from their text, never from cached bytecode, which would miss an edit made within the
same second. The same text tells a sweep that the code has changed, and is sent to its workers.
"""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_loader
from pathlib import Path, PurePosixPath
from types import ModuleType

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line

MODULE_PREFIX = "herdlab_plugin_"


@dataclass(frozen=True)
class PluginFile:
    path: Path
    sources: dict[str, bytes]
    """The source of this file and its siblings, by path relative to its directory."""

    def load(self) -> None:
        """Execute it, which registers what it defines."""
        directory = self.path.absolute().parent
        siblings = {
            _to_module_name(name): (str(directory / name), source)
            for name, source in self.sources.items()
            if name != self.path.name
        }
        _sibling_loader.register(siblings)
        name, file = MODULE_PREFIX + self.path.stem, str(directory / self.path.name)
        _plugin_by_module.update(dict.fromkeys([name, *siblings], self))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = file
        try:
            exec(compile(self.sources[self.path.name], file, "exec"), vars(module))
        except Exception as error:
            raise InputError(
                f"{type(error).__name__}: {to_single_line(error)}",
                context=self._locate_error(error),
            ) from error

    def _locate_error(self, error: Exception) -> str:
        """The deepest line in the user's own files."""
        files = [self.path.parent / name for name in self.sources]
        paths = {str(file.absolute()): file for file in files}
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in paths:
                return f"{paths[frame.filename]}, line {frame.lineno}"
        return str(self.path)


class _SiblingLoader(SourceLoader):
    """Serves plugins' siblings to `import`. Other files in their directories are not importable."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, bytes]] = {}

    def register(self, modules: dict[str, tuple[str, bytes]]) -> None:
        """`modules` maps names to (path, source). If one has changed, all are imported again."""
        if any(self._modules.get(name, new) != new for name, new in modules.items()):
            for name in modules:
                sys.modules.pop(name, None)
        self._modules |= modules
        if modules and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def __contains__(self, name: str) -> bool:
        return name in self._modules

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_loader(fullname, self) if fullname in self else None

    def get_filename(self, fullname: str) -> str:
        return self._modules[fullname][0]

    def get_data(self, path: str) -> bytes:
        source = dict(self._modules.values()).get(path)
        return Path(path).read_bytes() if source is None else source


_sibling_loader = _SiblingLoader()
_plugin_by_module: dict[str, PluginFile] = {}


def load_plugin_file(path: str | Path) -> None:
    """Execute a Python file that the user named, which registers what it defines."""
    file = Path(path)
    if file.suffix != ".py" or not file.is_file():
        raise InputError("no such Python file", context=path, hint="name a plugin's .py file")
    sources = {file.name: file.read_bytes()}
    pending = list(sources.values())
    while pending:
        for name in _iter_imported_names(pending.pop()):
            new_sources = {
                k: v
                for k, v in _read_sibling_sources(file.parent, name).items()
                if k not in sources
            }
            sources |= new_sources
            pending += new_sources.values()
    PluginFile(file, sources).load()


def get_plugin_file(module: str) -> PluginFile | None:
    """The plugin file that `module` is, or that imports it from beside itself."""
    return _plugin_by_module.get(module)


def _iter_imported_names(source: bytes) -> Iterator[str]:
    # Executing it gives the better message.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _read_sibling_sources(directory: Path, name: str) -> dict[str, bytes]:
    """The text of the module or package `name` in `directory`, unless it would shadow another."""
    module, package = directory / f"{name}.py", directory / name
    if name == "herdlab" or not (module.is_file() or package.is_dir()):
        return {}
    if name not in _sibling_loader and (spec := find_spec(name)) and spec.origin:
        local_paths = (module.resolve(), (package / "__init__.py").resolve())
        if Path(spec.origin).resolve() not in local_paths:
            return {}
    files = [module] if module.is_file() else sorted(package.rglob("*.py"))
    sources = {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}
    # A worker has no directory to treat as a namespace package.
    packages = {parent for file in sources for parent in PurePosixPath(file).parents[:-1]}
    return {f"{parent}/__init__.py": b"" for parent in sorted(packages)} | sources


def _to_module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
