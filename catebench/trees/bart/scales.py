"""Gibbs steps for a term's hyperparameters: the scale of its leaf values, and its column weights.

A scale is drawn twice, once given the leaf values and once given their ratio to it (interweaving, Yu and Meng 2011).
The first step alone mixes slowly when the data are uninformative, and the second alone when they are informative.
"""

import math

import numpy as np

from catebench.core.jit import jitable
from catebench.trees.bart.heap import LEAF, TreePrior, get_next_node, get_tree, has_available_cut, list_leaves
from catebench.trees.bart.layout import SamplerInputs, SamplerState

# The columns of SamplerState.scale_statistics, which has one row per forest of the current term.
LEAF_COUNT = 0
LEAF_SQUARE_SUM = 1
FIT_DOT_FIT = 2  # the weighted inner product of the forest's fit with itself
FIT_DOT_PARTIAL = 3  # the same with the partial residual
RESCALE_FACTOR = 4  # the output of `update_scales`
STATISTIC_COUNT = 5


@jitable
def draw_scale(
    scale: float,
    prior_median: float,
    leaf_count: float,
    relative_square_sum: float,
    fit_dot_fit: float,
    fit_dot_partial: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Redraw a scale that has a half-Cauchy prior.

    Parameters
    ----------
    scale, prior_median : float
        The current value, and the median of its prior.
    leaf_count : float
        The number of leaves with this scale.
    relative_square_sum : float
        The sum of their squared values, each divided by its current prior variance.
    fit_dot_fit, fit_dot_partial : float
        The weighted inner products of the fit with itself and with the partial residual.
    rng : Generator
        The chain's generator.

    Returns
    -------
    scale : float
        The new value.
    factor : float
        The caller must multiply the leaf values by it.
    """
    rate = rng.standard_exponential() / (1 / prior_median**2 + 1 / scale**2)
    scale = math.sqrt((relative_square_sum * scale**2 / 2 + rate) / rng.standard_gamma((leaf_count + 1) / 2))
    precision = fit_dot_fit + 2 * rng.standard_exponential() * scale**2 / (prior_median**2 + scale**2)
    factor = (fit_dot_partial + rng.standard_normal() * math.sqrt(precision)) / precision
    return scale * abs(factor), factor


@jitable
def update_scales(inputs: SamplerInputs, state: SamplerState, term_index: int, rng: np.random.Generator) -> None:
    """Redraw a term's scales given `state.scale_statistics`, and write each forest's `RESCALE_FACTOR` there."""
    term = inputs.terms[term_index]
    leaf_count = square_sum = fit_dot_fit = fit_dot_partial = 0.0
    for forest_index in range(term.forest_count):
        statistics = state.scale_statistics[forest_index]
        local_scale = state.local_scale[term.first_forest + forest_index]
        factor = 1.0
        if term.per_experiment:
            local_scale, factor = draw_scale(
                local_scale,
                1.0,
                statistics[LEAF_COUNT],
                statistics[LEAF_SQUARE_SUM] / (state.scale[term_index] * local_scale) ** 2,
                statistics[FIT_DOT_FIT],
                statistics[FIT_DOT_PARTIAL],
                rng,
            )
        state.local_scale[term.first_forest + forest_index] = local_scale
        statistics[RESCALE_FACTOR] = factor
        leaf_count += statistics[LEAF_COUNT]
        square_sum += statistics[LEAF_SQUARE_SUM] * (factor / (state.scale[term_index] * local_scale)) ** 2
        fit_dot_fit += statistics[FIT_DOT_FIT] * factor**2
        fit_dot_partial += statistics[FIT_DOT_PARTIAL] * factor
    if term.learn_scale:
        state.scale[term_index], factor = draw_scale(
            state.scale[term_index], term.scale, leaf_count, square_sum, fit_dot_fit, fit_dot_partial, rng
        )
        for forest_index in range(term.forest_count):
            state.scale_statistics[forest_index, RESCALE_FACTOR] *= factor


@jitable
def rescale_leaves(state: SamplerState, first_tree: int, tree_count: int, factor: float) -> None:
    """Multiply the leaf values of `tree_count` trees from `first_tree` by `factor`."""
    for tree_index in range(first_tree, first_tree + tree_count):
        tree = get_tree(state.trees, tree_index)
        for leaf in list_leaves(tree, state.scratch.leaves):
            tree.value[leaf] *= factor


@jitable
def update_column_weights(
    state: SamplerState,
    first_tree: int,
    tree_count: int,
    prior: TreePrior,
    concentration: float,
    rng: np.random.Generator,
) -> None:
    """Redraw the column weights in one forest's `prior`, given a Dirichlet prior on them (Linero 2018).

    A split chooses only among the columns with an available cut, which breaks conjugacy. A latent exponential waiting
    time per split, whose rate is the total weight of those columns, restores it.
    """
    split_counts = state.column_statistics[0]
    exhausted_time = state.column_statistics[1]  # the waiting time at splits where a column has no available cut
    split_counts[:] = exhausted_time[:] = 0
    total_time = 0.0
    exhausted_columns = state.scratch.prunable_nodes  # unused between tree updates
    for tree_index in range(first_tree, first_tree + tree_count):
        tree = get_tree(state.trees, tree_index)
        node = 1
        while node:
            column = tree.column[node]
            if column != LEAF:
                rate = prior.cumulative_weights[-1]
                exhausted_count = 0
                ancestor = node >> 1
                while ancestor:
                    ancestor_column = tree.column[ancestor]
                    is_exhausted = not has_available_cut(tree, prior, node, ancestor_column)
                    if is_exhausted and not contains_value(exhausted_columns[:exhausted_count], ancestor_column):
                        exhausted_columns[exhausted_count] = ancestor_column
                        rate -= prior.column_weights[ancestor_column]
                        exhausted_count += 1
                    ancestor >>= 1
                waiting_time = rng.standard_exponential() / max(rate, prior.column_weights[column])
                split_counts[column] += 1
                total_time += waiting_time
                for exhausted_column in exhausted_columns[:exhausted_count]:
                    exhausted_time[exhausted_column] += waiting_time
            node = get_next_node(node, column == LEAF)
    cumulative_weight = 0.0
    for column in range(len(prior.cut_counts)):
        if prior.cut_counts[column]:
            available_time = max(total_time - exhausted_time[column], 0.0)
            gamma_draw = rng.standard_gamma(concentration + split_counts[column])
            prior.column_weights[column] = gamma_draw / (1 + available_time) + 1e-100
        cumulative_weight += prior.column_weights[column]
        prior.cumulative_weights[column] = cumulative_weight


@jitable
def contains_value(values: np.ndarray, value: int) -> bool:
    """Return whether `value` occurs in `values`."""
    found = False
    for element in values:
        found |= element == value
    return found
