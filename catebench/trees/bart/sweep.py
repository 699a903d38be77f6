"""The Gibbs sweep over every tree of every term, and the storage of its draws.

`forest_index` counts the forests of one term, and `tree_index` the trees of one forest.
"""

import numpy as np

from catebench.core.jit import always_inline, jitable, kernel
from catebench.trees.bart.heap import HEAP_SIZE, LEAF, Tree, TreePrior, get_next_node, get_tree, list_leaves
from catebench.trees.bart.layout import DrawBuffer, SamplerInputs, SamplerState
from catebench.trees.bart.moves import ForestData, update_tree
from catebench.trees.bart.noise import reset_residual, update_noise
from catebench.trees.bart.passes import add_leaf_values
from catebench.trees.bart.scales import (
    FIT_DOT_FIT,
    FIT_DOT_PARTIAL,
    LEAF_COUNT,
    LEAF_SQUARE_SUM,
    RESCALE_FACTOR,
    rescale_leaves,
    update_column_weights,
    update_scales,
)
from catebench.trees.bart.simd import VECTOR_WIDTH, broadcast_f32, load, prefetch, store, sum_lanes

# A term's fit is recomputed from its trees after this many sweeps, so that float32 rounding errors do not accumulate.
RECOMPUTE_INTERVAL = 128


@kernel
def run_sweeps(
    inputs: SamplerInputs,
    state: SamplerState,
    rng: np.random.Generator,
    buffer: DrawBuffer,
    thin: int,
    learn_column_weights: bool,
) -> int:
    """Store a draw every `thin` sweeps, until `buffer` is full or the next draw might exceed its capacity.

    Parameters
    ----------
    inputs : SamplerInputs
        The data and the priors.
    state : SamplerState
        Updated in place.
    rng : Generator
        The chain's generator.
    buffer : DrawBuffer
        Receives the draws.
    thin : int
        The number of sweeps per draw.
    learn_column_weights : bool
        If False, the column weights keep their values.

    Returns
    -------
    int
        The number of draws stored.
    """
    node_count = 0
    for draw_index in range(len(buffer.node_counts)):
        if node_count + HEAP_SIZE * len(state.trees.column) > len(buffer.split_columns):
            return draw_index
        for _ in range(thin):
            state.sweep_count[0] += 1
            reset_residual(inputs, state, rng)
            for term_index in range(len(inputs.terms)):
                update_term(inputs, state, term_index, rng, learn_column_weights)
            for experiment_index in range(len(state.variance)):
                update_noise(inputs, state, experiment_index, rng)
        node_count = write_draw(inputs, state, buffer, draw_index, node_count)
    return len(buffer.node_counts)


