"""The rows on which the verdicts rest, and the reasons to give no verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from catebench.core.data import ExperimentData

MIN_HELD_OUT_FRACTION = 0.5  # of the identified rows; fewer do not represent the table


@dataclass(frozen=True)
class NotIdentified:
    """The arms do not overlap. `reason` is the message with which `CATE.ate` refuses."""

    reason: str


@dataclass(frozen=True)
class TooFewUnits:
    """An arm has a single row or cluster, so the sampling error is unknown."""


@dataclass(frozen=True)
class TooFewHeldOutRows:
    """The experiments that are large enough to split contain less than `MIN_HELD_OUT_FRACTION` of the rows."""


Abstention = NotIdentified | TooFewUnits | TooFewHeldOutRows


@dataclass(frozen=True)
class ExperimentSet:
    """The `indices` of some of a contrast's experiments, and their total `row_count`."""

    indices: list[int]
    row_count: int

    @classmethod
    def from_indices(cls, data: ExperimentData, indices: Sequence[int]) -> Self:
        """Count the rows that `data` has of the experiments `indices`."""
        return cls(list(indices), sum(len(data.experiment_rows[index]) for index in indices))

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class Scope:
    """Three nested sets of experiments.

    Attributes
    ----------
    requested : ExperimentSet
        The target, or else all experiments that have the treatment.
    identified : ExperimentSet
        Those whose arms overlap. The average effect rests on them.
    held_out : ExperimentSet
        Those that are also large enough to split. The scores of the model's predictions rest on them.
    """

    requested: ExperimentSet
    identified: ExperimentSet
    held_out: ExperimentSet

    @property
    def has_enough_held_out_rows(self) -> bool:
        """Whether the held-out rows can support a verdict on all identified experiments."""
        return bool(self.held_out) and self.held_out.row_count >= MIN_HELD_OUT_FRACTION * self.identified.row_count
