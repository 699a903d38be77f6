"""Plugins as objects and by name, written on `catebench.extension` alone."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import clone

from catebench import CATE, CatebenchError, extension, load
from catebench.core import registry
from catebench.extension import Estimator, MetaEstimator, register

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2))
W = rng.integers(2, size=200)
Y = X[:, 0] + W * (1 + X[:, 1]) + rng.normal(0, 0.1, 200)
SITE = np.repeat(["a", "b"], 100)


@dataclass
class RidgeTLearner(Estimator):
    penalty: float = 0.0

    parameter_constraints: ClassVar = {"penalty": "number >= 0"}

    def fit(self, data):
        self.coefficients_ = []
        for arm in (0, 1):
            design = np.column_stack([data.x, np.ones(len(data))])[data.w == arm]
            gram = design.T @ design + self.penalty * np.eye(design.shape[1])
            self.coefficients_.append(np.linalg.solve(gram, design.T @ data.y[data.w == arm]))
        return self

    def effect(self, x, experiment):
        return np.column_stack([x, np.ones(len(x))]) @ (self.coefficients_[1] - self.coefficients_[0])


class FirstExperimentOnly(MetaEstimator):
    def fit(self, data):
        self.estimator_ = clone(self.estimator).fit(data.select_experiment(0))
        return self

    def effect(self, x, experiment):
        return self.estimator_.effect(x, np.zeros_like(experiment))


def fit_sites(*arguments, **settings):
    return CATE(*arguments, bootstrap=2, **settings).fit(Y, W, X, experiment=SITE)


def test_every_exported_name_resolves():
    assert all(getattr(extension, name) is not None for name in extension.__all__)


@pytest.mark.parametrize("transfer", [None, "pooled"])
def test_learner_object_matches_builtin(transfer):
    learner = RidgeTLearner()
    actual, expected = (fit_sites(part, transfer).effect(X, experiment=SITE) for part in (learner, "t_lm"))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert not hasattr(learner, "coefficients_")


def test_registered_name_takes_settings(monkeypatch):
    monkeypatch.setitem(registry._REGISTRY, "learner", dict(registry._REGISTRY["learner"]))
    register("learner", "ridge", RidgeTLearner)
    by_name = fit_sites("ridge", penalty=50.0)
    by_object = fit_sites(RidgeTLearner(50.0))
    np.testing.assert_array_equal(*(model.effect(X, experiment="a") for model in (by_name, by_object)))
    assert by_name.config_["learner"] == {"name": "ridge", "penalty": 50.0}


def test_plugin_constraint_is_enforced():
    with pytest.raises(CatebenchError, match=r"learner\.penalty=-1"):
        fit_sites(RidgeTLearner(), penalty=-1)


def test_meta_estimator_as_transfer():
    actual = fit_sites("t_lm", FirstExperimentOnly()).effect(X, experiment="b")
    np.testing.assert_array_equal(actual, fit_sites("t_lm").effect(X, experiment="a"))


def test_plugin_loads_only_when_trusted(tmp_path):
    model = fit_sites(RidgeTLearner(3.0))
    model.save(tmp_path / "model")
    with pytest.raises(CatebenchError, match="trusted"):
        load(tmp_path / "model")
    loaded = load(tmp_path / "model", trusted=[RidgeTLearner])
    assert loaded.effect_table(X, experiment=SITE).equals(model.effect_table(X, experiment=SITE))


def test_clone_copies_learner_object():
    model = CATE(RidgeTLearner(2.0))
    assert clone(model).learner == model.learner
    assert clone(model).learner is not model.learner


@pytest.mark.parametrize("learner", [RidgeTLearner, object(), 3])
def test_invalid_learner_raises(learner):
    with pytest.raises(CatebenchError, match="expected a name, or an instance"):
        fit_sites(learner)
