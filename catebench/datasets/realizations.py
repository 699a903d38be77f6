"""Benchmarks that consist of realizations: one table of covariates with many simulated outcomes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catebench.core.data import ExperimentData
from catebench.datasets.base import BenchmarkDataset, GroundTruth


class Realization(NamedTuple):
    """One simulation of the outcomes. `x` has shape (unit_count, feature_count), and the rest (unit_count,)."""

    x: np.ndarray
    w: np.ndarray
    y: np.ndarray
    effect: np.ndarray
    test_mask: np.ndarray


def draw_test_mask(unit_count: int, test_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a boolean mask of shape (unit_count,) that selects `test_fraction` of the units."""
    return rng.permutation(unit_count) < round(test_fraction * unit_count)


def combine_realizations(realizations: Sequence[Realization], source_name: str) -> BenchmarkDataset:
    """Build a data set named `source_name` with one experiment per realization, labeled from 1."""
    x, w, y, effect, test_mask = (np.concatenate(arrays) for arrays in zip(*realizations, strict=True))
    x = x.astype(np.float32)
    unit_counts = [len(realization.y) for realization in realizations]
    experiment = np.repeat(np.arange(len(realizations), dtype=np.int32), unit_counts)
    train_data = ExperimentData(x, w.astype(np.int8), y.astype(np.float64), experiment)[~test_mask]
    labels = tuple(str(index + 1) for index in range(len(realizations)))
    ground_truth = GroundTruth(x[test_mask], experiment[test_mask], effect[test_mask])
    return BenchmarkDataset(train_data, labels, ground_truth, source_name, train_effect=effect[~test_mask])
