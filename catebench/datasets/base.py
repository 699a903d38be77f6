"""The result of a DGP: observed data, and separately the true effects, which only scoring reads."""

from dataclasses import dataclass, replace

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData
from catebench.inference.splitting import draw_split_ranks, include_both_arms


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """Test units with their true effects.

    Parameters
    ----------
    x : float32 ndarray of shape (unit_count, feature_count) or (unit_count, channels, height, width)
        Covariates.
    experiment : int ndarray of shape (unit_count,)
        Experiment indices.
    effect : float64 ndarray of shape (unit_count,)
        True conditional average treatment effects.
    """

    x: np.ndarray
    experiment: np.ndarray
    effect: np.ndarray


@dataclass(frozen=True, eq=False)
class BenchmarkDataset:
    """One draw of a DGP.

    Parameters
    ----------
    train : ExperimentData
        The observed training data.
    labels : tuple of str
        One label per experiment.
    test : GroundTruth
        The units on which estimates are scored.
    source_name : str
        The name of the data source in tables, figures and runs.
    train_effect : float64 ndarray of shape (row_count,), optional
        The true effects of the training rows, for benchmarks that customarily report in-sample scores.
    """

    train: ExperimentData
    labels: tuple[str, ...]
    test: GroundTruth
    source_name: str
    train_effect: np.ndarray | None = None

    def split_holdout(self, fraction: float | None, seed: int) -> tuple["BenchmarkDataset", ExperimentData | None]:
        """Split off `fraction` of the training rows, stratified by experiment and arm.

        Returns
        -------
        dataset : BenchmarkDataset
            A copy with the remaining training rows.
        holdout : ExperimentData or None
            The removed rows, or None if `fraction` is None.
        """
        if fraction is None:
            return self, None
        ranks = draw_split_ranks(self.train, seed, streams.TUNING_HOLDOUT)
        train_mask = include_both_arms(self.train, ranks, ranks < 1 - fraction)
        train_effect = None if self.train_effect is None else self.train_effect[train_mask]
        return replace(self, train=self.train[train_mask], train_effect=train_effect), self.train[~train_mask]
