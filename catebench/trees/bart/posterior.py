"""Stored posterior draws of forests, and their evaluation at new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catebench.core.errors import CatebenchError
from catebench.core.jit import kernel
from catebench.core.storage import StorageSchema
from catebench.trees.bart.chain import OffsetFunction, SamplingSchedule, run_chains
from catebench.trees.bart.heap import LEAF, get_next_node
from catebench.trees.bart.inputs import TrainingData, build_sampler_inputs, pad_row_count
from catebench.trees.bart.passes import add_leaf_pair, move_rows
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.binning import assign_bins, make_cut_grid

MAX_COLUMN_COUNT = np.iinfo(np.int16).max
MAX_GIGABYTES = 32

_BYTES_PER_SAMPLER_TREE = 2e3
_BYTES_PER_STORED_TREE = 50.0  # approximately, at the peak while the draws are concatenated
_CORRUPT_TREES_MESSAGE = "the stored trees are damaged"


@dataclass(frozen=True, eq=False)
class TreePosterior:
    """Posterior draws of a sum of forests.

    Draws are ordered by chain. Forests are indexed by term, and within a term by experiment.

    Parameters
    ----------
    cut_grid : float64 ndarray of shape (column_count, cut_count)
        The cut points of each column.
    split_columns : int16 ndarray of shape (node_count,)
        The nodes of all trees in preorder: `LEAF`, or the column that the node splits on.
    node_values : float32 ndarray of shape (node_count,)
        A leaf's value, or the last bin that a split sends left.
    forest_ends : int64 ndarray of shape (draw_count, forest_count)
        The exclusive end index of each forest's nodes.
    noise_variances : float64 ndarray of shape (draw_count, experiment_count)
        The noise variance of each experiment.
    forest_scales : float64 ndarray of shape (draw_count, term_count)
        The prior standard deviation of each term's sum of trees.
    """

    cut_grid: np.ndarray
    split_columns: np.ndarray
    node_values: np.ndarray
    forest_ends: np.ndarray
    noise_variances: np.ndarray
    forest_scales: np.ndarray

    storage_schema = StorageSchema(
        "trees/posterior",
        1,
        state={
            "cut_grid": "cut_grid",
            "split_columns": "split_columns",
            "node_values": "node_values",
            "forest_ends": "forest_ends",
            "noise_variances": "noise_variances",
            "forest_scales": "forest_scales",
        },
    )

    def __post_init__(self) -> None:
        # Compiled code does not check bounds, so the arrays of a corrupt file must not reach it.
        boundaries = np.append(0, self.forest_ends)
        if not (
            self.split_columns.dtype == np.int16
            and self.node_values.dtype == np.float32
            and self.forest_ends.dtype == np.int64
            and boundaries[-1] == len(self.split_columns) == len(self.node_values)
            and (np.diff(boundaries) >= 0).all()
            and ((self.split_columns >= LEAF) & (self.split_columns < len(self.cut_grid))).all()
        ):
            raise CatebenchError(_CORRUPT_TREES_MESSAGE)

    @classmethod
    def sample(
        cls,
        data: TrainingData,
        terms: Sequence[ForestPrior],
        noise_prior: NoisePrior,
        max_cut_count: int,
        schedule: SamplingSchedule,
        seed: Sequence[int],
        offset: float | OffsetFunction = 0.0,
        stored_column: int = LEAF,
        phase: str | None = None,
    ) -> Self:
        """Run the sampler, and return its draws.

        Parameters
        ----------
        data : TrainingData
            The rows to fit.
        terms : sequence of ForestPrior
            The prior of each additive term of the mean.
        noise_prior : NoisePrior
            The prior of the noise variance.
        max_cut_count : int
            The maximum number of cut points per column.
        schedule : SamplingSchedule
            The number and length of the chains.
        seed : sequence of int
            The seed from which each chain's seed is derived.
        offset : float or callable
            A known part of the mean, or a function from a draw index to that part for each row.
        stored_column : int
            Store only the trees that split on this column. `LEAF` stores all trees.
        phase : str, optional
            The name under which progress is reported.
        """
        _validate_size(data, terms, schedule)
        grid = make_cut_grid(data.x, max_cut_count)
        inputs, row_slots = build_sampler_inputs(data, grid, terms, noise_prior, stored_column)
        draws = run_chains(inputs, row_slots, schedule, seed, offset, phase)
        forest_ends = draws.node_counts.cumsum().reshape(draws.node_counts.shape)
        forest_scales = draws.scale * np.sqrt([term.tree_count for term in terms])
        return cls(grid, draws.split_columns, draws.node_values, forest_ends, draws.variance, forest_scales)

    @property
    def draw_count(self) -> int:
        """The number of draws of all chains."""
        return len(self.forest_ends)

    @property
    def forest_count(self) -> int:
        """The number of forests per draw."""
        return self.forest_ends.shape[1]

    def compute_bins(self, x: np.ndarray) -> np.ndarray:
        """Convert covariates to the bin indices that `sum_forest` takes.

        Parameters
        ----------
        x : ndarray of shape (row_count, feature_count)
            Covariates. Trailing columns that `x` omits get bin 0.

        Returns
        -------
        uint8 ndarray of shape (column_count, padded_row_count)
        """
        row_count, feature_count = x.shape
        padded_row_count = pad_row_count(row_count)
        bins = np.zeros((len(self.cut_grid), padded_row_count), np.uint8)
        bins[:feature_count] = assign_bins(x, self.cut_grid[:feature_count], padded_row_count, slice(row_count))
        return bins

    def sum_forest(
        self, bins: np.ndarray, row_count: int, forest_index: int, draw_indices: range | None = None
    ) -> np.ndarray:
        """Sum the trees of one forest at each row.

        Parameters
        ----------
        bins : uint8 ndarray of shape (column_count, padded_row_count)
            The result of `bins`.
        row_count : int
            The number of rows without padding.
        forest_index : int
            The forest to evaluate.
        draw_indices : range, optional
            Consecutive draws. Defaults to all.

        Returns
        -------
        float32 ndarray of shape (len(draw_indices), row_count)
        """
        if draw_indices is None:
            draw_indices = range(self.draw_count)
        if forest_index >= self.forest_count or draw_indices.stop > self.draw_count:
            raise CatebenchError(_CORRUPT_TREES_MESSAGE)
        sums = np.zeros((len(draw_indices), bins.shape[1]), np.float32)
        _accumulate_forests(
            self.split_columns,
            self.node_values,
            self.forest_ends.ravel(),
            draw_indices.start * self.forest_count + forest_index,
            self.forest_count,
            bins,
            np.empty(bins.shape[1], np.uint8),
            sums,
        )
        return sums[:, :row_count]

    def merge_forests(self, groups: Sequence[Sequence[int]]) -> Self:
        """Merge each of `groups` of forest indices into one forest. Variances, scales and other forests are dropped."""
        selected = np.concatenate(groups)
        old_ends = self.forest_ends[:, selected]
        previous_forests = np.arange(self.draw_count)[:, None] * self.forest_count + selected - 1
        node_counts = old_ends - np.where(previous_forests < 0, 0, self.forest_ends.ravel()[previous_forests])
        new_ends = node_counts.cumsum().reshape(node_counts.shape)
        node_indices = np.arange(new_ends[-1, -1]) + np.repeat((old_ends - new_ends).ravel(), node_counts.ravel())
        last_forests = np.cumsum([len(group) for group in groups]) - 1
        empty = np.empty((self.draw_count, 0))
        return type(self)(
            self.cut_grid,
            self.split_columns[node_indices],
            self.node_values[node_indices],
            np.ascontiguousarray(new_ends[:, last_forests]),
            noise_variances=empty,
            forest_scales=empty,
        )


def _validate_size(data: TrainingData, terms: Sequence[ForestPrior], schedule: SamplingSchedule) -> None:
    row_count, column_count = data.x.shape
    if column_count > MAX_COLUMN_COUNT:
        raise CatebenchError(f"BART takes at most {MAX_COLUMN_COUNT:,} columns, not {column_count:,}")
    experiment_count = 1 if data.experiment is None else int(data.experiment.max()) + 1
    bytes_per_chain = 0.0
    for term in terms:
        forest_count = experiment_count if term.per_experiment else 1
        bytes_per_tree = _BYTES_PER_SAMPLER_TREE
        if term.stored:
            bytes_per_tree += _BYTES_PER_STORED_TREE * schedule.draw_count
        # A leaf index takes one byte per row and tree.
        bytes_per_chain += term.tree_count * (row_count + forest_count * bytes_per_tree)
    if (gigabytes := schedule.chain_count * bytes_per_chain / 1e9) > MAX_GIGABYTES:
        raise CatebenchError(
            f"this fit needs about {gigabytes:,.0f} GB, and the limit is {MAX_GIGABYTES}: "
            "use fewer trees, chains or rows, or fewer draws with a larger thin"
        )


@kernel
def _accumulate_forests(
    split_columns: np.ndarray,
    node_values: np.ndarray,
    forest_ends: np.ndarray,
    first_forest: int,
    stride: int,
    bins: np.ndarray,
    row_nodes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add forest ``first_forest + i * stride`` to ``sums[i]``. `row_nodes` is scratch space for heap indices."""
    for draw_index in range(len(sums)):
        forest_index = first_forest + draw_index * stride
        node = 0  # the heap index within the current tree, or 0 between trees
        index = forest_ends[forest_index - 1] if forest_index else 0
        while index < forest_ends[forest_index]:
            if node == 0:
                node = 1
                row_nodes[:] = node
            value = node_values[index]
            if split_columns[index] != LEAF:
                move_rows(row_nodes, node, node, bins[split_columns[index]], int(value), 2 * node, 2 * node + 1)
            elif node & 1 == 0 and index + 1 < len(split_columns) and split_columns[index + 1] == LEAF:
                # Sibling leaves share one pass over the rows.
                add_leaf_pair(row_nodes, sums[draw_index], node, value, node + 1, node_values[index + 1])
                node += 1
                index += 1
            else:
                add_leaf_pair(row_nodes, sums[draw_index], node, value, node, value)
            node = get_next_node(node, split_columns[index] == LEAF)
            index += 1
