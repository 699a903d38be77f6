import numpy as np
import pytest

from catebench.api.causal_bart import CausalBART
from catebench.api.methods import resolve_method
from catebench.benchmark.metrics import score_fits
from catebench.benchmark.protocols import fit_all_experiments
from catebench.core.data import ExperimentData
from catebench.core.tags import SamplesEffects
from catebench.datasets.base import BenchmarkDataset, GroundTruth
from catebench.datasets.ihdp import load_ihdp
from catebench.estimators.bayesian.bart import BARTLearner


def score_learner(dataset, learner, **settings):
    estimator = resolve_method(learner, **settings).build_estimator(0)
    return score_fits(dataset, fit_all_experiments(estimator, dataset.train, 0))


def test_fish_oil_example_matches_slides():
    x = np.repeat([[1, 40], [0, 50], [1, 60], [0, 70]], 2, axis=0).astype(np.float32)
    w = np.repeat([0, 0, 1, 1], 2).astype(np.int8)
    control_outcome = np.repeat([140, 150, 160, 170], 2)
    treated_outcome = np.repeat([135, 140, 155, 160], 2)
    y = np.where(w, treated_outcome, control_outcome).astype(float)
    experiment = np.zeros(8, int)
    ground_truth = GroundTruth(x, experiment, treated_outcome - control_outcome)
    dataset = BenchmarkDataset(ExperimentData(x, w, y, experiment), ("fish oil",), ground_truth, "slides")
    assert CausalBART().fit(y, w, X=x).summary().loc["raw_difference", "estimate"] == 12.5
    assert score_learner(dataset, "zero")["ate_error"].item() == 7.5
    assert score_learner(dataset, "constant")["ate_error"].item() == 12.5 + 7.5


def test_bart_halves_error_of_constant_on_ihdp_surface_b():
    dataset = load_ihdp("b", 8, seed=0)
    bart_error = np.sqrt(score_learner(dataset, "bart", sparsity=10)["mse"]).mean()
    constant_error = np.sqrt(score_learner(dataset, "constant")["mse"]).mean()
    assert bart_error < 0.5 * constant_error


def test_sample_effects_agrees_with_effect(simulate):
    data, _ = simulate((1100,))  # more than one block of rows
    learner = BARTLearner(trees=10, burn_in=30, draws=20, chains=2).fit(data)
    assert isinstance(learner, SamplesEffects)
    draws = learner.sample_effects(data.x, data.experiment)
    assert draws.shape == (40, 1100)
    assert draws.mean(axis=0) == pytest.approx(learner.effect(data.x, data.experiment))
