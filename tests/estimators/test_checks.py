import numpy as np
import pytest

from catebench.core import registry
from catebench.extension import Estimator, EstimatorTags, check_estimator

EXTERNAL_LEARNERS = {"econml", "econml_x", "stochtree"}
METHODS = [
    *((name, None) for name in registry.list_names("learner") if name not in EXTERNAL_LEARNERS),
    *(("x", name) for name in registry.list_names("transfer")),
    *((name, "hierarchical") for name in ("terms", "index", "gp", "bcf", "bayes_net")),
    ("t_lm", "pooled"),
]


@pytest.mark.parametrize(("learner", "transfer"), METHODS)
def test_builtin_method_satisfies_contract(learner, transfer, get_quick_settings):
    check_estimator(learner, transfer, **get_quick_settings(learner, transfer))


class MeanDifference(Estimator):
    def fit(self, data):
        self.effect_ = data.y[data.w == 1].mean() - data.y[data.w == 0].mean()
        return self

    def effect(self, x, experiment):
        return np.full(len(x), self.effect_)


class Unseeded(MeanDifference):
    def fit(self, data):
        self.effect_ = np.random.default_rng().random()
        return self


class BatchDependent(MeanDifference):
    def effect(self, x, experiment):
        return np.full(len(x), x.mean())


class UnstoredState(MeanDifference):
    def fit(self, data):
        self.difference = data.y.mean()
        return self

    def effect(self, x, experiment):
        return np.full(len(x), self.difference)


class RenamedParameter(MeanDifference):
    def __init__(self, penalty=1.0):
        self.alpha = penalty


class ReversedInterval(MeanDifference):
    def get_tags(self):
        return EstimatorTags(interval_method="normal")

    def effect_interval(self, x, experiment, alpha):
        return self.effect(x, experiment) + 1, self.effect(x, experiment) - 1


class InPlaceFit(MeanDifference):
    def get_tags(self):
        return EstimatorTags(transfers=("hierarchical",))

    def fit(self, data):
        data.y[:] -= data.y.mean()
        return super().fit(data)


def test_minimal_plugin_satisfies_contract():
    check_estimator(MeanDifference())


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (Unseeded, "equal seeds"),
        (BatchDependent, "other rows"),
        (UnstoredState, "underscore"),
        (RenamedParameter, "same name"),
        (ReversedInterval, "must contain"),
        (InPlaceFit, "modify its data"),
    ],
)
def test_contract_violation_is_reported(cls, message):
    with pytest.raises(AssertionError, match=message):
        check_estimator(cls())
