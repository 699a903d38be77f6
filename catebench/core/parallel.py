"""The thread count of one fit, and a thread pool of that size."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from joblib import cpu_count

MIN_ROWS_FOR_THREADS = 5000  # on fewer rows, threads that call array operations mostly wait for the GIL

Result = TypeVar("Result")


def get_thread_count() -> int:
    """Return ``OMP_NUM_THREADS``, which launchers set per worker, or else the number of available cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() and int(limit) > 0 else cpu_count()


def iter_in_threads(function: Callable[[Any], Result], items: Sequence, parallel: bool = True) -> Iterator[Result]:
    """Yield ``function(item)`` for each of `items`, in order, computed in threads if `parallel`.

    `function` must not share a random generator between items, or its results would depend on the thread count.
    """
    if not parallel or len(items) < 2 or (thread_count := get_thread_count()) == 1:
        yield from map(function, items)
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            yield from pool.map(function, items)


def map_in_threads(function: Callable[[Any], Result], items: Sequence, parallel: bool = True) -> list[Result]:
    """Return the results of `iter_in_threads` as a list."""
    return list(iter_in_threads(function, items, parallel))
