"""Memoization of expensive steps that several runs share, such as a simulation or a pretraining."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Cache(Protocol):
    """A store of computed values."""

    def get_or_compute(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return the value stored under `key`, calling `compute` and storing its result if there is none."""


_active_cache: ContextVar[Cache | None] = ContextVar("active_cache", default=None)


def compute_digest(*values: Any) -> str:
    """Hash arrays by their contents, and any other of `values` by its `repr`."""
    digest = hashlib.sha256()
    for value in values:
        if hasattr(value, "tobytes"):
            digest.update(repr((value.shape, value.dtype)).encode())
            digest.update(value.ravel().data)
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()[:20]


def get_or_compute(make_key: Callable[[], str], compute: Callable[[], T]) -> T:
    """Return the result of `compute`, from the active cache if there is one.

    Parameters
    ----------
    make_key : callable
        Returns a key that covers every input. It is called only within `use_cache`.
    compute : callable
        Returns arrays and plain values, in any nesting of lists and dicts.
    """
    cache = _active_cache.get()
    return compute() if cache is None else cache.get_or_compute(make_key(), compute)


@contextmanager
def use_cache(cache: Cache) -> Iterator[None]:
    """Make `cache` the active cache within the block."""
    token = _active_cache.set(cache)
    try:
        yield
    finally:
        _active_cache.reset(token)
