"""Gradient clipping, compared with `torch.nn.utils`."""

import pytest
import torch

from catebench.nn.clipping import clip_gradients
from catebench.nn.config import MLP
from catebench.nn.roles import Stage, make_outcome_role

STAGE = Stage((make_outcome_role("mu0", arm=0), make_outcome_role("mu1", arm=1)))


@pytest.mark.parametrize("algorithm", ["norm", "value"])
@pytest.mark.parametrize("has_shared_trunk", [False, True])
def test_each_independent_network_is_clipped_alone(make_problem, algorithm, has_shared_trunk):
    generator = torch.Generator().manual_seed(0)
    role_scales = torch.tensor([0.01, 3])[:, None, None, None]  # only the second role exceeds the limit
    gradients = [
        torch.randn(2, experiment_count, 4, 5, generator=generator) * role_scales
        for experiment_count in (1 if has_shared_trunk else 3, 3)
    ]
    expected = [gradient.clone() for gradient in gradients]
    clip = torch.nn.utils.clip_grad_norm_ if algorithm == "norm" else torch.nn.utils.clip_grad_value_
    for role_index in range(2):
        for experiments in [slice(None)] if has_shared_trunk else range(3):
            parameters = [torch.zeros_like(layer[role_index, experiments]) for layer in expected]
            for parameter, layer in zip(parameters, expected, strict=True):
                parameter.grad = layer[role_index, experiments]
            clip(parameters, 0.5)

    clip_gradients(
        make_problem(STAGE, MLP(), (2,), gradient_clip_val=0.5, gradient_clip_algorithm=algorithm), gradients
    )
    torch.testing.assert_close(gradients, expected)
