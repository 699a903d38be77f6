"""Conversion of the training data and the priors to the arrays that the sampler reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catebench.core.data import get_group_indices
from catebench.trees.bart.heap import LEAF, compute_split_probabilities
from catebench.trees.bart.layout import TERM_DTYPE, SamplerInputs
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.bart.simd import VECTOR_WIDTH
from catebench.trees.binning import assign_bins

_MIN_NOISE_ROWS = 10  # a smaller experiment calibrates its noise prior on the rows of all experiments


class TrainingData(NamedTuple):
    """The rows that the sampler fits.

    Attributes
    ----------
    x : ndarray of shape (row_count, column_count)
        Covariates.
    y : ndarray of shape (row_count,)
        Standardized outcomes, or 0 and 1 if `binary`.
    binary : bool
        Whether to fit a probit model.
    experiment : int ndarray of shape (row_count,), optional
        Experiment indices.
    multiplier : ndarray of shape (row_count,), optional
        The factor of the `multiplied` terms. It has few distinct values, and is never 0.
    cluster : int ndarray of shape (row_count,), optional
        Labels of rows whose errors are correlated.
    """

    x: np.ndarray
    y: np.ndarray
    binary: bool
    experiment: np.ndarray | None = None
    multiplier: np.ndarray | None = None
    cluster: np.ndarray | None = None


def pad_row_count(row_count: int) -> int:
    """Round `row_count` up to a multiple of `VECTOR_WIDTH`."""
    return (row_count + VECTOR_WIDTH - 1) // VECTOR_WIDTH * VECTOR_WIDTH


def build_sampler_inputs(
    data: TrainingData, grid: np.ndarray, terms: Sequence[ForestPrior], noise: NoisePrior, stored_column: int = LEAF
) -> tuple[SamplerInputs, np.ndarray]:
    """Convert the data and the priors to the arrays of `catebench.trees.bart.layout`.

    Parameters
    ----------
    data : TrainingData
        The rows to fit.
    grid : ndarray of shape (column_count, cut_count)
        The result of `make_cut_grid`.
    terms : sequence of ForestPrior
        The terms of the mean.
    noise : NoisePrior
        The prior on each experiment's noise variance.
    stored_column : int
        Store only the trees that split on this column. `LEAF` stores all trees.

    Returns
    -------
    inputs : SamplerInputs
    row_slots : int64 ndarray of shape (row_count,)
        Each row's slot in `inputs`.
    """
    row_count = len(data.y)
    experiment_rows = [np.arange(row_count)] if data.experiment is None else get_group_indices(data.experiment)
    multiplier = np.ones(row_count) if data.multiplier is None else data.multiplier
    row_slots, experiment_offsets = _assign_slots(experiment_rows, multiplier)
    slot_count = experiment_offsets[-1]

    y, row_mask = np.zeros((2, slot_count), np.float32)
    y[row_slots] = data.y
    row_mask[row_slots] = 1
    multipliers = np.ones((2, slot_count // VECTOR_WIDTH), np.float32)
    multipliers[1, row_slots // VECTOR_WIDTH] = multiplier
    cut_counts = np.tile(np.isfinite(grid).sum(axis=1), (len(terms), 1))
    for term_index, term in enumerate(terms):
        if term.column_count is not None:
            cut_counts[term_index, term.column_count :] = 0
    cluster_index, cluster_sizes, cluster_offsets = _index_clusters(
        data.cluster, experiment_rows, row_slots, experiment_offsets
    )

    inputs = SamplerInputs(
        bins=assign_bins(data.x, grid, slot_count, row_slots),
        y=y,
        row_mask=row_mask,
        multipliers=multipliers,
        experiment_offsets=experiment_offsets,
        cluster_index=cluster_index,
        cluster_sizes=cluster_sizes,
        cluster_offsets=cluster_offsets,
        is_probit=bool(data.binary),
        noise_df=float(noise.df),
        noise_variance=_estimate_noise_scales(data, experiment_rows, noise),
        terms=_build_term_table(terms, cut_counts, len(experiment_rows)),
        split_probabilities=np.array([compute_split_probabilities(term.alpha, term.beta) for term in terms]),
        cut_counts=cut_counts,
        stored_column=stored_column,
    )
    return inputs, row_slots


def _assign_slots(experiment_rows: list[np.ndarray], multiplier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's slot, and `SamplerInputs.experiment_offsets`."""
    row_slots = np.empty(len(multiplier), np.int64)
    experiment_offsets = np.zeros(len(experiment_rows) + 1, np.int64)
    next_slot = 0
    for experiment_index, row_indices in enumerate(experiment_rows):
        for value in np.unique(multiplier[row_indices]):
            group_rows = row_indices[multiplier[row_indices] == value]
            row_slots[group_rows] = next_slot + np.arange(len(group_rows))
            next_slot += pad_row_count(len(group_rows))
        experiment_offsets[experiment_index + 1] = next_slot
    return row_slots, experiment_offsets


