"""The policy for rows without a treatment or an outcome."""

from typing import NamedTuple

import numpy as np

from catebench.tabular.values import Labels, format_value

MISSING_POLICIES = ("error", "drop")
DROP_ADVICE = (
    ": fill in those rows, or leave them out with dgp.missing=drop (missing='drop' in Python, --missing drop for adapt)"
)


class DroppedRows(NamedTuple):
    """The rows of one arm that ``missing="drop"`` left out.

    Attributes
    ----------
    arm : str or None
        The label of a treatment or of the control, or None for the rows without a treatment.
    dropped_count, row_count : int
        The number of dropped rows, and of the arm's rows before dropping.
    """

    arm: str | None
    dropped_count: int
    row_count: int


class LostRows(NamedTuple):
    """The dropped rows that lack only an outcome. The fields are those of `EncodedTable`."""

    x: np.ndarray
    arm: np.ndarray
    experiment: np.ndarray


def count_dropped_rows(treatments: Labels, dropped_mask: np.ndarray) -> tuple[DroppedRows, ...]:
    """Count the rows in `dropped_mask`, of shape (row_count,), for each label of `treatments`."""
    arms = [*treatments.names, None]
    codes = treatments.codes % len(arms)  # the code -1 becomes the last
    row_counts = np.bincount(codes, minlength=len(arms)).tolist()
    dropped_counts = np.bincount(codes[dropped_mask], minlength=len(arms)).tolist()
    records = map(DroppedRows, arms, dropped_counts, row_counts)
    return tuple(record for record in records if record.row_count)


def describe_dropped_rows(dropped_rows: tuple[DroppedRows, ...]) -> str:
    """Describe a result of `count_dropped_rows` in one line."""
    counts = [
        f"{record.dropped_count:,} without a treatment"
        if record.arm is None
        else f"{record.dropped_count:,} of {record.row_count:,} in arm {format_value(record.arm)}"
        for record in dropped_rows
    ]
    return f"rows without a treatment or an outcome were dropped: {', '.join(counts)}"
