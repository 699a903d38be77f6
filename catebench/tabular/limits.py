"""Size limits of a table. Each limit is checked before the work that it bounds."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from catebench.core.errors import CatebenchError

LIMITS = {
    "rows": 20_000_000,
    "covariates": 2_000,
    "categories": 1_000,
    "encoded columns": 5_000,  # each category is a column
    "cells": 1_000_000_000,  # rows times columns, both as read and as encoded
    "experiments": 5_000,
    "arms": 20,
}
_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def check_limit(limit_name: str, count: int, source_name: str = "the table", advice: str = "") -> None:
    """Raise `CatebenchError` if `count` exceeds a limit.

    Parameters
    ----------
    limit_name : str
        A key of `LIMITS`, which is also the unit in the message.
    count : int
        The actual size.
    source_name : str
        The subject of the message.
    advice : str
        A suffix for the message, with its leading punctuation.
    """
    if count > LIMITS[limit_name]:
        raise CatebenchError(
            f"{source_name} has {count:,} {limit_name}, over the limit of {LIMITS[limit_name]:,}{advice}"
        )


def get_memory_limit() -> float:
    """Return the bytes that this process may use: the least of the physical, address-space and container limits."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    with suppress(OSError, ValueError):  # the file holds "max" if there is no limit
        limits.append(int(_CGROUP_MEMORY_LIMIT_PATH.read_text()))
    return min(limit for limit in limits if limit > 0)
