"""MAML, compared with Algorithm 2 of Finn et al. (2017) in plain PyTorch."""

import pytest
import torch
from torch.nn.functional import mse_loss

from catebench.api.methods import resolve_method
from catebench.estimators.neural.transfers.maml import MAML

BATCH_SIZE = 16
META_STEP_COUNT = 4
INNER_RATE = 0.2


def compute_loss(weights, data, rows):
    hidden, head = weights
    features = (data.x[rows] @ hidden[:, :-1].T + hidden[:, -1]).relu()
    return mse_loss(features @ head[0, :-1] + head[0, -1], data.columns["y"][rows])


@pytest.mark.parametrize("first_order", [False, True])
def test_meta_weights_match_algorithm_2(simulate, monkeypatch, first_order):
    problems = []
    pretrain = MAML.pretrain
    monkeypatch.setattr(MAML, "pretrain", lambda *arguments: problems.append(arguments[1]) or pretrain(*arguments))
    transfer = MAML(META_STEP_COUNT, inner_steps=2, inner_learning_rate=INNER_RATE, first_order=first_order)
    settings = {"hidden": [6], "batch_size": BATCH_SIZE, "scheduler": "constant", "early_stopping": False}
    estimator = resolve_method("t", transfer, accelerator="cpu", **settings).build_estimator(0).pretrain(simulate()[0])
    (problem,) = problems
    data = problem.context.data
    batches = problem.train_sampler.get_batches(0, 2 * META_STEP_COUNT, BATCH_SIZE)

    for arm in (0, 1):
        weights = [layer[arm, 0].requires_grad_() for layer in problem.initialize_weights(shared=True)]
        optimizer = torch.optim.Adam(weights, lr=0.01)
        for support, query in batches[:, arm].split(2):
            optimizer.zero_grad()
            for task in range(3):
                adapted = weights
                for _ in range(2):
                    loss = compute_loss(adapted, data, support[task])
                    gradients = torch.autograd.grad(loss, adapted, create_graph=not first_order)
                    adapted = [
                        layer - INNER_RATE * gradient for layer, gradient in zip(adapted, gradients, strict=True)
                    ]
                (compute_loss(adapted, data, query[task]) / 3).backward()
            optimizer.step()
        actual = [layer[arm, 0] for layer in estimator.pretrained_weights_[0]]
        torch.testing.assert_close(actual, weights, atol=1e-5, rtol=1e-4)
