"""Caching of a training phase together with its loss curves."""

from collections.abc import Callable
from typing import Any, TypeVar

from catebench.core.cache import get_or_compute
from catebench.core.progress import ProgressUpdate, report_progress, subscribe

T = TypeVar("T")


def get_or_compute_with_curves(make_key: Callable[[], str], compute: Callable[[], T]) -> T:
    """Like `get_or_compute`, but a cached result repeats the progress reports that `compute` made."""
    was_computed = False

    def compute_and_record() -> dict[str, Any]:
        nonlocal was_computed
        was_computed = True
        updates: list[ProgressUpdate] = []
        with subscribe(updates.append):
            value = compute()
        return {"value": value, "updates": [list(update) for update in updates]}

    record = get_or_compute(make_key, compute_and_record)
    if not was_computed:
        for phase, done, total, metrics in record["updates"]:
            report_progress(phase, done, total, **metrics)
    return record["value"]
