"""Batched training, compared with the paper's algorithms written in torch.nn, autograd and torch.optim.Adam."""

import copy
import math
from itertools import count, islice

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

from catebench.api.methods import resolve_method
from catebench.estimators.neural.transfers.base import Transfer

BATCH_SIZE = 16
LEARNING_RATE = 0.01
EXPERIMENT_COUNT = 3
SETTINGS = {
    "hidden": [8, 6],
    "batch_size": BATCH_SIZE,
    "learning_rate": LEARNING_RATE,
    "warm_up": 0.1,
    "averaging": False,
    "early_stopping": False,
    "accelerator": "cpu",
}
SERIAL_REPTILE_SETTINGS = {
    "meta_batch": 1,
    "inner_steps": 3,
    "inner_rate": 1.0,
    "outer_rates": [0.25, 1.0],
    "adapt_rate": 1.0,
    "steps": 4,
}


class TransferSpy(Transfer):
    """Records the problem that `transfer` receives, and the weights that it returns."""

    def __init__(self, transfer):
        self.transfer = transfer
        self.independent = transfer.independent

    def pretrain(self, sources, previous_weights):
        raise NotImplementedError

    def finetune(self, targets, pretrained_weights):
        raise NotImplementedError

    def fit(self, problem, previous_weights):
        self.problem = problem
        self.pretrained_weights, self.weights = self.transfer.fit(problem, previous_weights)
        return self.pretrained_weights, self.weights


@pytest.fixture
def fit_with_spy(simulate):
    def fit(learner, transfer, **settings):
        estimator = resolve_method(learner, transfer, **SETTINGS | settings).build_estimator(seed=3)
        estimator.transfer = TransferSpy(estimator.transfer)
        return estimator.fit(simulate()[0]).transfer

    return fit


def build_module(weights, role_index=0, experiment_index=0):
    modules = []
    for layer in weights:
        member_layer = layer[min(role_index, len(layer) - 1), min(experiment_index, layer.shape[1] - 1)]
        linear = nn.Linear(member_layer.shape[1] - 1, member_layer.shape[0])
        linear.load_state_dict({"weight": member_layer[:, :-1], "bias": member_layer[:, -1]})
        modules += [linear, nn.ReLU()]
    return nn.Sequential(*modules[:-1], nn.Flatten(0))


def iter_batches(problem, experiment_index, arm=None):
    """Cycle through an experiment's rows in the order of `TensorData`."""
    data = problem.context.data
    row_indices = np.arange(data.offsets[experiment_index], data.offsets[experiment_index + 1])
    if arm is not None:
        row_indices = row_indices[data.w[row_indices] == arm]
    for start in count(0, BATCH_SIZE):
        batch = row_indices[np.arange(start, start + BATCH_SIZE) % len(row_indices)]
        yield data.x[batch], data.columns["w"][batch], data.columns["y"][batch]


def step_optimizer(optimizer, loss, learning_rate):
    optimizer.param_groups[0]["lr"] = learning_rate
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def get_learning_rate(step, step_count):
    return LEARNING_RATE * min(1, 10 * (step + 1) / step_count) * (1 + math.cos(math.pi * step / step_count)) / 2


def assert_modules_close(actual, expected):
    assert expected[-2].weight.abs().max() > 1e-3  # the head starts at zero, so this shows that it was trained
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=2e-5, rtol=1e-3)


def run_serial_reptile(meta_module, tasks, meta_step_count, inner_step_count=3, outer_rates=(0.25, 0.5, 1.0)):
    """Run lines 10-27 of Algorithm 11, or 7-23 of Algorithm 5, with the documented Adam state and decay."""
    inner_module = copy.deepcopy(meta_module)
    optimizer = torch.optim.Adam(inner_module.parameters(), betas=(0.0, 0.999))
    for step in range(meta_step_count):
        inner_module.load_state_dict(meta_module.state_dict())
        for x, _, y in islice(tasks[step % len(tasks)], inner_step_count):
            step_optimizer(optimizer, mse_loss(inner_module(x), y), LEARNING_RATE)
        for meta_layer, inner_layer, initial_rate in zip(meta_module[::2], inner_module[::2], outer_rates, strict=True):
            rate = initial_rate * (1 - step / meta_step_count)
            for old, new in zip(meta_layer.parameters(), inner_layer.parameters(), strict=True):
                old.data = rate * new.data + (1 - rate) * old.data
    return meta_module


