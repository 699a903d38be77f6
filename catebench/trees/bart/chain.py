"""The state of a Markov chain, and chains' parallel execution."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from catebench.core import progress
from catebench.core.parallel import map_in_threads
from catebench.trees.bart.heap import HEAP_SIZE, LEAF, Tree
from catebench.trees.bart.layout import DrawBuffer, SamplerInputs, SamplerState
from catebench.trees.bart.moves import allocate_scratch_buffers
from catebench.trees.bart.scales import STATISTIC_COUNT
from catebench.trees.bart.simd import VECTOR_WIDTH
from catebench.trees.bart.sweep import initialize_leaf_indices, run_sweeps

_ROW_UPDATES_PER_STAGE = 1e9  # a fraction of a second between two progress reports
_TREE_OVERHEAD = 1000  # the fixed cost of updating a tree, in row updates
_CACHE_LINE_BYTES = 64

# Maps a draw index to a known component of each row's mean, of shape (row_count,).
OffsetFunction = Callable[[int], np.ndarray]


class SamplingStage(NamedTuple):
    """Consecutive sweeps of a chain that run between two progress reports."""

    draw_indices: range
    thin: int  # sweeps per draw
    learn_column_weights: bool
    is_burn_in: bool


@dataclass(frozen=True)
class SamplingSchedule:
    """The number and the length of the chains.

    Parameters
    ----------
    burn_in : int
        The number of initial sweeps to discard.
    draw_count : int
        The number of draws to keep per chain.
    chain_count : int
        The number of independent chains.
    thin : int
        The number of sweeps per kept draw.
    """

    burn_in: int
    draw_count: int
    chain_count: int = 1
    thin: int = 1

    def iter_stages(self, max_sweep_count: int) -> Iterator[SamplingStage]:
        """Split a chain into stages of at most `max_sweep_count` sweeps or one draw, without changing the draws."""
        # The column weights are fixed in the first half of the burn-in. Weights learned from trees that do not fit the
        # signal yet would trap the chain on the wrong columns.
        fixed_count = self.burn_in // 2
        for learn_column_weights, sweep_count in ((False, fixed_count), (True, self.burn_in - fixed_count)):
            for start in range(0, sweep_count, max_sweep_count):
                thin = min(max_sweep_count, sweep_count - start)
                yield SamplingStage(range(1), thin, learn_column_weights, is_burn_in=True)
        draws_per_stage = max(1, max_sweep_count // self.thin)
        for start in range(0, self.draw_count, draws_per_stage):
            draw_indices = range(start, min(start + draws_per_stage, self.draw_count))
            yield SamplingStage(draw_indices, self.thin, learn_column_weights=True, is_burn_in=False)


def _allocate_aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Allocate zeros that start on a cache line, so that no vector load spans an additional line."""
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    array: np.ndarray = buffer[start : start + byte_count].view(dtype).reshape(shape)
    return array


