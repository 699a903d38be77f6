from copy import deepcopy

import numpy as np
import pytest

from catebench import CATE, CatebenchError, load
from catebench.api.methods import resolve_method
from catebench.config.options import load_config_option
from catebench.core import registry
from catebench.core.data import ExperimentData
from catebench.estimators.base import Estimator
from catebench.estimators.stacking.members import Member


def list_eligible_experiments(row_counts):
    """Return the experiment indices for which each shipped member is eligible, by member name."""
    experiment = np.repeat(np.arange(len(row_counts)), row_counts)
    zeros = np.zeros(len(experiment))
    data = ExperimentData(zeros[:, None], zeros, zeros, experiment)
    members = [Member.from_entry(entry, seed=0) for entry in load_config_option("learner", "auto")["members"]]
    return {member.name: np.flatnonzero(member.get_eligibility_mask(data)).tolist() for member in members}


def test_large_experiments_exclude_expensive_members():
    eligible = list_eligible_experiments([300_000] * 5 + [500])
    assert eligible["terms/hierarchical"] == list(range(6))
    assert eligible["gp/none"] == eligible["bcf/none"] == [5]
    assert eligible["gp/hierarchical"] == eligible["bayes_net/hierarchical"] == []


def test_small_experiment_excludes_bcf():
    assert list_eligible_experiments([20])["bcf/none"] == []


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"learner": "t_lm", "transfer": "pooled"}, "a member must adapt"),
        ({"learner": "gp", "color": 1}, "give learner and any of"),
        ({"learner": "gp", "rows": 5}, "rows=5 is not valid"),
        ({"learner": "gp", "rows": [1000, 2000]}, "no entry of learner.members suits"),
        ({"learner": "auto"}, "cannot be a member"),
    ],
)
def test_fit_rejects_invalid_member(entry, message, simulate):
    with pytest.raises(CatebenchError, match=message):
        resolve_method("auto", members=[entry]).build_estimator(0).fit(simulate(sizes=(20,))[0])


class LeastSquaresTLearner(Estimator):
    """A plugin that implements only `fit` and `effect`."""

    def fit(self, data):
        design = np.column_stack([data.x, np.ones(len(data))])
        control, treated = (np.linalg.lstsq(design[data.w == arm], data.y[data.w == arm])[0] for arm in (0, 1))
        self.coefficients_ = treated - control
        return self

    def effect(self, x, experiment):
        return np.column_stack([x, np.ones(len(x))]) @ self.coefficients_


def simulate_randomized(row_counts, seed):
    """Return keyword arguments of `CATE.fit`, and the true effects.

    The experiments are randomized and large, since the R-loss is noisy if no member predicts outcomes.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(sum(row_counts), 2))
    w = rng.integers(2, size=len(x))
    effect = 1 + x[:, 1]
    y = x[:, 0] + w * effect + rng.normal(0, 0.3, len(x))
    experiment = np.repeat([f"site{seed}_{index}" for index in range(len(row_counts))], row_counts)
    return {"Y": y, "T": w, "X": x, "experiment": experiment, "propensity": 0.5}, effect


SOURCES, SOURCE_EFFECT = simulate_randomized([500, 400], seed=0)
TARGET, TARGET_EFFECT = simulate_randomized([400], seed=1)


@pytest.fixture(scope="module", params=["object", "name"])
def plugin_model(request):
    """Fit a stack of `constant` and the plugin. The registration ends before any test uses the model."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        member = LeastSquaresTLearner()
        if request.param == "name":
            monkeypatch.setitem(registry._REGISTRY, "learner", dict(registry._REGISTRY["learner"]))
            member = "least_squares"
            registry.register("learner", member, LeastSquaresTLearner)
        return CATE("auto", members=["constant", member]).fit(**SOURCES)


def assert_recovers_effect(model, dataset, true_effect):
    effect = model.effect(dataset["X"], experiment=dataset["experiment"])
    lower, upper = model.effect_interval(dataset["X"], experiment=dataset["experiment"])
    assert np.mean((effect - true_effect) ** 2) < 0.05  # a constant has an MSE of 1
    assert ((lower < true_effect) & (true_effect < upper)).mean() > 0.85
    assert (upper - lower).mean() < 1.5


def test_plugin_member_gets_most_weight(plugin_model):
    weights = plugin_model.estimator_.weights()
    (name,) = weights.keys() & {"LeastSquaresTLearner/none", "least_squares/none"}
    assert (weights[name] > 0.7).all()


def test_plugin_member_recovers_effect(plugin_model):
    assert_recovers_effect(plugin_model, SOURCES, SOURCE_EFFECT)


def test_plugin_member_adapts(plugin_model):
    assert_recovers_effect(deepcopy(plugin_model).adapt(**TARGET), TARGET, TARGET_EFFECT)


def test_load_rejects_untrusted_plugin_member(plugin_model, tmp_path):
    plugin_model.save(tmp_path / "model")
    with pytest.raises(CatebenchError, match="trusted"):
        load(tmp_path / "model")


def test_loaded_plugin_member_matches_original(plugin_model, tmp_path):
    original = deepcopy(plugin_model)
    original.save(tmp_path / "model")
    loaded = load(tmp_path / "model", trusted=[LeastSquaresTLearner])
    for model in (original, loaded):
        model.adapt(**TARGET)
    for experiment in original.experiments_:
        expected = original.effect_table(TARGET["X"], experiment=experiment)
        assert loaded.effect_table(TARGET["X"], experiment=experiment).equals(expected)


@pytest.mark.parametrize("transfer", ["none", "hierarchical"])
def test_training_fold_has_members_of_full_data(transfer, simulate):
    data = simulate(sizes=(330,))[0]
    fold = data.select_training_rows(np.arange(220))
    for row_range, expected in (([0, 300], False), ([330, 400], True)):
        member = Member.from_entry({"learner": "terms", "transfer": transfer, "rows": row_range}, seed=0)
        assert member.get_eligibility_mask(fold).tolist() == [expected]
