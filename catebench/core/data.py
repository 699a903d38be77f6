"""The observed data of one or more experiments, which is all that an estimator receives."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class ExperimentData:
    """Covariates, treatments and outcomes, with each row's experiment.

    Parameters
    ----------
    x : float32 ndarray of shape (row_count, feature_count) or (row_count, channels, height, width)
        Finite covariates.
    w : int8 ndarray of shape (row_count,)
        1 for treated, 0 for control.
    y : float64 ndarray of shape (row_count,)
        Observed outcomes.
    experiment : int ndarray of shape (row_count,)
        Experiment indices from 0 to ``experiment_count - 1``, each of which occurs.
    propensity : float64 ndarray of shape (row_count,), optional
        The probability of treatment, if the design fixes it.
    cluster : int ndarray of shape (row_count,), optional
        Labels of rows that were assigned together. No split separates a cluster.
    weight : float64 ndarray of shape (row_count,), optional
        Non-negative sampling weights, which define the population of every average. Learners ignore them.
    expansion_factor : float64 ndarray of shape (row_count,), optional
        The number of rows of the full data per row of this training fold. Choices that depend on the data's size use
        it, so that a fold's fit is the same method as the final fit.
    """

    x: np.ndarray
    w: np.ndarray
    y: np.ndarray
    experiment: np.ndarray
    propensity: np.ndarray | None = None
    cluster: np.ndarray | None = None
    weight: np.ndarray | None = None
    expansion_factor: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        arrays: list = [None if array is None else array[index] for array in self.to_arrays()]
        return type(self)(*arrays)

    def to_arrays(self) -> tuple:
        """Return the fields in the constructor's order."""
        return (
            self.x,
            self.w,
            self.y,
            self.experiment,
            self.propensity,
            self.cluster,
            self.weight,
            self.expansion_factor,
        )

    @cached_property
    def experiment_rows(self) -> list[np.ndarray]:
        """The row indices of each experiment."""
        return get_group_indices(self.experiment)

    @property
    def experiment_count(self) -> int:
        """The number of experiments."""
        return len(self.experiment_rows)

    @property
    def has_binary_outcome(self) -> bool:
        """Whether every outcome is 0 or 1."""
        return bool(((self.y == 0) | (self.y == 1)).all())

    @property
    def input_type(self) -> str:
        """``"table"`` or ``"images"``."""
        return "table" if self.x.ndim == 2 else "images"

    def pool_experiments(self) -> Self:
        """Return the same rows as a single experiment."""
        return replace(self, experiment=np.zeros(len(self), np.int32))

    def select_experiment(self, experiment_index: int) -> Self:
        """Return the rows of one experiment, renumbered as experiment 0."""
        return self[self.experiment_rows[experiment_index]].pool_experiments()

    def select_training_rows(self, row_indices: np.ndarray) -> Self:
        """Return the rows at `row_indices`, with the `expansion_factor` that preserves `get_full_row_counts`."""
        subset = self[row_indices]
        factors = self.get_full_row_counts()[subset.experiment] / np.bincount(subset.experiment)[subset.experiment]
        return replace(subset, expansion_factor=factors)

    def get_full_row_counts(self) -> np.ndarray:
        """Return each experiment's row count before `select_training_rows`, of shape (experiment_count,)."""
        return np.bincount(self.experiment, self.expansion_factor).round().astype(int)

    def make_rng(self, experiment_index: int, seed: int, stream: str) -> np.random.Generator:
        """Create a generator for one experiment that does not depend on the other experiments.

        Parameters
        ----------
        experiment_index : int
            The experiment, whose treatment vector enters the seed.
        seed : int
            The fit's seed.
        stream : str
            A constant of `catebench.core.streams`.
        """
        assignment = self.w[self.experiment_rows[experiment_index]].astype(np.int8).tobytes()
        return np.random.default_rng([seed, zlib.crc32(stream.encode()), zlib.crc32(assignment)])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts`, numbering each part's experiments after those of the previous part."""
        offsets = np.cumsum([0, *(part.experiment_count for part in parts)])
        renumbered = [replace(part, experiment=part.experiment + offsets[index]) for index, part in enumerate(parts)]
        arrays: list = [
            None if any(array is None for array in field_arrays) else np.concatenate(field_arrays)
            for field_arrays in zip(*(part.to_arrays() for part in renumbered), strict=True)
        ]
        return cls(*arrays)


def get_group_indices(group: np.ndarray, min_group_count: int = 0) -> list[np.ndarray]:
    """List the row indices of each group.

    Parameters
    ----------
    group : int ndarray of shape (row_count,)
        Non-negative group indices.
    min_group_count : int
        Pad the result with empty groups to this length.
    """
    ends = np.cumsum(np.bincount(group, minlength=min_group_count))
    return np.split(np.argsort(group, kind="stable"), ends[:-1])


def center_within_groups(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Subtract from `values` the mean of each row's `group`. Both have shape (row_count,)."""
    return values - (np.bincount(group, values) / np.maximum(np.bincount(group), 1))[group]


def sample_indices(row_count: int, max_count: int, seed: int) -> np.ndarray:
    """Sample at most `max_count` of the indices below `row_count`, without replacement and sorted."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_count, replace=False))


def get_content_order(x: np.ndarray, *columns: np.ndarray | None) -> np.ndarray:
    """Compute a pseudo-random row permutation that is invariant to the rows' order and units.

    Parameters
    ----------
    x : ndarray of shape (row_count, ...)
        Covariates.
    *columns : ndarray of shape (row_count,) or None
        Further columns that break ties.

    Returns
    -------
    int ndarray of shape (row_count,)
    """
    import pandas as pd

    key = np.zeros(len(x), np.int64)
    distinct_count = 1
    for column in (*x.reshape(len(x), -1).T, *columns):
        if column is not None and distinct_count < len(x):
            ranks, values = pd.factorize(column, sort=True)
            key, distinct_keys = pd.factorize(key * len(values) + ranks, sort=True)
            distinct_count = len(distinct_keys)
    return np.argsort(key, kind="stable")[np.random.default_rng(0).permutation(len(x))]
