"""Caches for the results of repeats, and for the data sets and pretrained weights that repeats share."""

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import BaseFileLock, FileLock

from catebench.core.files import write_atomically


class MemoryCache:
    """An in-memory cache, for the values that the repeats of a single run share."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get_or_compute(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return the value of `key`, calling `compute` on a cache miss."""
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]


class ResultCache:
    """An on-disk cache that the workers of a sweep share.

    Writes are atomic. One worker computes a missing value, while the others that need it wait.

    Parameters
    ----------
    output_directory : Path
        The config's ``output_dir``.
    code_digest : str
        The digest of the code that computes the values. Each digest has its own entries.

    Attributes
    ----------
    directory : Path
        The location of the entries.
    computed_keys : list of str
        The keys whose values this instance computed.
    """

    def __init__(self, output_directory: Path, code_digest: str) -> None:
        self.directory = output_directory / "store" / code_digest
        self.computed_keys: list[str] = []

    def get_lock(self, key: str) -> BaseFileLock:
        """Return the interprocess lock of `key`, which the operating system releases if its holder is killed."""
        return FileLock(self.directory / "locks" / key)

    def get_or_compute(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return the value of `key`, calling `compute` on a cache miss.

        A value consists of arrays, bytes and JSON scalars, in any nesting of lists and dicts.
        """
        path = self.directory / f"{key}.npz"
        with self.get_lock(key):
            try:
                return _read_value(path)
            except (FileNotFoundError, BadZipFile, EOFError):  # never written, or truncated by a power failure
                value = compute()
            with write_atomically(path) as temporary_path:
                _write_value(value, temporary_path)
            self.computed_keys.append(key)
            return value


def _write_value(value: Any, path: Path) -> None:
    arrays: list[np.ndarray] = []

    def encode_leaf(leaf: np.ndarray | bytes) -> dict[str, str]:
        if isinstance(leaf, bytes):
            return {"__bytes__": base64.b64encode(leaf).decode()}
        arrays.append(leaf)
        return {"__array__": f"arr_{len(arrays) - 1}"}

    layout = json.dumps(value, default=encode_leaf).encode()
    with path.open("wb") as file:
        np.savez(file, *arrays, layout=np.frombuffer(layout, np.uint8))


def _read_value(path: Path) -> Any:
    with path.open("rb") as file, np.load(file) as arrays:

        def decode_object(encoded: dict[str, Any]) -> Any:
            if "__bytes__" in encoded:
                return base64.b64decode(encoded["__bytes__"])
            if "__array__" in encoded:
                return arrays[encoded["__array__"]]
            return encoded

        return json.loads(arrays["layout"].tobytes(), object_hook=decode_object)
