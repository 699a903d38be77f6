"""The autograd backend, compared with the fused one and with plain PyTorch loops."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from catebench.api.methods import resolve_method
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.estimators.neural.learners.t import TLearner
from catebench.estimators.neural.transfers.none import NoTransfer
from catebench.nn import backend
from catebench.nn.autograd.loss import LossEvaluator
from catebench.nn.modules import stack
from catebench.nn.roles import Stage, make_outcome_role
from catebench.nn.weights import ALL

STEP_COUNT = 8
BATCH_SIZE = 16
SETTINGS = {"steps": STEP_COUNT, "batch_size": BATCH_SIZE, "accelerator": "cpu"}
PLAIN_SETTINGS = SETTINGS | {"averaging": False, "early_stopping": False, "warm_up": 0.0, "scheduler": "constant"}


def make_batch_norm_network(input_shape, output_count):
    return nn.Sequential(nn.Linear(input_shape[0], 6, False), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, output_count))


def make_dropout_network(input_shape, output_count, width=8):
    layers = [nn.Linear(input_shape[0], width), nn.LayerNorm(width), nn.Tanh(), nn.Dropout(0.3)]
    return nn.Sequential(*layers, nn.Linear(width, width), nn.Tanh(), nn.Linear(width, output_count))


class BranchingNetwork(nn.Module):
    """Its control flow depends on the data, which `vmap` does not support."""

    def __init__(self, input_shape, output_count):
        super().__init__()
        self.network = make_batch_norm_network(input_shape, output_count)

    def forward(self, x):
        return self.network(x if x.abs().max() > 0 else -x)


class ProblemSpy(NoTransfer):
    def fit(self, problem, previous_weights):
        self.problem = problem
        return super().fit(problem, previous_weights)


def estimate_effects(data, learner="t", transfer="none", **settings):
    estimator = resolve_method(learner, transfer, data.input_type, **SETTINGS | settings).build_estimator(0)
    return estimator.fit(data).effect(data.x, data.experiment)


def fit_with_spy(data, learner="t", **settings):
    estimator = resolve_method(learner, ProblemSpy(), **PLAIN_SETTINGS | settings).build_estimator(0)
    return estimator.fit(data), estimator.transfer.problem


def train_plain_module(problem, arm, experiment_index, make_optimizer, compute_loss, schedule=lambda step: 1):
    """Return one member of `make_batch_norm_network`, trained alone from the same weights on the same batches."""
    module = make_batch_norm_network((3,), 1)
    first_layer = problem.initialize_weights()[0][arm, experiment_index, 0]
    module[0].weight.data = first_layer[:18].view(6, 3).clone()
    nn.init.zeros_(module[3].weight)
    nn.init.zeros_(module[3].bias)
    optimizer = make_optimizer(module.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    data = problem.context.data
    for rows in problem.train_sampler.get_batches(0, STEP_COUNT, BATCH_SIZE)[:, arm, experiment_index]:
        optimizer.zero_grad()
        compute_loss(module(data.x[rows])[:, 0], data.columns["y"][rows]).backward()
        optimizer.step()
        scheduler.step()
    return module.eval()


def assert_matches_plain_loop(estimator, problem, data, predict=lambda output: output, **training):
    experiment_index = 1
    standardizer = estimator.standardizers_[experiment_index]
    x = data.x[:20]
    features = torch.tensor(standardizer.transform_covariates(x))
    mu0, mu1 = (predict(train_plain_module(problem, arm, experiment_index, **training)(features)) for arm in (0, 1))
    expected = (mu1 - mu0).detach().numpy()[:, 0] * standardizer.y_scale
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(estimator.effect(x, np.full(len(x), experiment_index)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("learner", "transfer"),
    [("s", "none"), ("y", "joint"), ("r", "multi_head"), ("x", "frozen"), ("t", "sf_reptile"), ("dr", "mlrw")],
)
def test_fused_backend_equals_autograd(simulate, monkeypatch, learner, transfer):
    settings = {"hidden": [8, 6]} | ({"meta_steps": 3, "inner_steps": 2} if transfer in ("sf_reptile", "mlrw") else {})
    data, _ = simulate(sizes=(120, 100))
    expected = estimate_effects(data, learner, transfer, **settings)
    monkeypatch.setattr(backend, "supports_fused", lambda problem: False)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(estimate_effects(data, learner, transfer, **settings), expected, atol=1e-5, rtol=1e-3)


def test_fused_cnn_equals_autograd(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 2, 9, 8)).astype(np.float32)
    w = rng.integers(2, size=120, dtype=np.int8)
    data = ExperimentData(x, w, w + x[:, 0, 4, 4], np.arange(120) % 2)
    settings = {"channels": [3, 4], "kernel": 3, "hidden": [8], "early_stopping": False}
    expected = estimate_effects(data, "s", **settings)
    monkeypatch.setattr(backend, "supports_fused", lambda problem: False)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(estimate_effects(data, "s", **settings), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "optimizer_class"),
    [
        ("adam", torch.optim.Adam),
        ("adamw", torch.optim.AdamW),
        ("radam", torch.optim.RAdam),
        ("rmsprop", torch.optim.RMSprop),
        ("sgd", torch.optim.SGD),
        ("momentum", partial(torch.optim.SGD, momentum=0.9)),
    ],
)
def test_batch_norm_member_matches_plain_loop(simulate, name, optimizer_class):
    data, _ = simulate()
    estimator, problem = fit_with_spy(data, network=make_batch_norm_network, optimizer=name, weight_decay=0.1)
    make_optimizer = partial(optimizer_class, weight_decay=0.1)
    assert_matches_plain_loop(estimator, problem, data, make_optimizer=make_optimizer, compute_loss=functional.mse_loss)


def test_custom_loss_and_scheduler_match_plain_loop(simulate):
    data, _ = simulate()
    loss = partial(functional.huber_loss, delta=0.2)
    estimator, problem = fit_with_spy(
        data, network=make_batch_norm_network, loss=partial(loss, reduction="none"), scheduler=lambda done: 0.1**done
    )
    training = {"make_optimizer": torch.optim.Adam, "schedule": lambda step: 0.1 ** (step / STEP_COUNT)}
    assert_matches_plain_loop(estimator, problem, data, compute_loss=loss, **training)


def test_cross_entropy_matches_plain_loop(simulate):
    data, _ = simulate()
    data = replace(data, y=(data.y > 1.5).astype(float))
    estimator, problem = fit_with_spy(data, network=make_batch_norm_network, loss="cross_entropy")
    outcomes = data.y[data.experiment == 1]
    offset = np.log(outcomes.mean() / (1 - outcomes.mean()))
    assert_matches_plain_loop(
        estimator,
        problem,
        data,
        predict=lambda output: (output + offset).sigmoid() / outcomes.std(),
        make_optimizer=torch.optim.Adam,
        compute_loss=lambda output, y: functional.binary_cross_entropy_with_logits(output + offset, (y > 0).float()),
    )


def test_module_without_vmap_support_matches_plain_loop(simulate):
    data, _ = simulate()
    estimator, problem = fit_with_spy(data, network=BranchingNetwork)
    assert not LossEvaluator(problem, ALL, 0).stack.uses_vmap[True]
    training = {"make_optimizer": torch.optim.Adam, "compute_loss": functional.mse_loss}
    assert_matches_plain_loop(estimator, problem, data, **training)


@pytest.mark.parametrize("factory", [make_dropout_network, make_batch_norm_network])
@pytest.mark.parametrize("transfer", ["multi_head", "joint"])
def test_sequential_members_equal_vectorized_members(simulate, monkeypatch, factory, transfer):
    data, _ = simulate()
    expected = estimate_effects(data, "t", transfer, network=factory, early_stopping=False)
    monkeypatch.setattr(stack, "_MAX_MULTIPLICATIONS_FOR_VMAP", 0)
    actual = estimate_effects(data, "t", transfer, network=factory, early_stopping=False)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_dropout_is_independent_of_threads_and_other_experiments(simulate, monkeypatch):
    data, _ = simulate(sizes=(60,) * 6)
    settings = {"network": partial(make_dropout_network, width=192), "batch_size": 64, "early_stopping": False}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = estimate_effects(data, **settings)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    torch.manual_seed(1)
    np.testing.assert_array_equal(estimate_effects(data, **settings), expected)
    alone = estimate_effects(data.select_experiment(2), **settings)
    np.testing.assert_allclose(alone, expected[data.experiment == 2], atol=1e-3)


def test_dropout_masks_change_with_step(simulate):
    estimator, problem = fit_with_spy(simulate()[0], network=make_dropout_network)
    evaluator = LossEvaluator(problem, ALL, 0)
    layers = evaluator.stack.split_weights(estimator.role_weights_["mu0"])
    rows = problem.train_sampler.get_batches(0, 1, BATCH_SIZE)[0]
    first, repeated, second = (evaluator.compute_batch_losses(layers, rows, step)[0] for step in (0, 0, 1))
    assert torch.equal(first, repeated)
    assert (first != second).all()


def test_frozen_batch_norm_uses_stored_statistics(simulate):
    """With fixed statistics, a row's training output does not depend on the other rows of its batch."""
    estimator, problem = fit_with_spy(simulate()[0], network=make_batch_norm_network)
    evaluator = LossEvaluator(problem, ALL, frozen_count=1)
    layers = evaluator.stack.split_weights(estimator.role_weights_["mu0"])
    rows = problem.train_sampler.get_batches(0, 1, BATCH_SIZE)[0]
    losses, buffers = evaluator.compute_batch_losses(layers, rows, 0)
    assert not buffers
    torch.testing.assert_close(losses, evaluator.evaluate_rows(layers, rows).mean(2))


