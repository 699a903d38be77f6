"""The arrays that a chain reads and writes.

The mean outcome is an offset plus a sum of terms. A term is a per-row multiplier (1, or the centered treatment) times
either one forest or one forest per experiment.

A slot is an index into the per-row arrays. Rows are ordered by experiment and then by multiplier, and each such group
is padded to whole SIMD vectors with slots that belong to no leaf. All rows of a vector therefore have the same weight.
"""

from typing import NamedTuple

import numpy as np

from catebench.trees.bart.heap import Tree
from catebench.trees.bart.moves import ScratchBuffers

TERM_DTYPE = np.dtype(
    [
        ("tree_count", np.int64),  # per forest
        ("forest_count", np.int64),
        ("first_tree", np.int64),  # an index into SamplerState.trees
        ("first_forest", np.int64),  # an index into SamplerState.local_scale and the stored forests
        ("first_leaf_block", np.int64),  # an offset into SamplerState.leaf_indices, in units of slot_count
        ("multiplier_index", np.int64),  # a row of SamplerInputs.multipliers
        ("usable_column_count", np.int64),  # the number of columns that have a cut point
        ("scale", np.float64),  # the standard deviation of a leaf value, or the median of its half-Cauchy prior
        ("concentration", np.float64),  # of the Dirichlet prior on the column weights; 0 keeps them equal
        ("learn_scale", np.bool_),
        ("per_experiment", np.bool_),  # one forest per experiment, each with a half-Cauchy factor on the scale
        ("stored", np.bool_),
    ],
    align=True,
)


class SamplerInputs(NamedTuple):
    """The data and the priors, which all chains share."""

    bins: np.ndarray  # uint8 (column_count, slot_count)
    y: np.ndarray  # float32 (slot_count,)
    row_mask: np.ndarray  # float32 (slot_count,): 1 for a row, 0 for padding
    multipliers: np.ndarray  # float32 (2, vector_count): never 0
    experiment_offsets: np.ndarray  # int64 (experiment_count + 1,): each experiment's first slot
    cluster_index: np.ndarray  # int64 (slot_count,): ascending across experiments; empty without clusters
    cluster_sizes: np.ndarray  # float64 (cluster_count,)
    cluster_offsets: np.ndarray  # int64 (experiment_count + 1,): each experiment's first cluster
    is_probit: bool
    noise_df: float  # nu, the degrees of freedom of the noise variance's prior
    noise_variance: np.ndarray  # float64 (experiment_count,): lambda, the scale of that prior
    terms: np.ndarray  # TERM_DTYPE (term_count,)
    split_probabilities: np.ndarray  # float64 (term_count, HEAP_SIZE)
    cut_counts: np.ndarray  # int64 (term_count, column_count)
    stored_column: int  # only the trees that split on this column are stored; LEAF stores all trees


class SamplerState(NamedTuple):
    """One chain's parameters and work arrays."""

    sweep_count: np.ndarray  # int64 (1,)
    trees: Tree  # (total_tree_count, HEAP_SIZE)
    leaf_indices: np.ndarray  # uint8, flat: each slot's leaf per tree, or 0 for padding; see `sweep.get_leaf_indices`
    fit: np.ndarray  # float32 (term_count, slot_count): the sum of a term's trees
    offset: np.ndarray  # float32 (slot_count,)
    scale: np.ndarray  # float64 (term_count,)
    local_scale: np.ndarray  # float64 (forest_count,): a factor on the term's scale
    column_weights: np.ndarray  # float64 (forest_count, column_count)
    cumulative_weights: np.ndarray  # float64 (forest_count, column_count)
    variance: np.ndarray  # float64 (experiment_count,): of a row's total error
    correlation: np.ndarray  # float64 (experiment_count,): of the errors within a cluster
    cluster_error: np.ndarray  # float64 (cluster_count + 1,): the error component that a cluster's rows share
    residual: np.ndarray  # float32 (slot_count,)
    weight: np.ndarray  # float32 (vector_count,)
    partial_residual: np.ndarray  # float32 (slot_count,): the residual plus the current term's fit
    scale_statistics: np.ndarray  # float64 (experiment_count, STATISTIC_COUNT): see `scales`
    column_statistics: np.ndarray  # float64 (2, column_count): see `scales.update_column_weights`
    scratch: ScratchBuffers


class DrawBuffer(NamedTuple):
    """Stored draws. Nodes are ordered by draw, then by forest, then by tree in preorder."""

    split_columns: np.ndarray  # int16 (capacity,): a node's split column, or LEAF
    node_values: np.ndarray  # float32 (capacity,): a split's cut, or a leaf's value
    node_counts: np.ndarray  # int64 (draw_count, forest_count): the number of nodes per forest
    variance: np.ndarray  # float64 (draw_count, experiment_count)
    scale: np.ndarray  # float64 (draw_count, term_count)
