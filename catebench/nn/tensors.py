"""Experiment data as standardized, shuffled tensors on the training device."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from catebench.core import streams
from catebench.core.cache import compute_digest
from catebench.core.data import ExperimentData
from catebench.core.storage import StorageSchema

_MAX_VALUES_FOR_MOMENTS = 2**24  # enough to estimate a mean and a variance, with bounded memory


@dataclass(frozen=True)
class Standardizer:
    """The affine maps that standardize covariates and outcomes.

    Parameters
    ----------
    x_center : float32 ndarray of shape (feature_count,) or (1,)
        The mean of each column. Images have one mean for all pixels.
    x_inverse_scale : float32 ndarray of the same shape
        The reciprocal standard deviation. It is 0 for a constant column, whose weights are never trained.
    y_center, y_scale : float
        The outcome's mean and standard deviation. The scale of a constant outcome is 1.
    """

    x_center: np.ndarray
    x_inverse_scale: np.ndarray
    y_center: float
    y_scale: float

    storage_schema = StorageSchema(
        "neural/standardizer",
        1,
        state={
            "x_center": "x_center",
            "x_inverse_scale": "x_inverse_scale",
            "y_center": "y_center",
            "y_scale": "y_scale",
        },
    )

    @classmethod
    def from_data(cls, x: np.ndarray, y: np.ndarray) -> Self:
        """Estimate the moments of `x`, of shape (row_count, ...), and of `y`, of shape (row_count,)."""
        sample = x[:: math.ceil(x.size / _MAX_VALUES_FOR_MOMENTS)]
        axis = 0 if x.ndim == 2 else None
        center = np.atleast_1d(sample.mean(axis, dtype=np.float64))
        scale = np.atleast_1d(sample.std(axis, dtype=np.float64))
        inverse_scale = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
        return cls(center.astype(np.float32), inverse_scale.astype(np.float32), float(y.mean()), float(y.std()) or 1.0)

    def transform_covariates(self, x: np.ndarray) -> np.ndarray:
        """Standardize `x` to float32 of shape (row_count, feature_count). Images are flattened channels-last."""
        features = np.moveaxis(x, 1, -1).reshape(len(x), -1) - self.x_center
        features *= self.x_inverse_scale
        return features.astype(np.float32, copy=False)

    def transform_outcomes(self, y: np.ndarray) -> np.ndarray:
        """Standardize `y`, of shape (row_count,)."""
        return (y - self.y_center) / self.y_scale


class TensorData:
    """Rows grouped by experiment and shuffled within it, so that consecutive rows form a random batch.

    All row indices and masks in `catebench.nn` refer to this order.

    Parameters
    ----------
    source : ExperimentData
        The rows in their original order.
    standardizers : list of Standardizer
        One per experiment.
    seed : int
        The fit's seed.
    device : torch.device
        The device of the tensors.

    Attributes
    ----------
    source_indices : int ndarray of shape (row_count,)
        Each row's index in `source`.
    offsets : int ndarray of shape (experiment_count + 1,)
        The first row of each experiment, followed by the row count.
    x : float32 Tensor of shape (row_count, feature_count)
        The standardized covariates.
    w : int8 ndarray of shape (row_count,)
        The treatments, on the host.
    treated_fractions : list of float
        One per experiment.
    columns : dict of float32 Tensor of shape (row_count,)
        The attributes of `catebench.nn.roles.Columns`, by name.
    """

    def __init__(
        self, source: ExperimentData, standardizers: list[Standardizer], seed: int, device: torch.device
    ) -> None:
        self.source = source
        self.seed = seed
        self.device = device
        self._standardizers = standardizers
        shuffled_rows = [
            source.make_rng(experiment_index, seed, streams.BATCH_ORDER).permutation(row_indices)
            for experiment_index, row_indices in enumerate(source.experiment_rows)
        ]
        self.source_indices = np.concatenate(shuffled_rows)
        self.offsets = np.cumsum([0, *map(len, shuffled_rows)])
        self.w = source.w[self.source_indices]
        self.treated_fractions = [float(source.w[row_indices].mean()) for row_indices in shuffled_rows]

        x = np.empty((len(source), source.x[0].size), np.float32)
        y = np.empty(len(source))
        for experiment_index, (row_indices, standardizer) in enumerate(zip(shuffled_rows, standardizers, strict=True)):
            rows = self._get_experiment_slice(experiment_index)
            x[rows] = standardizer.transform_covariates(source.x.take(row_indices, axis=0))
            y[rows] = standardizer.transform_outcomes(source.y[row_indices])
        self.x = self.to_tensor(x)
        columns = {"y": y, "w": self.w, "treated_fraction": np.repeat(self.treated_fractions, np.diff(self.offsets))}
        if source.propensity is not None:
            columns["propensity"] = source.propensity[self.source_indices]
        self.columns = {name: self.to_tensor(column) for name, column in columns.items()}

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def digest(self) -> str:
        """A hash of the covariates, treatments, experiments, seed and device type, for cache keys."""
        return compute_digest(self.x.cpu().numpy(), self.w, self.offsets, self.seed, self.device.type)

    @cached_property
    def outcome_moments(self) -> Tensor:
        """The ``y_center`` and ``y_scale`` of each row's standardizer, of shape (2, row_count)."""
        moments = np.array([(standardizer.y_center, standardizer.y_scale) for standardizer in self._standardizers])
        return self.to_tensor(moments.repeat(np.diff(self.offsets), axis=0).T)

    @cached_property
    def experiment_row_counts(self) -> Tensor:
        """The number of rows in each row's experiment, of shape (row_count,)."""
        row_counts = np.diff(self.offsets)
        return self.to_tensor(row_counts.repeat(row_counts))

    def to_tensor(self, values: np.ndarray) -> Tensor:
        """Convert `values` to float32 on the device."""
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def get_row_indices(self, row_mask: np.ndarray) -> list[np.ndarray]:
        """List, per experiment, the indices of the rows that `row_mask`, of shape (row_count,), selects."""
        row_indices = np.flatnonzero(row_mask)
        return np.split(row_indices, np.searchsorted(row_indices, self.offsets[1:-1]))

    def _get_experiment_slice(self, experiment_index: int) -> slice:
        return slice(self.offsets[experiment_index], self.offsets[experiment_index + 1])
