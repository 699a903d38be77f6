"""The result of one job of a sweep."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self


class JobStatus(StrEnum):
    """How a job ended. The console prints the value."""

    FINISHED = "finished"
    CACHED = "stored"  # every repeat was read from the result cache
    SKIPPED = "skipped"  # the config's parts cannot be combined
    FAILED = "failed"


@dataclass(frozen=True)
class JobResult:
    """What a worker reports to the process that launched the sweep.

    Parameters
    ----------
    name : str
        The run name, or the job's overrides if its config is invalid.
    status : JobStatus
        How the job ended.
    reason : str, optional
        The error message of a skipped or failed job.
    results : list of dict
        The rows of a benchmark job's ``results.csv``.
    config : dict, optional
        The validated config, if `results` may be reused while both digests below are unchanged.
    code_digest : str, optional
        The digest of the code that computed `results`.
    data_digests : list of str
        The digest of each repeat's data set.
    observed_loss : float, optional
        The held-out loss of a table job, which has no `results`.
    """

    name: str
    status: JobStatus
    reason: str | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    config: dict[str, Any] | None = None
    code_digest: str | None = None
    data_digests: list[str] = field(default_factory=list)
    observed_loss: float | None = None

    @property
    def mean_observed_loss(self) -> float:
        """The objective that a sweeper minimizes. Infinite for a job without that score."""
        if self.observed_loss is not None:
            return self.observed_loss
        losses = [record.get("observed_loss", math.inf) for record in self.results]
        return sum(losses) / len(losses) if losses else math.inf

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, for serialization as JSON."""
        return dict(vars(self))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Create an instance from the deserialized output of `to_dict`."""
        return replace(cls(**values), status=JobStatus(values["status"]))
