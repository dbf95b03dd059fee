"""Paths of head files. No heavy import, so that an invalid path is refused at once."""

from os import PathLike
from pathlib import Path

from herdlab.core.errors import InputError
from herdlab.core.output_files import check_output, write_atomically

BUILTIN_HEAD_PATH = Path(__file__).with_name("head.safetensors")
"""The head that the forecast study saves."""


def check_head_path(path: str | PathLike[str], *, overwrite: bool) -> Path:
    if Path(path).suffix.lower() != ".safetensors":
        raise InputError("a head's name must end in .safetensors", context=path, hint="rename it")
    return check_output(path, overwrite=overwrite)


def write_head(content: bytes, path: str | PathLike[str], *, overwrite: bool) -> Path:
    target = check_head_path(path, overwrite=overwrite)
    with write_atomically(target) as temp_path:
        temp_path.write_bytes(content)
    return target