@jitable
def update_term(
    inputs: SamplerInputs, state: SamplerState, term_index: int, rng: np.random.Generator, learn_column_weights: bool
) -> None:
    """Update the trees and the hyperparameters of one term.

    With multiplier b, a term is an ordinary forest fitted to ``residual / b`` with weights ``b ** 2 / variance``.
    """
    term = inputs.terms[term_index]
    fit = state.fit[term_index]
    residual = state.residual
    partial_residual = state.partial_residual
    multipliers = inputs.multipliers[term.multiplier_index]
    is_rescaled = term.learn_scale or term.per_experiment
    # Rescaling would amplify the rounding error of an incrementally updated fit.
    recomputes_fit = is_rescaled or state.sweep_count[0] % RECOMPUTE_INTERVAL == 0
    for experiment_index in range(len(state.variance)):
        precision = np.float32(1 / (state.variance[experiment_index] * (1 - state.correlation[experiment_index])))
        vector_start = inputs.experiment_offsets[experiment_index] // VECTOR_WIDTH
        vector_stop = inputs.experiment_offsets[experiment_index + 1] // VECTOR_WIDTH
        for vector_index in range(vector_start, vector_stop):
            i = vector_index * VECTOR_WIDTH
            multiplier = multipliers[vector_index]
            state.weight[vector_index] = precision * inputs.row_mask[i] * multiplier * multiplier
            store(residual, i, load(residual, i) * broadcast_f32(1 / multiplier))
            store(partial_residual, i, load(residual, i) + load(fit, i))

    for forest_index in range(term.forest_count):
        start, stop = get_slot_range(inputs, term_index, forest_index)
        global_forest_index = term.first_forest + forest_index
        first_tree = term.first_tree + forest_index * term.tree_count
        prior = TreePrior(
            inputs.split_probabilities[term_index],
            inputs.cut_counts[term_index],
            term.usable_column_count,
            state.column_weights[global_forest_index],
            state.cumulative_weights[global_forest_index],
        )
        leaf_precision = (state.scale[term_index] * state.local_scale[global_forest_index]) ** -2
        data = ForestData(
            inputs.bins, start, residual[start:stop], state.weight[start // VECTOR_WIDTH :], leaf_precision
        )
        for tree_index in range(term.tree_count):
            tree = get_tree(state.trees, first_tree + tree_index)
            leaf_indices = get_leaf_indices(inputs, state, term_index, forest_index, tree_index)
            prefetch(tree.column, HEAP_SIZE)  # the next tree's top nodes
            prefetch(tree.cut, HEAP_SIZE)
            prefetch(tree.value, HEAP_SIZE)
            update_tree(tree, leaf_indices, data, prior, state.scratch, rng)
        if learn_column_weights and term.concentration > 0:
            update_column_weights(state, first_tree, term.tree_count, prior, term.concentration, rng)
        if recomputes_fit:  # while the forest is still in the CPU cache
            recompute_fit(inputs, state, term_index, forest_index)

    if not recomputes_fit:
        for i in range(len(fit)):
            fit[i] = partial_residual[i] - residual[i]
    if is_rescaled:
        update_scales(inputs, state, term_index, rng)
        for forest_index in range(term.forest_count):
            start, stop = get_slot_range(inputs, term_index, forest_index)
            factor = state.scale_statistics[forest_index, RESCALE_FACTOR]
            forest_fit = fit[start:stop]
            rescale_leaves(state, term.first_tree + forest_index * term.tree_count, term.tree_count, factor)
            for i in range(len(forest_fit)):
                forest_fit[i] *= factor
    for vector_index in range(len(multipliers)):
        i = vector_index * VECTOR_WIDTH
        store(residual, i, broadcast_f32(multipliers[vector_index]) * (load(partial_residual, i) - load(fit, i)))


@jitable
def get_slot_range(inputs: SamplerInputs, term_index: int, forest_index: int) -> tuple[int, int]:
    """Return the start and the exclusive stop of one forest's slots."""
    stop_index = forest_index + 1 if inputs.terms[term_index].per_experiment else -1
    return inputs.experiment_offsets[forest_index], inputs.experiment_offsets[stop_index]


@always_inline
def get_leaf_indices(
    inputs: SamplerInputs, state: SamplerState, term_index: int, forest_index: int, tree_index: int
) -> np.ndarray:
    """Return a view of each slot's leaf in one tree.

    The arrays of a forest's trees are contiguous, so a prefetch past the end of one loads the next.
    """
    term = inputs.terms[term_index]
    start, stop = get_slot_range(inputs, term_index, forest_index)
    offset = term.first_leaf_block * len(inputs.y) + start * term.tree_count + tree_index * (stop - start)
    return state.leaf_indices[offset : offset + stop - start]


@kernel
def initialize_leaf_indices(inputs: SamplerInputs, state: SamplerState) -> None:
    """Assign every row to the root of every tree (node 1), and padding to no node (0)."""
    for term_index in range(len(inputs.terms)):
        for forest_index in range(inputs.terms[term_index].forest_count):
            row_mask = inputs.row_mask[get_slot_range(inputs, term_index, forest_index)[0] :]
            for tree_index in range(inputs.terms[term_index].tree_count):
                leaf_indices = get_leaf_indices(inputs, state, term_index, forest_index, tree_index)
                for i in range(len(leaf_indices)):
                    leaf_indices[i] = row_mask[i] > 0


@jitable
def recompute_fit(inputs: SamplerInputs, state: SamplerState, term_index: int, forest_index: int) -> None:
    """Recompute a forest's fit from its trees, and its row of `state.scale_statistics`."""
    term = inputs.terms[term_index]
    statistics = state.scale_statistics[forest_index]
    start, stop = get_slot_range(inputs, term_index, forest_index)
    fit = state.fit[term_index][start:stop]
    weight = state.weight[start // VECTOR_WIDTH :]
    partial_residual = state.partial_residual[start:stop]
    fit[:] = 0
    statistics[:] = 0
    for tree_index in range(term.tree_count):
        tree = get_tree(state.trees, term.first_tree + forest_index * term.tree_count + tree_index)
        leaves = list_leaves(tree, state.scratch.leaves)
        add_leaf_values(get_leaf_indices(inputs, state, term_index, forest_index, tree_index), fit, leaves, tree.value)
        statistics[LEAF_COUNT] += len(leaves)
        for leaf in leaves:
            statistics[LEAF_SQUARE_SUM] += np.float64(tree.value[leaf]) ** 2
    fit_dot_fit = fit_dot_partial = 0.0
    for vector_index in range(len(fit) // VECTOR_WIDTH):
        fit_vector = load(fit, vector_index * VECTOR_WIDTH)
        precision = np.float64(weight[vector_index])
        fit_dot_fit += precision * sum_lanes(fit_vector * fit_vector)
        fit_dot_partial += precision * sum_lanes(fit_vector * load(partial_residual, vector_index * VECTOR_WIDTH))
    statistics[FIT_DOT_FIT] = fit_dot_fit
    statistics[FIT_DOT_PARTIAL] = fit_dot_partial


@jitable
def write_draw(inputs: SamplerInputs, state: SamplerState, buffer: DrawBuffer, draw_index: int, node_count: int) -> int:
    """Append `state` to a `buffer` that holds `node_count` nodes, and return the new node count."""
    for experiment_index in range(len(state.variance)):
        buffer.variance[draw_index, experiment_index] = state.variance[experiment_index]
    for term_index in range(len(inputs.terms)):
        term = inputs.terms[term_index]
        buffer.scale[draw_index, term_index] = state.scale[term_index]
        for forest_index in range(term.forest_count):
            forest_start = node_count
            for tree_index in range(term.tree_count if term.stored else 0):
                tree = get_tree(state.trees, term.first_tree + forest_index * term.tree_count + tree_index)
                node_count = write_tree(tree, buffer, node_count, inputs.stored_column)
            buffer.node_counts[draw_index, term.first_forest + forest_index] = node_count - forest_start
    return node_count


@jitable
def write_tree(tree: Tree, buffer: DrawBuffer, node_count: int, required_column: int) -> int:
    """Append `tree` to `buffer` in preorder if any of its nodes has `required_column`. Return the new node count."""
    node = 1
    new_node_count = node_count
    has_required_column = False
    while node:
        column = tree.column[node]
        buffer.split_columns[new_node_count] = column
        buffer.node_values[new_node_count] = tree.value[node] if column == LEAF else np.float32(tree.cut[node])
        has_required_column |= column == required_column
        node = get_next_node(node, column == LEAF)
        new_node_count += 1
    return new_node_count if has_required_column else node_count
