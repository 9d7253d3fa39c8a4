"""The classes that flatc makes of a schema in the wheel. ExecuTorch's own way, through JSON, rounds floats."""

import functools
import importlib.resources
import re
import struct
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import flatbuffers

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.backends.blobs import UnreadableBlob
from pytest_etdebug.readers import internals

_ALIGNMENT = 64


class Schema:
    def __init__(self, package: str, root: str, backend: str) -> None:
        """``package`` holds the file ``schema.fbs``, whose root table is ``root``."""
        self._package, self._root, self._backend = package, root, backend

    @functools.cached_property
    def classes(self) -> ModuleType:
        schema = importlib.resources.files(self._package) / "schema.fbs"
        with tempfile.TemporaryDirectory() as folder, importlib.resources.as_file(schema) as path:
            try:
                internals.run_flatc(["--python", "--gen-object-api", "--gen-onefile", "-o", folder, str(path)])
            except internals.Incompatible as error:
                raise UnreadableBlob(error.reason) from error
            source = Path(folder, "schema_generated.py").read_text()
        # flatc defines a union's creator under one capitalization, and calls it under another.
        source = re.sub(r"\w+Creator\b", lambda name: name[0].lower(), source)
        module = ModuleType(f"{self._package}.schema")
        exec(source, vars(module))
        return module

    def name_in(self, enumeration: str, number: int) -> str | None:
        members = vars(getattr(self.classes, enumeration)).items()
        return next((name for name, own in members if own == number and not name.startswith("_")), None)

    def unpacked(self, blob: bytes, offset: int, size: int) -> Any:
        """The root table of the flatbuffer that lies there."""
        if len(data := blob[offset : offset + size]) < size:
            raise ETDebugError(f"{self._backend}'s serialized graph is truncated")
        if not getattr(getattr(self.classes, self._root), f"{self._root}BufferHasIdentifier")(data, 0):
            version = _identifier(data, 0).decode(errors="replace")
            raise UnreadableBlob(f"its version is {version!r}, which the installed ExecuTorch does not write")
        try:
            return getattr(self.classes, f"{self._root}T").InitFromPackedBuf(data)
        except (struct.error, TypeError, ValueError) as error:
            raise ETDebugError(f"{self._backend}'s serialized graph does not decode: {error}") from error


def repacked(root: Any, blob: bytes, offset: int) -> bytes:
    """A flatbuffer with the version of the one that lies there, padded so that what follows stays aligned."""
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), _identifier(blob, offset))
    packed = bytes(builder.Output())
    return packed + bytes(-len(packed) % _ALIGNMENT)


def numbers(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(map(int, vector))


def _identifier(data: bytes, offset: int) -> bytes:
    return bytes(flatbuffers.util.GetBufferIdentifier(data, offset))
