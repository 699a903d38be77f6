"""The learners' roles under scikit-learn regressors, against EconML and against closed forms."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from catebench import CATE
from catebench.api.methods import resolve_method
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError, IncompatibleConfigError, NotSerializableError


def make_quadratic_regressor():
    return make_pipeline(PolynomialFeatures(2), LinearRegression())


def simulate_confounded(row_count=4000, seed=0):
    """Return data with a linear propensity and a quadratic baseline, and the true effects."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (row_count, 2)).astype(np.float32)
    propensity = 0.4 + 0.25 * x[:, 0].astype(float)
    w = (rng.random(row_count) < propensity).astype(np.int8)
    true_effects = 1 + x[:, 1] - x[:, 0]
    y = 3 * x[:, 0] + x[:, 1] ** 2 + w * true_effects + rng.normal(0, 0.5, row_count)
    return ExperimentData(x, w, y, np.zeros(row_count, np.int32), propensity), true_effects


def estimate_effects(learner, regressor, data, seed=0, **settings):
    estimator = resolve_method(learner, regressor=regressor, **settings).build_estimator(seed)
    return estimator.fit(data).effect(data.x, data.experiment)


@pytest.mark.parametrize("learner", ["s", "t", "x"])
def test_effects_equal_econml(learner):
    metalearners = pytest.importorskip("econml.metalearners")
    data, _ = simulate_confounded(600)
    # The S-learners encode the treatment differently, to which least squares is invariant.
    regressor = make_quadratic_regressor() if learner == "s" else KNeighborsRegressor(7)
    peer = {
        "s": metalearners.SLearner(overall_model=regressor),
        "t": metalearners.TLearner(models=regressor),
        "x": metalearners.XLearner(models=regressor, propensity_model=DummyClassifier(strategy="prior")),
    }[learner]
    x = data.x.astype(np.float64)
    expected = peer.fit(data.y, data.w, X=x).effect(x)
    np.testing.assert_allclose(estimate_effects(learner, regressor, data), expected, atol=1e-8)


@pytest.mark.parametrize("known_propensity", [True, False])
@pytest.mark.parametrize("learner", ["s", "t", "x", "r", "dr"])
def test_learner_recovers_confounded_effect(learner, known_propensity):
    data, true_effects = simulate_confounded()
    if not known_propensity:
        data = dataclasses.replace(data, propensity=None)
    assert np.mean((estimate_effects(learner, make_quadratic_regressor(), data) - true_effects) ** 2) < 0.01


def test_r_learner_with_constant_regressor_equals_residual_regression():
    data, _ = simulate_confounded(500)
    data = dataclasses.replace(data, y=5 + (data.w - data.propensity) * np.where(data.propensity > 0.5, 4.0, 1.0))

    class ConstantNuisance(DummyRegressor):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, np.full(len(y), 5.0) if sample_weight is None else y, sample_weight)

    residual = data.w - data.propensity
    expected = residual @ (data.y - 5) / (residual @ residual)
    np.testing.assert_allclose(estimate_effects("r", make_pipeline(ConstantNuisance()), data), expected)