def test_weight_decay_skips_parameters_without_gradient(simulate):
    def make_network(input_shape, output_count):
        return nn.Sequential(nn.Linear(3, 4).requires_grad_(False), nn.Tanh(), nn.Linear(4, output_count))

    estimator, problem = fit_with_spy(simulate()[0], network=make_network, weight_decay=1.0)
    assert torch.equal(estimator.role_weights_["mu0"][0], problem.initialize_weights()[0][:1])
    assert estimator.role_weights_["mu0"][1].any()


@pytest.mark.parametrize("transfer", ["none", "mlrw", "maml"])
def test_resumed_fit_equals_uninterrupted_fit(simulate, tmp_path, monkeypatch, transfer):
    from catebench.nn.loop import TrainingLoop

    def make_network(input_shape, output_count):
        return nn.Sequential(nn.Dropout(), make_batch_norm_network(input_shape, output_count))

    data, _ = simulate()
    settings = {"network": make_network, "early_stopping": False} | ({} if transfer == "none" else {"meta_steps": 6})
    expected = estimate_effects(data, "t", transfer, **settings)
    run_step = TrainingLoop.training_step
    start_steps = []

    def interrupt_once(self, stop_step):
        start_steps.append(self.step)
        if len(start_steps) == 3:
            raise InterruptedError
        return run_step(self, stop_step)

    monkeypatch.setattr(TrainingLoop, "training_step", interrupt_once)
    with pytest.raises(InterruptedError):
        estimate_effects(data, "t", transfer, checkpoint_directory=tmp_path, **settings)
    actual = estimate_effects(data, "t", transfer, checkpoint_directory=tmp_path, **settings)
    assert start_steps[3] == start_steps[2] > 0
    np.testing.assert_array_equal(actual, expected)