def _estimate_noise_scales(data: TrainingData, experiment_rows: list[np.ndarray], noise: NoisePrior) -> np.ndarray:
    scales = np.ones(len(experiment_rows))
    if not data.binary:
        for experiment_index, row_indices in enumerate(experiment_rows):
            calibration_rows = row_indices if len(row_indices) >= _MIN_NOISE_ROWS else np.arange(len(data.y))
            scales[experiment_index] = noise.estimate_scale(data.x, data.y, calibration_rows)
    return scales


def _build_term_table(terms: Sequence[ForestPrior], cut_counts: np.ndarray, experiment_count: int) -> np.ndarray:
    table = np.zeros(len(terms), TERM_DTYPE)
    table["tree_count"] = [term.tree_count for term in terms]
    table["learn_scale"] = [term.learn_scale for term in terms]
    table["per_experiment"] = [term.per_experiment for term in terms]
    table["stored"] = [term.stored for term in terms]
    table["multiplier_index"] = [int(term.uses_multiplier) for term in terms]
    table["scale"] = [term.scale for term in terms]
    table["scale"] /= np.sqrt(table["tree_count"])
    table["usable_column_count"] = (cut_counts > 0).sum(axis=1)
    table["concentration"] = [term.sparsity or 0 for term in terms] / table["usable_column_count"].clip(1)
    table["forest_count"] = np.where(table["per_experiment"], experiment_count, 1)
    table["first_tree"] = _compute_offsets(table["forest_count"] * table["tree_count"])
    table["first_forest"] = _compute_offsets(table["forest_count"])
    table["first_leaf_block"] = _compute_offsets(table["tree_count"])
    return table


def _compute_offsets(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _index_clusters(
    cluster: np.ndarray | None, experiment_rows: list[np.ndarray], row_slots: np.ndarray, experiment_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `cluster_index`, `cluster_sizes` and `cluster_offsets` of `SamplerInputs`."""
    cluster_offsets = np.zeros(len(experiment_rows) + 1, np.int64)
    if cluster is None:
        return np.zeros(0, np.int64), np.zeros(0), cluster_offsets
    # Padding, and the rows of an experiment whose clusters are all singletons, belong to a dummy last cluster whose
    # error stays 0.
    cluster_index = np.full(experiment_offsets[-1], -1, np.int64)
    cluster_sizes: list[int] = []
    for experiment_index, row_indices in enumerate(experiment_rows):
        _, local_index, sizes = np.unique(np.asarray(cluster)[row_indices], return_inverse=True, return_counts=True)
        if sizes.max() > 1:
            cluster_index[row_slots[row_indices]] = len(cluster_sizes) + local_index
            cluster_sizes += sizes.tolist()
        cluster_offsets[experiment_index + 1] = len(cluster_sizes)
    return cluster_index, np.array(cluster_sizes, np.float64), cluster_offsets
