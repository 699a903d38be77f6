"""Bootstrap intervals for estimators without a posterior."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.params import clone
from catebench.core.progress import report_progress
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.meta.base import MetaEstimator
from catebench.estimators.meta.pooled import pool_without_confounding

DEFAULT_REPLICATES = 20
_MAX_BATCH_BYTES = 2**28  # of covariates, in one batch of replicates

# Fits a batch of replicates, given the index of its first replicate and its resampled data.
BatchFitter = Callable[[int, ExperimentData], Estimator]


def resample_clusters(data: ExperimentData, rng: np.random.Generator) -> ExperimentData:
    """Resample clusters (or rows) with replacement within each experiment and arm.

    Drawing n - 1 of n clusters makes the bootstrap variance of a mean unbiased (Rao and Wu 1988). Copies of a unit
    share a `cluster` label, so that no split within a fit separates them.
    """
    unit = np.arange(len(data))
    if data.cluster is not None:
        cluster = np.unique(data.cluster, return_inverse=True)[1]
        unit = np.unique(data.experiment.astype(np.int64) * len(data) + cluster, return_inverse=True)[1]
    unit_sizes = np.bincount(unit)
    treated_counts = np.bincount(unit, data.w)
    stratum = np.zeros(len(unit_sizes), np.int64)
    stratum[unit] = 3 * data.experiment
    stratum += (treated_counts > 0).astype(int) + (treated_counts == unit_sizes)  # all control, mixed, all treated
    stratum_sizes = np.bincount(stratum)
    draw_strata = np.repeat(np.arange(len(stratum_sizes)), stratum_sizes - (stratum_sizes > 1))
    positions = (np.cumsum(stratum_sizes) - stratum_sizes)[draw_strata] + rng.integers(stratum_sizes[draw_strata])
    copy_counts = np.bincount(np.argsort(stratum, kind="stable")[positions], minlength=len(unit_sizes))[unit]
    return replace(data, cluster=unit)[rng.permutation(np.repeat(np.arange(len(data)), copy_counts))]


def compute_minimum_standard_error(data: ExperimentData) -> float:
    """Compute the standard error of one experiment's difference of means, adjusted for covariates if they are few."""
    design = np.column_stack([data.w, 1 - data.w]).astype(np.float64)
    if data.x.ndim == 2 and 4 * data.x.shape[1] < len(data):
        design = np.column_stack([design, data.x - data.x.mean(axis=0)])
    residuals = data.y - design @ np.linalg.lstsq(design.T @ design, design.T @ data.y)[0]
    influence = residuals / np.where(data.w, data.w.sum(), data.w.sum() - len(data))
    if data.cluster is not None:
        influence = np.bincount(np.unique(data.cluster, return_inverse=True)[1], influence)
    return float(np.sqrt(influence @ influence * len(data) / max(len(data) - design.shape[1], 1)))