@dataclass
class PenalizedLearner(TLearner):
    penalty: object = None

    def make_stages(self, known_propensity):
        roles = (replace(make_outcome_role("mu0", 0), penalty=self.penalty), make_outcome_role("mu1", 1))
        return [Stage(roles)]


def test_penalty_with_boolean_indexing_equals_vectorized_penalty(simulate):
    data, _ = simulate()
    masked = PenalizedLearner(lambda outputs, columns: outputs["output"][columns.y > 0].sum())
    multiplied = PenalizedLearner(lambda outputs, columns: (outputs["output"] * (columns.y > 0)).sum())
    expected = estimate_effects(data, multiplied, early_stopping=False)
    np.testing.assert_allclose(estimate_effects(data, masked, early_stopping=False), expected, atol=1e-5)
    assert np.abs(expected - estimate_effects(data, early_stopping=False)).max() > 0.01


@pytest.mark.parametrize("loss", [functional.mse_loss, lambda output, target: (output > target).float()])
def test_reduced_or_nondifferentiable_loss_raises(simulate, loss):
    with pytest.raises(CatebenchError, match="one differentiable value per row"):
        estimate_effects(simulate()[0], loss=loss)


def test_cross_entropy_rejects_continuous_outcome(simulate):
    with pytest.raises(CatebenchError, match="needs a binary outcome"):
        estimate_effects(simulate()[0], loss="cross_entropy")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("learner", "transfer", "settings"),
    [
        ("t", "none", {"network": make_batch_norm_network}),
        ("y", "joint", {"network": BranchingNetwork}),
        ("dr", "mlrw", {"network": make_batch_norm_network, "meta_steps": 4}),
        ("t", "maml", {"network": make_batch_norm_network, "meta_steps": 4}),
        ("cfr", "multi_head", {}),
        ("dragonnet", "frozen", {"loss": "cross_entropy"}),
    ],
)
def test_cuda_agrees_with_cpu(simulate, learner, transfer, settings):
    data, _ = simulate()
    data = replace(data, y=(data.y > 0).astype(float))
    estimate = partial(estimate_effects, data, learner, transfer, early_stopping=False, **settings)
    np.testing.assert_allclose(estimate(accelerator="cuda"), estimate(), atol=2e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_dropout_is_seeded(simulate):
    estimate = partial(estimate_effects, simulate()[0], network=make_dropout_network, accelerator="cuda")
    expected = estimate()
    torch.manual_seed(1)
    np.testing.assert_array_equal(estimate(), expected)
