"""The compiled kernel, compared with the PyTorch operations whose gradients `test_networks.py` checks."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from catebench.nn.batches import StepBlock
from catebench.nn.config import CNN, MLP
from catebench.nn.fused.batched import BatchedNetworks
from catebench.nn.fused.cpu import features
from catebench.nn.fused.cpu.networks import CompiledNetworks
from catebench.nn.roles import Role, Stage, make_outcome_role
from catebench.nn.weights import ALL

STEP_COUNT = 3
STAGES = {
    "arms": Stage((make_outcome_role("mu0", arm=0), make_outcome_role("mu1", arm=1))),
    "weighted": Stage((Role("tau", lambda columns: columns.y, lambda columns: 0.5 + columns.w),)),
    "coupled": Stage(
        (
            Role("mu", lambda columns: columns.y - columns.w * columns.tau),
            Role("tau", lambda columns: columns.y - columns.mu, lambda columns: 0.5 + columns.w),
        ),
        coupled=True,
    ),
}


def assert_backends_agree(problem, frozen_count, shared_axis_count, momentum=None):
    """Train both backends from random weights, whose hidden layers are shared along the last leading axes."""
    generator = torch.Generator().manual_seed(0)
    trunk_shape = (*problem.shape[: 2 - shared_axis_count], *[1] * shared_axis_count)
    weights = [
        torch.randn(
            *(problem.shape if index + 1 == problem.layer_count else trunk_shape),
            *(layer.output_count, layer.input_count + 1),
            generator=generator,
        )
        / layer.input_count**0.5
        for index, layer in enumerate(problem.context.architecture.layers)
    ]
    multipliers = np.linspace(0.5, 1, len(weights))[frozen_count:].tolist()
    block = StepBlock(
        problem.train_sampler.get_batches(0, STEP_COUNT, problem.context.network.batch_size),
        # With gradients near its epsilon, Adam neither ignores their scale nor amplifies their rounding errors.
        1e-7 * (0.5 + torch.rand(problem.shape, generator=generator)),
        torch.tensor([1e-3, 3e-3, 2e-3]),
        torch.tensor([1.0, 0.5, 0.3]),
    )
    sampler = problem.validation_sampler
    is_row = torch.arange(sampler.row_counts.max()) < torch.tensor(sampler.row_counts)[..., None]
    results = []
    for backend in (CompiledNetworks, BatchedNetworks):
        networks = backend(problem, ALL, weights[:frozen_count], weights[frozen_count:], multipliers, momentum)
        results.append(
            {
                "batch_losses": [networks.train_block(block) for _ in range(2)],
                "weights": [networks.get_weights(averaged) for averaged in (False, True)],
                "row_losses": [networks.compute_row_losses(sampler, averaged)[is_row] for averaged in (False, True)],
            }
        )
    assert (results[0]["weights"][0][0] - weights[frozen_count]).abs().max() > 1e-3
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-3)


@given(
    stage=st.sampled_from(list(STAGES)),
    feature_count=st.sampled_from([1, 7, 16, 37]),
    hidden=st.lists(st.sampled_from([5, 16, 23, 140]), min_size=1, max_size=3),
    batch_size=st.sampled_from([1, 7, 64, 101]),
    uses_treatment_input=st.booleans(),
    frozen_count=st.integers(0, 2),
    shared_axis_count=st.integers(0, 2),
    momentum=st.sampled_from([None, 0.0]),
)
def test_mlp_matches_pytorch(
    make_problem,
    stage,
    feature_count,
    hidden,
    batch_size,
    uses_treatment_input,
    frozen_count,
    shared_axis_count,
    momentum,
):
    problem = make_problem(STAGES[stage], MLP(hidden, batch_size=batch_size), (feature_count,), uses_treatment_input)
    assert_backends_agree(problem, min(frozen_count, len(hidden)), shared_axis_count, momentum)


@given(
    stage=st.sampled_from(list(STAGES)),
    channels=st.sampled_from([[4], [3, 18], [17, 5], [4, 3, 6]]),
    stride=st.integers(1, 2),
    batch_size=st.sampled_from([3, 19]),
    uses_treatment_input=st.booleans(),
    frozen_count=st.integers(0, 2),
    shared_axis_count=st.integers(0, 2),
)
def test_cnn_matches_pytorch(
    make_problem, stage, channels, stride, batch_size, uses_treatment_input, frozen_count, shared_axis_count
):
    network = CNN(hidden=[9], batch_size=batch_size, channels=channels, kernel=3, stride=stride)
    problem = make_problem(STAGES[stage], network, (2, 18, 15), uses_treatment_input)
    assert_backends_agree(problem, frozen_count, shared_axis_count)


@pytest.mark.parametrize(("step_count", "expected_layer_count"), [(1, 3), (100, 1)])
def test_frozen_layers_are_stored_only_if_rows_repeat(make_problem, step_count, expected_layer_count):
    problem = make_problem(STAGES["arms"], MLP([6, 5], steps=step_count, batch_size=8), (4,), True)
    inputs = features.prepare_inputs(problem, problem.initialize_weights(shared=True)[:2], problem.shape)
    assert len(inputs.architecture.layers) == expected_layer_count
    assert_backends_agree(problem, frozen_count=2, shared_axis_count=1)