class BootstrapEstimator(MetaEstimator):
    """Adds intervals: the effect plus or minus a t quantile times the root mean square distance to its refits.

    That distance needs far fewer replicates than percentiles do. It is bounded below by the standard error of the
    experiment's average effect, because refits that all stop early at their initial weights agree with each other.

    Replicates are fitted on first use. If experiments are independent, replicates are fitted in batches, as additional
    experiments of one call, so that their networks train together.

    Parameters
    ----------
    estimator : Estimator
        The unfitted estimator, which receives all experiments.
    replicates : int
        The number of refits.
    seed : int
        Seeds the resampling.

    Attributes
    ----------
    estimator_ : Estimator
        The fit to the original data.
    """

    parameter_constraints: ClassVar = {"replicates": "integer >= 1"}
    storage_schema = StorageSchema(
        "meta/bootstrap",
        1,
        params=("estimator", "replicates", "seed"),
        state={
            "experiment_count": "experiment_count_",
            "batch_sizes": "batch_sizes_",
            "minimum_standard_errors": "minimum_standard_errors_",
        },
        children={"estimator": "estimator_", "batches": "batches_"},
    )

    def __init__(self, estimator: Estimator | None = None, replicates: int = DEFAULT_REPLICATES, seed: int = 0) -> None:
        super().__init__(estimator)
        self.replicates = replicates
        self.seed = seed

    def get_tags(self) -> EstimatorTags:
        """Add bootstrap intervals to the wrapped estimator's capabilities."""
        tags = self.estimator.get_tags()
        return replace(
            super().get_tags(),
            interval_method="bootstrap",
            independent=tags.independent,
            supports_adapt=tags.supports_adapt,
        )

    def fit(self, data: ExperimentData) -> Self:
        """Fit `estimator` to `data`, and defer the replicates."""
        return self._defer_replicates(clone(self.estimator).fit(data), data, self._fit_batch)

    def pretrain(self, sources: ExperimentData) -> Self:
        """Pretrain `estimator` on `sources`, and defer the replicates."""
        if self.get_tags().independent:
            return self
        return self._defer_replicates(clone(self.estimator).pretrain(sources), sources, self._pretrain_batch)

    def adapt(self, data: ExperimentData) -> Estimator:
        """Adapt the fit to `data`, and each replicate to a resample of `data`."""
        if self.get_tags().independent:
            return super().adapt(data)
        return clone(self)._defer_replicates(self.estimator_.adapt(data), data, self._adapt_batch)

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the effects of the fit to the original data."""
        return self.estimator_.effect(x, experiment)

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return bootstrap intervals, fitting the replicates if this is their first use."""
        effect = self.effect(x, experiment)
        squared_distance = np.zeros(len(x))
        for replicate_effect in self._iter_replicate_effects(x, experiment):
            squared_distance += (replicate_effect - effect) ** 2
        standard_error = np.sqrt(squared_distance / self.replicates).clip(self.minimum_standard_errors_[experiment])
        half_width = self._get_quantile(alpha) * standard_error
        return effect - half_width, effect + half_width

    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Apply the rule of `effect_interval` to each replicate's mean effect."""
        means = np.array([effect.mean() for effect in self._iter_replicate_effects(x, experiment)])
        standard_error = np.sqrt(np.mean((means - self.effect(x, experiment).mean()) ** 2))
        minimum = np.linalg.norm(np.bincount(experiment, self.minimum_standard_errors_[experiment])) / len(x)
        return float(self._get_quantile(alpha) * max(standard_error, minimum))

    def get_experiment_estimator(self, experiment_index: int) -> Estimator:
        """Return the estimator for `experiment_index` within the fit to the original data."""
        return self.estimator_.get_experiment_estimator(experiment_index)

    @property
    def batches_(self) -> list[Estimator]:
        """The fitted replicates. Batch ``i`` holds ``batch_sizes_[i]`` of them."""
        if self._pending is not None:
            self.batches_ = self._fit_replicates(*self._pending)
        return self._batches

    @batches_.setter
    def batches_(self, batches: list[Estimator]) -> None:
        self._batches = batches
        self._pending: tuple[ExperimentData, BatchFitter] | None = None

    def _get_quantile(self, alpha: float) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.replicates, 1 - alpha / 2))

    def _iter_replicate_effects(self, x: np.ndarray, experiment: np.ndarray) -> Iterator[np.ndarray]:
        indices = np.zeros(len(x), np.int32) if self.estimator.get_tags().pooled else experiment.astype(np.int32)
        for batch, batch_size in zip(self.batches_, self.batch_sizes_, strict=True):
            for replicate in range(batch_size):
                yield batch.effect(x, indices + replicate * self.experiment_count_)

    def _get_replicated_estimator(self) -> Estimator:
        # Replicates are pooled before they are batched, so that several fit into one batch.
        return self.estimator.get_params()["estimator"] if self.estimator.get_tags().pooled else self.estimator

    def _fit_batch(self, first_replicate: int, data: ExperimentData) -> Estimator:
        return clone(self._get_replicated_estimator()).fit(data)

    def _pretrain_batch(self, first_replicate: int, data: ExperimentData) -> Estimator:
        return clone(self._get_replicated_estimator()).pretrain(data)

    def _adapt_batch(self, first_replicate: int, data: ExperimentData) -> Estimator:
        return self.batches_[first_replicate].adapt(data)

    def _defer_replicates(self, fitted: Estimator, data: ExperimentData, fit_batch: BatchFitter) -> Self:
        self.estimator_ = fitted
        self.experiment_count_ = 1 if self.estimator.get_tags().pooled else data.experiment_count
        batch_size = 1
        if self._get_replicated_estimator().get_tags().independent:
            batch_size = max(_MAX_BATCH_BYTES // data.x.nbytes, 1)
        self.batch_sizes_ = [
            min(batch_size, self.replicates - start) for start in range(0, self.replicates, batch_size)
        ]
        experiments = map(data.select_experiment, range(data.experiment_count))
        self.minimum_standard_errors_ = np.array([compute_minimum_standard_error(part) for part in experiments])
        self._pending = (data, fit_batch)
        return self

    def _fit_replicates(self, data: ExperimentData, fit_batch: BatchFitter) -> list[Estimator]:
        def resample(replicate: int) -> ExperimentData:
            resampled = resample_clusters(data, np.random.default_rng([self.seed, replicate]))
            return pool_without_confounding(resampled) if self.estimator.get_tags().pooled else resampled

        batches = []
        start = 0
        for batch_size in self.batch_sizes_:
            resampled = ExperimentData.concatenate([resample(start + offset) for offset in range(batch_size)])
            batches.append(fit_batch(start, resampled))
            start += batch_size
            report_progress("bootstrap", start, self.replicates)
        return batches
