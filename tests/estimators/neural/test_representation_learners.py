"""TARNet, CFR and DragonNet, compared with their papers' objectives in plain PyTorch."""

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import nn
from torch.nn import functional

from catebench.api.methods import resolve_method
from catebench.estimators.neural.learners.cfr import compute_wasserstein_distance
from catebench.estimators.neural.transfers.none import NoTransfer

STEP_COUNT = 6
BATCH_SIZE = 32
WIDTH = 4


class ProblemSpy(NoTransfer):
    def fit(self, problem, previous_weights):
        self.problem = problem
        return super().fit(problem, previous_weights)


def make_network(input_shape, output_count):
    return nn.Sequential(nn.Linear(input_shape[0], 5), nn.Tanh(), nn.Linear(5, output_count))


def apply_head(module, arm, features):
    hidden, _, last = module.heads
    activations = functional.elu(features @ hidden.weight[arm] + hidden.bias.view(2, -1)[arm])
    return activations @ last.weight[arm, :, 0] + last.bias[arm]


def compute_paper_loss(learner, module, x, w, y, treated_fraction):
    features = functional.elu(module.representation(x))
    if learner != "dragonnet":
        features = functional.normalize(features) * WIDTH**0.5
    outcome = w * apply_head(module, 1, features) + (1 - w) * apply_head(module, 0, features)
    if learner == "dragonnet":
        propensity = module.propensity_head(features)[:, 0].sigmoid()
        targeted_outcome = outcome + module.epsilon * (w / propensity - (1 - w) / (1 - propensity))
        propensity_loss = functional.binary_cross_entropy(propensity, w)
        return functional.mse_loss(outcome, y) + 0.7 * propensity_loss + 0.4 * functional.mse_loss(targeted_outcome, y)
    row_weights = w / (2 * treated_fraction) + (1 - w) / (2 * (1 - treated_fraction))
    loss = (row_weights * (outcome - y) ** 2).mean()
    if learner == "cfr":
        unit_features = functional.normalize(features)
        loss = loss + 0.6 * 2 * (unit_features[w == 1].mean(0) - unit_features[w == 0].mean(0)).norm()
    return loss


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("tarnet", {}),
        ("cfr", {"distance": "mmd", "imbalance_penalty": 0.6}),
        ("dragonnet", {"normalize": False, "propensity_penalty": 0.7, "targeted_penalty": 0.4}),
    ],
)
def test_learner_descends_paper_objective(simulate, learner, settings):
    settings = settings | {"width": WIDTH, "head_penalty": 5.0, "representation_penalty": 2.0}
    settings |= {"steps": STEP_COUNT, "batch_size": BATCH_SIZE, "optimizer": "sgd", "learning_rate": 0.1}
    settings |= {"scheduler": "constant", "averaging": False, "early_stopping": False, "accelerator": "cpu"}
    estimator = resolve_method(learner, ProblemSpy(), network=make_network, **settings).build_estimator(0)
    problem = estimator.fit(simulate(sizes=(300, 200))[0]).transfer.problem
    data = problem.context.data

    module = estimator.learner.build_module(make_network, (3,))
    layers = problem.context.architecture.module_layers
    parameters = [module.get_parameter(spec.name) for layer in layers for spec in layer.parameters]
    nn.utils.vector_to_parameters(torch.cat([layer[0, 1, 0] for layer in problem.initialize_weights()]), parameters)
    optimizer = torch.optim.SGD(parameters, lr=0.1)
    for rows in problem.train_sampler.get_batches(0, STEP_COUNT, BATCH_SIZE)[:, 0, 1]:
        batch = (data.x[rows], data.columns["w"][rows], data.columns["y"][rows])
        loss = compute_paper_loss(learner, module, *batch, data.treated_fractions[1])
        for submodule, coefficient in ((module.heads, 5.0), (module.representation, 2.0)):
            loss = loss + coefficient / 200 * sum(layer.weight.square().sum() for layer in submodule[::2])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    actual = torch.cat([layer[0, 1, 0] for layer in estimator.role_weights_["mu"]])
    torch.testing.assert_close(actual, nn.utils.parameters_to_vector(parameters), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("learner", "transfer"), [("tarnet", "none"), ("cfr", "multi_head"), ("dragonnet", "warm")])
def test_learner_recovers_effect(simulate, learner, transfer):
    data, true_effects = simulate(sizes=(700, 600), sign=-1)
    estimator = resolve_method(learner, transfer, steps=50, hidden=[16], width=8, learning_rate=0.03).build_estimator(0)
    effects = estimator.fit(data).effect(data.x, data.experiment)
    assert np.mean((effects - true_effects) ** 2) < true_effects.var() / 2


def test_wasserstein_distance_approximates_optimal_assignment():
    points = np.random.default_rng(0).normal(size=(24, 3))
    points[12:] += 1
    costs = cdist(points[:12], points[12:])
    masses = torch.tensor(np.repeat([[1, 0], [0, 1]], 12, axis=1) / 12)
    actual = compute_wasserstein_distance(torch.tensor(points), *masses)
    assert actual == pytest.approx(costs[linear_sum_assignment(costs)].mean(), rel=0.07)


@pytest.mark.parametrize("distance", ["wasserstein", "mmd"])
def test_cfr_trains_on_batches_of_one_arm(simulate, distance):
    data, _ = simulate(sizes=(60,))
    estimator = resolve_method("cfr", distance=distance, steps=5, batch_size=1, hidden=[4]).build_estimator(0)
    assert np.isfinite(estimator.fit(data).effect(data.x, data.experiment)).all()
