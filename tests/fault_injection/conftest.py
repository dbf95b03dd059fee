import lzma
import shutil
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the faults are injected with Linux's limits", allow_module_level=True)

from helpers.subprocess_runner import CommandProcess

import herdlab

SCENARIO = """
steps = 130
[[agents]]
archetype = "herder"
count = 10
[[agents]]
archetype = "noise"
count = 2
"""


@pytest.fixture(scope="session")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original_directory")
    (directory / "small.toml").write_text(SCENARIO)
    run = herdlab.run(directory / "small.toml", directory / "run.db")
    (directory / "packed.db.xz").write_bytes(lzma.compress(run.path.read_bytes(), preset=0))
    return directory


@pytest.fixture
def digest(original_directory):
    return herdlab.Run.open(original_directory / "run.db").digest


class Workspace:
    """A working directory with small.toml, run.db and packed.db.xz, and a temporary one."""

    def __init__(self, root, original_directory):
        self.directory = shutil.copytree(original_directory, root / "a déjà-vu ?#%20")
        self.temp_directory = root / "temp_directory"
        self.temp_directory.mkdir()
        self._initial_files = set(self.directory.iterdir())

    def __truediv__(self, name):
        return self.directory / name

    def write_file(self, name, text):
        (self / name).write_text(text, "utf-8")
        self._initial_files.add(self / name)

    def start(self, line, **faults):
        arguments = line.split() if isinstance(line, str) else line
        return CommandProcess(self.directory, self.temp_directory, arguments, **faults)

    def run(self, line, **faults):
        return self.start(line, **faults).wait()

    def list_new_files(self):
        """In the working directory and the temporary one, hidden files included."""
        paths = [*self.directory.rglob("*"), *self.temp_directory.rglob("*")]
        return {file.name for file in paths if file.is_file() and file not in self._initial_files}


@pytest.fixture
def workspace(tmp_path, original_directory):
    workspace = Workspace(tmp_path, original_directory)
    yield workspace
    workspace.directory.chmod(0o755)
