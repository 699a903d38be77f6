"""Progress reports from long fits to their listeners, such as a progress bar or a loss log."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol


class ProgressUpdate(NamedTuple):
    """`done` of `total` units of `phase` are complete, with the current `metrics`."""

    phase: str
    done: int
    total: int
    metrics: dict[str, float]


class ProgressListener(Protocol):
    """A receiver of progress updates."""

    def __call__(self, progress: ProgressUpdate, /) -> None:
        """Handle one update."""


_listeners: ContextVar[tuple[ProgressListener, ...]] = ContextVar("listeners", default=())


def report_progress(phase: str, done: int, total: int, **metrics: float) -> None:
    """Report that `done` of `total` units of `phase` are complete. `metrics` become curves in MLflow."""
    for listener in _listeners.get():
        listener(ProgressUpdate(phase, done, total, metrics))


@contextmanager
def subscribe(listener: ProgressListener) -> Iterator[None]:
    """Pass every report made by this thread inside the block to `listener`."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