class Chain:
    """One Markov chain. Every tree starts as a single leaf with value 0.

    Parameters
    ----------
    inputs : SamplerInputs
        The data and the priors.
    rng : Generator
        The source of all random draws.

    Attributes
    ----------
    state : SamplerState
    """

    def __init__(self, inputs: SamplerInputs, rng: np.random.Generator) -> None:
        self.inputs = inputs
        self.rng = rng
        terms = inputs.terms
        slot_count = len(inputs.y)
        experiment_count = len(inputs.noise_variance)
        shape = (int(terms["forest_count"] @ terms["tree_count"]), HEAP_SIZE)
        column_weights = np.repeat(inputs.cut_counts > 0, terms["forest_count"], axis=0).astype(np.float64)
        self.state = SamplerState(
            sweep_count=np.zeros(1, np.int64),
            trees=Tree(np.full(shape, LEAF, np.int16), np.zeros(shape, np.uint8), np.zeros(shape, np.float32)),
            leaf_indices=_allocate_aligned((terms["tree_count"].sum() * slot_count,), np.uint8),
            fit=_allocate_aligned((len(terms), slot_count), np.float32),
            offset=np.zeros(slot_count, np.float32),
            scale=terms["scale"].copy(),
            local_scale=np.ones(terms["forest_count"].sum()),
            column_weights=column_weights,
            cumulative_weights=column_weights.cumsum(axis=1),
            variance=np.ones(experiment_count) if inputs.is_probit else inputs.noise_variance * 5,
            correlation=np.where(np.diff(inputs.cluster_offsets) > 0, 0.1, 0.0),
            cluster_error=np.zeros(len(inputs.cluster_sizes) + 1),
            residual=_allocate_aligned((slot_count,), np.float32),
            weight=np.zeros(slot_count // VECTOR_WIDTH, np.float32),
            partial_residual=_allocate_aligned((slot_count,), np.float32),
            scale_statistics=np.zeros((experiment_count, STATISTIC_COUNT)),
            column_statistics=np.zeros((2, len(inputs.bins))),
            scratch=allocate_scratch_buffers(),
        )
        initialize_leaf_indices(inputs, self.state)

    def sample(self, draw_count: int, thin: int = 1, learn_column_weights: bool = True) -> DrawBuffer:
        """Return the next `draw_count` draws. The other parameters are those of `run_sweeps`."""
        buffers = []
        remaining_count = draw_count
        while remaining_count:
            buffer = self._allocate_draw_buffer(remaining_count)
            stored_count = run_sweeps(self.inputs, self.state, self.rng, buffer, thin, learn_column_weights)
            buffers.append(_truncate_draws(buffer, stored_count))
            remaining_count -= stored_count
        return _concatenate_draws(buffers)

    def _allocate_draw_buffer(self, draw_count: int) -> DrawBuffer:
        """Allocate the nodes for one draw of full trees, plus up to 256 draws of small trees."""
        capacity = len(self.state.trees.column) * (HEAP_SIZE + 8 * min(draw_count, 256))
        return DrawBuffer(
            split_columns=np.empty(capacity, np.int16),
            node_values=np.empty(capacity, np.float32),
            node_counts=np.empty((draw_count, len(self.state.local_scale)), np.int64),
            variance=np.empty((draw_count, len(self.state.variance))),
            scale=np.empty((draw_count, len(self.state.scale))),
        )


def _truncate_draws(buffer: DrawBuffer, draw_count: int) -> DrawBuffer:
    node_count = buffer.node_counts[:draw_count].sum()
    return DrawBuffer(
        split_columns=buffer.split_columns[:node_count],
        node_values=buffer.node_values[:node_count],
        node_counts=buffer.node_counts[:draw_count],
        variance=buffer.variance[:draw_count],
        scale=buffer.scale[:draw_count],
    )


def _concatenate_draws(buffers: Sequence[DrawBuffer]) -> DrawBuffer:
    return DrawBuffer(*(np.concatenate(arrays) for arrays in zip(*buffers, strict=True)))


def run_chains(
    inputs: SamplerInputs,
    row_slots: np.ndarray,
    schedule: SamplingSchedule,
    seed: Sequence[int],
    offset: float | OffsetFunction,
    phase: str | None,
) -> DrawBuffer:
    """Run the chains of `schedule` in parallel threads.

    Parameters
    ----------
    inputs, row_slots
        The results of `build_sampler_inputs`.
    schedule : SamplingSchedule
        The number and the length of the chains.
    seed : sequence of int
        Each chain's seed is this sequence followed by the chain's index.
    offset : float or callable
        A known component of the mean. A function is evaluated before each draw, with that draw's index in the result.
    phase : str or None
        The name under which progress is reported. None reports no progress.

    Returns
    -------
    DrawBuffer
        The draws after the burn-in, ordered by chain.
    """
    chains = [Chain(inputs, np.random.default_rng([*seed, chain_index])) for chain_index in range(schedule.chain_count)]
    row_updates_per_sweep = inputs.terms["tree_count"] @ (len(inputs.y) + _TREE_OVERHEAD * inputs.terms["forest_count"])

    def run_stage(stage: SamplingStage, chain_index: int) -> DrawBuffer:
        chain = chains[chain_index]
        if not callable(offset):
            chain.state.offset[:] = offset
            return chain.sample(len(stage.draw_indices), stage.thin, stage.learn_column_weights)
        buffers = []
        for draw_index in stage.draw_indices:
            chain.state.offset[row_slots] = offset(chain_index * schedule.draw_count + draw_index)
            buffers.append(chain.sample(1, stage.thin, stage.learn_column_weights))
        return _concatenate_draws(buffers)

    buffers_by_stage = []
    sweep_count = 0
    for stage in schedule.iter_stages(max(1, int(_ROW_UPDATES_PER_STAGE / row_updates_per_sweep))):
        stage_buffers = map_in_threads(partial(run_stage, stage), range(schedule.chain_count))
        if not stage.is_burn_in:
            buffers_by_stage.append(stage_buffers)
        sweep_count += len(stage.draw_indices) * stage.thin
        if phase:
            progress.report_progress(phase, sweep_count, schedule.burn_in + schedule.draw_count * schedule.thin)
    buffers_by_chain = zip(*buffers_by_stage, strict=True)
    return _concatenate_draws([buffer for chain_buffers in buffers_by_chain for buffer in chain_buffers])