@pytest.mark.parametrize("averaging", [False, True])
def test_batched_member_matches_separate_training(fit_with_spy, averaging):
    step_count = 30
    spy = fit_with_spy("t", "none", steps=step_count, averaging=averaging)
    for arm, experiment_index in np.ndindex(2, EXPERIMENT_COUNT):
        module = build_module(spy.problem.initialize_weights(), arm, experiment_index)
        optimizer = torch.optim.Adam(module.parameters())
        averaged = torch.optim.swa_utils.AveragedModel(
            module, avg_fn=lambda old, new, update_count: old + (new - old) * 5 / (update_count + 5)
        )
        for step, (x, _, y) in enumerate(islice(iter_batches(spy.problem, experiment_index, arm), step_count)):
            step_optimizer(optimizer, mse_loss(module(x), y), get_learning_rate(step, step_count))
            averaged.update_parameters(module)
        expected = averaged.module if averaging else module
        assert_modules_close(build_module(spy.weights, arm, experiment_index), expected)


@pytest.mark.parametrize("step_count", [1, 12])
def test_y_learner_matches_algorithm_4(fit_with_spy, step_count):
    spy = fit_with_spy("y", "none", steps=step_count)
    for experiment_index in range(EXPERIMENT_COUNT):
        modules = nn.ModuleList(
            build_module(spy.problem.initialize_weights(), role_index, experiment_index) for role_index in range(3)
        )
        optimizer = torch.optim.Adam(modules.parameters())
        for step, batch in enumerate(islice(iter_batches(spy.problem, experiment_index), step_count)):
            loss = 0
            for x, w, y in zip(*batch, strict=True):
                outputs = [module(x[None]) for module in modules]
                mu0, mu1, tau = outputs
                targets = (y, y + tau, mu1 - y) if w == 0 else (y - tau, y, y - mu0)
                loss += sum((output - target.detach()) ** 2 for output, target in zip(outputs, targets, strict=True))
            step_optimizer(optimizer, loss / BATCH_SIZE, get_learning_rate(step, step_count))
        for role_index, expected in enumerate(modules):
            assert_modules_close(build_module(spy.weights, role_index, experiment_index), expected)


def test_joint_training_matches_algorithm_6(fit_with_spy):
    step_count = 10
    spy = fit_with_spy("t", "joint_paper", steps=step_count)
    initial_weights = spy.problem.initialize_weights(shared=True)
    trunk = build_module(initial_weights)[:-2]
    modules = {}
    batches = {}
    for arm, experiment_index in np.ndindex(2, EXPERIMENT_COUNT):
        modules[arm, experiment_index] = nn.Sequential(*trunk, *build_module(initial_weights, arm)[-2:])
        batches[arm, experiment_index] = iter_batches(spy.problem, experiment_index, arm)
    optimizer = torch.optim.Adam(nn.ModuleList(modules.values()).parameters())
    for step in range(step_count):
        loss = 0
        for member, module in modules.items():
            x, _, y = next(batches[member])
            loss += mse_loss(module(x), y)
        step_optimizer(optimizer, loss, get_learning_rate(step, step_count))
    for member, expected in modules.items():
        assert_modules_close(build_module(spy.weights, *member), expected)


@pytest.mark.parametrize("meta_step_count", [1, 7])
def test_sf_reptile_matches_algorithm_11(fit_with_spy, meta_step_count):
    spy = fit_with_spy("t", "sf_reptile_paper", meta_steps=meta_step_count, **SERIAL_REPTILE_SETTINGS)
    for arm in (0, 1):
        tasks = [iter_batches(spy.problem, experiment_index, arm) for experiment_index in range(EXPERIMENT_COUNT)]
        initial_module = build_module(spy.problem.initialize_weights(shared=True), arm)
        expected = run_serial_reptile(initial_module, tasks, meta_step_count)
        assert_modules_close(build_module(spy.pretrained_weights, arm), expected)


@pytest.mark.parametrize("meta_step_count", [1, 9])
def test_mlrw_matches_algorithm_5(fit_with_spy, meta_step_count):
    spy = fit_with_spy("t", "mlrw_paper", meta_steps=meta_step_count, **SERIAL_REPTILE_SETTINGS)
    tasks = [iter_batches(spy.problem, *task) for task in np.ndindex(EXPERIMENT_COUNT, 2)]
    initial_module = build_module(spy.problem.make_outcome_problem().initialize_weights(shared=True))
    meta_module = run_serial_reptile(initial_module, tasks, meta_step_count)
    assert_modules_close(build_module(spy.pretrained_weights), meta_module)

    step_count = SERIAL_REPTILE_SETTINGS["steps"]
    for arm, experiment_index in np.ndindex(2, EXPERIMENT_COUNT):
        expected = copy.deepcopy(meta_module)
        optimizer = torch.optim.Adam(expected.parameters())
        for step, (x, _, y) in enumerate(islice(iter_batches(spy.problem, experiment_index, arm), step_count)):
            step_optimizer(optimizer, mse_loss(expected(x), y), get_learning_rate(step, step_count))
        assert_modules_close(build_module(spy.weights, arm, experiment_index), expected)
