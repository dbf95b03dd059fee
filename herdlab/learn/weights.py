"""Trained weights as safetensors, with versioned metadata. Needs no torch.

The file's one metadata entry, `herdlab`, is JSON: `kind`, `version`, and `about`, whose keys each
kind defines. Files are untrusted, so reading validates all of it.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from herdlab.core.array_types import AnyArray
from herdlab.core.errors import InputError, error_context
from herdlab.core.formatting import to_single_line
from herdlab.core.output_files import write_atomically
from herdlab.core.validation import M, validate_settings

Arrays = dict[str, AnyArray]


@dataclass(frozen=True)
class WeightsFormat(Generic[M]):
    kind: str
    version: int
    metadata_type: type[M]
    max_bytes: int

    def serialize(self, metadata: M, arrays: Arrays) -> bytes:
        # One entry, because safetensors writes several in a random order.
        entry = {"kind": self.kind, "version": self.version}
        entry["about"] = metadata.model_dump(mode="json")
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return save(contiguous, {"herdlab": json.dumps(entry)})

    def deserialize(self, data: bytes) -> tuple[M, Arrays]:
        """The metadata, and arrays of finite numbers whose shapes the caller must check."""
        self._check_size(data)
        try:
            arrays = load(data)
        except (SafetensorError, LookupError, TypeError, ValueError):
            raise self.build_error("not a complete safetensors file of numeric arrays") from None
        try:
            # safetensors exposes metadata only for a file on disk.
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            entry = json.loads(header["__metadata__"]["herdlab"])
            kind, version, metadata = entry["kind"], entry["version"], entry["about"]
        except (LookupError, TypeError, ValueError, RecursionError):
            raise self.build_error(f"not a herdlab {self.kind}") from None
        if kind != self.kind:
            raise self.build_error(f"a {to_single_line(kind, 30)}, not a {self.kind}")
        if version != self.version:
            message = f"this herdlab reads a {self.kind} of version {self.version}"
            raise InputError(message, value=version, hint="upgrade herdlab")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise self.build_error("some weights are not finite")
        with error_context("its metadata"):
            return validate_settings(self.metadata_type, metadata), arrays

    def read_bytes(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                data = file.read(self.max_bytes + 1)
        except OSError as error:
            raise InputError(str(error.strerror), hint="check the path") from None
        self._check_size(data)
        return data

    def read(self, path: Path) -> tuple[M, Arrays]:
        with error_context(path):
            return self.deserialize(self.read_bytes(path))

    def write(self, path: Path, metadata: M, arrays: Arrays) -> None:
        """Replaces `path`, so call `check_output` first."""
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(self.serialize(metadata, arrays))

    def build_error(self, cause: str) -> InputError:
        return InputError(cause, hint=f"give the file of a trained {self.kind}")

    def _check_size(self, data: bytes) -> None:
        if len(data) > self.max_bytes:
            raise self.build_error(f"over the limit of {self.max_bytes:,} bytes for a {self.kind}")