def test_cross_fitted_stage_does_not_predict_training_clusters():
    data, _ = simulate_confounded(300)
    cluster = np.arange(300) // 3
    data = dataclasses.replace(data, x=cluster[:, None].astype(np.float32), w=data.w[cluster], cluster=cluster)
    overlap_counts = []

    class ClusterSpy(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.clusters_ = X[:, 0]
            return self

        def predict(self, X):
            overlap_counts.append(np.isin(X[:, 0], self.clusters_).sum())
            return np.zeros(len(X))

    resolve_method("dr", regressor=ClusterSpy(), folds=3).build_estimator(0).fit(data)
    assert overlap_counts == [0] * 6  # two outcome roles and three folds


@pytest.mark.parametrize(("random_state", "depends_on_seed"), [(None, True), (7, False)])
def test_seed_replaces_only_unset_random_state(random_state, depends_on_seed):
    data, _ = simulate_confounded(200)
    regressor = make_pipeline(ExtraTreesRegressor(2, random_state=random_state))
    first, repeated, other = (estimate_effects("t", regressor, data, seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, repeated)
    assert np.array_equal(first, other) != depends_on_seed
    assert regressor[-1].random_state == random_state
    assert not hasattr(regressor[-1], "estimators_")


@pytest.mark.parametrize(("transfer", "expected"), [("none", [1, 3]), ("pooled", [2, 2]), ("indicators", [1, 3])])
def test_transfer_determines_effects_per_experiment(transfer, expected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 2))
    w = np.arange(800) % 2
    site = np.repeat(["a", "b"], 400)
    y = x[:, 0] + w * np.where(site == "a", 1, 3)
    model = CATE("x", transfer, regressor=LinearRegression()).fit(y, w, x, experiment=site)
    np.testing.assert_allclose([model.ate(x, experiment=label) for label in "ab"], expected, atol=0.05)


@pytest.fixture(scope="module")
def model():
    data, _ = simulate_confounded(400)
    return CATE("dr", regressor=make_quadratic_regressor(), bootstrap=5).fit(data.y, data.w, data.x)


def test_model_has_bootstrap_intervals(model):
    lower, upper = model.effect_interval(np.zeros((1, 2)))
    assert 0 < lower[0] < 1 < upper[0] < 2


def test_config_names_regressor(model):
    assert model.config_["regressor"]["name"] == "Pipeline(LinearRegression)"
    assert "network" not in model.config_


def test_save_explains_refusal(model, tmp_path):
    with pytest.raises(NotSerializableError, match=r"cannot be saved.*regressor="):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_model_can_be_pickled(model):
    x = np.eye(2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).effect(x), model.effect(x))


@pytest.mark.parametrize(
    ("learner", "arguments", "message"),
    [
        ("y", {}, "learner=y, whose networks are trained simultaneously"),
        ("tarnet", {}, "learner=tarnet, which needs a module"),
        ("bart", {}, "learner=bart, which has a model of its own"),
        ("r", {"regressor": KNeighborsRegressor()}, "KNeighborsRegressor does not work with learner=r.*sample_weight"),
        ("t", {"transfer": "mlrw"}, "transfer=mlrw does not work with.*regressor=.*none, pooled, indicators"),
        ("t", {"transfer": "joint_paper"}, "transfer=joint does not work with.*regressor="),
        ("t", {"input_type": "images"}, "needs a table, not images: omit regressor"),
    ],
)
def test_incompatible_combination_raises(learner, arguments, message):
    with pytest.raises(IncompatibleConfigError, match=message):
        resolve_method(learner, **{"regressor": LinearRegression()} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"regressor": LinearRegression}, "expected an instance of a scikit-learn regressor"),
        ({"regressor": LogisticRegression()}, "LogisticRegression is a classifier"),
        ({"regressor": "svm"}, "regressor=svm is unknown: choose from boosting"),
        ({"regressor": "ridge", "network": "mlp"}, "no setting 'network'"),
        ({"regressor": "ridge", "hidden": [8]}, "regressor=RidgeCV has no setting 'hidden'"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(CatebenchError, match=message):
        resolve_method("t", **arguments)


@pytest.mark.parametrize(
    ("regressor", "message"),
    [
        (ExtraTreesRegressor(max_depth=-1), r"ExtraTreesRegressor cannot fit mu0 to \d+ rows: .*max_depth"),
        (KNeighborsRegressor(50), "KNeighborsRegressor cannot predict: .*n_neighbors"),
    ],
)
def test_regressor_error_names_regressor(regressor, message):
    with pytest.raises(CatebenchError, match=message):
        estimate_effects("t", regressor, simulate_confounded(40)[0])


def test_fit_does_not_import_torch():
    script = """
import sys, numpy as np, catebench
x = np.random.default_rng(0).normal(size=(60, 2))
for learner in ("s", "t", "x", "r", "dr"):
    catebench.CATE(learner, regressor="ridge").fit(x[:, 0], np.arange(60) % 2, x[:, 1:]).effect(x[:, 1:])
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
