"""Protocols: which rows a method is fitted to, and for which experiments it predicts. They never see true effects."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.estimators.base import Estimator
from catebench.inference.splitting import draw_split_ranks


@dataclass(frozen=True)
class ProtocolFit:
    """A fitted estimator for one experiment at one sample size.

    Parameters
    ----------
    experiment_index : int
        The experiment's index in the protocol's data.
    train_rows : int ndarray of shape (train_row_count,)
        The indices, in the protocol's data, of the experiment's training rows.
    estimator : Estimator
        The fitted estimator, which consecutive fits may share.
    estimator_experiment_index : int
        The experiment's index in `estimator`.
    fit_seconds : float
        The fit time, divided equally among the fits that share `estimator`.
    """

    experiment_index: int
    train_rows: np.ndarray
    estimator: Estimator
    estimator_experiment_index: int
    fit_seconds: float


class _TargetSample(NamedTuple):
    experiment_index: int
    row_indices: np.ndarray


def fit_all_experiments(estimator: Estimator, data: ExperimentData, seed: int) -> Iterator[ProtocolFit]:
    """Fit `estimator` to all of `data`, and yield one fit per experiment. `seed` is unused."""
    start_time = perf_counter()
    estimator.fit(data)
    fit_seconds = (perf_counter() - start_time) / data.experiment_count
    for experiment_index, row_indices in enumerate(data.experiment_rows):
        yield ProtocolFit(experiment_index, row_indices, estimator, experiment_index, fit_seconds)


def fit_new_experiments(
    estimator: Estimator, data: ExperimentData, seed: int, sizes: Sequence[int], targets: int, groups: int
) -> Iterator[ProtocolFit]:
    """Hold target experiments out of pretraining, and yield one fit per target and sample size.

    Parameters
    ----------
    estimator : Estimator
        The unfitted estimator. Without the tag `supports_adapt`, it is refitted to the sources and each sample.
    data : ExperimentData
        All experiments.
    seed : int
        Seeds the nested samples of each target's rows.
    sizes : sequence of int
        The sample sizes, which are capped at the row count of the smallest target.
    targets : int
        The number of targets, which are the last experiments of `data`.
    groups : int
        The number of groups of targets. Each group is held out of one pretraining on all other experiments.
    """
    tags = estimator.get_tags()
    _validate_target_counts(targets, groups, data.experiment_count, needs_sources=not tags.independent)
    target_indices = np.arange(data.experiment_count - targets, data.experiment_count)
    # With a common cap, the score at each size is a mean over the same targets.
    max_size = min(len(data.experiment_rows[index]) for index in target_indices)
    sizes = sorted({min(size, max_size) for size in sizes})

    ranks = draw_split_ranks(data, seed, streams.LEARNING_CURVE_SIZES)
    fit_samples = _adapt_to_samples if tags.supports_adapt else _refit_per_sample
    for group in np.array_split(target_indices, groups):
        samples = [
            _TargetSample(int(index), _select_nested_sample(data, ranks, index, size))
            for index in group
            for size in sizes
        ]
        sources = []
        if not tags.independent:
            sources = [data.select_experiment(index) for index in range(data.experiment_count) if index not in group]
        yield from fit_samples(estimator, data, sources, samples)


def _validate_target_counts(targets: int, groups: int, experiment_count: int, needs_sources: bool) -> None:
    for name, value, maximum in (("targets", targets, experiment_count), ("groups", groups, targets)):
        if value > maximum:
            raise CatebenchError(f"protocol.{name}={value} is not valid for these experiments: expected 1 to {maximum}")
    if needs_sources and targets == experiment_count and groups == 1:
        raise IncompatibleConfigError(
            f"protocol.targets={targets} leaves no source experiment: decrease it, or increase protocol.groups"
        )


def _select_nested_sample(data: ExperimentData, ranks: np.ndarray, experiment_index: int, size: int) -> np.ndarray:
    """Return `size` row indices that include both arms. A larger sample contains every smaller one."""
    row_indices = data.experiment_rows[experiment_index]
    row_indices = row_indices[np.argsort(ranks[row_indices], kind="stable")]
    _, first_index_per_arm = np.unique(data.w[row_indices], return_index=True)
    is_first_of_arm = np.isin(np.arange(len(row_indices)), first_index_per_arm)
    return np.sort(row_indices[np.argsort(~is_first_of_arm, kind="stable")[:size]])


def _adapt_to_samples(
    estimator: Estimator, data: ExperimentData, sources: list[ExperimentData], samples: list[_TargetSample]
) -> Iterator[ProtocolFit]:
    sample_data = [data[sample.row_indices].pool_experiments() for sample in samples]
    start_time = perf_counter()
    if sources:
        estimator = copy(estimator).pretrain(ExperimentData.concatenate(sources))
    adapted = estimator.adapt(ExperimentData.concatenate(sample_data))
    fit_seconds = (perf_counter() - start_time) / len(samples)
    for sample_index, sample in enumerate(samples):
        yield ProtocolFit(sample.experiment_index, sample.row_indices, adapted, sample_index, fit_seconds)


def _refit_per_sample(
    estimator: Estimator, data: ExperimentData, sources: list[ExperimentData], samples: list[_TargetSample]
) -> Iterator[ProtocolFit]:
    for sample in samples:
        sample_data = data[sample.row_indices].pool_experiments()
        start_time = perf_counter()
        fitted = copy(estimator).fit(ExperimentData.concatenate([*sources, sample_data]))
        fit_seconds = perf_counter() - start_time
        yield ProtocolFit(sample.experiment_index, sample.row_indices, fitted, len(sources), fit_seconds)
