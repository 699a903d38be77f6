"""The decorators that compile kernels with Numba.

Compiled code allocates nothing, which lets Numba omit reference counting. With it, passing arrays would cost more than
the work of a small function.
"""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable)

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def compile_cached(function: Function, **options: Any) -> Function:
    """Compile `function` with Numba's `options` on first use, and run it without the GIL.

    The result is cached on disk. If no cache directory is writable, each process compiles it again.
    """
    dispatcher = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # "no locator available"
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Like `compile_cached`, without reference counting."""
    # Numba detects changes only in the file that defines a function. The name is part of its cache key, so a checksum
    # in the name invalidates the cache when a callee in the same directory, or below it, changes.
    function.__qualname__ += f"_{_compute_source_checksum(Path(inspect.getfile(function)).parent):08x}"
    return compile_cached(function, **_OPTIONS)


def subroutine(function: Function) -> Function:
    """Compile `function` once, for the kernels that call it. It may contract products and reorder sums."""
    return cast(Function, register_jitable(fastmath={"contract", "reassoc"}, **_OPTIONS)(function))


def jitable(function: Function) -> Function:
    """Compile `function` into the kernels that call it. Called from Python, it runs uncompiled."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def always_inline(function: Function) -> Function:
    """Inline `function` in Numba's IR. Without reference counting, no other function may return an array slice."""
    return cast(Function, njit(inline="always")(function))


@cache
def _compute_source_checksum(directory: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(directory.rglob("*.py"))))
