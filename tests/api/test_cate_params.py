"""`CATE` with objects as parameters: scikit-learn's conventions, and replaced nuisance models."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.validation import check_is_fitted

from catebench import CATE, CatebenchError, load
from catebench.estimators.baselines import LinearTLearner
from catebench.estimators.forests import ForestTLearner
from catebench.estimators.meta.pooled import PooledEstimator
from catebench.estimators.neural.learners.t import TLearner
from catebench.estimators.neural.transfers.warm import WarmStart


@pytest.fixture(scope="module")
def dataset():
    """Confounded rows with an effect of 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(180, 2))
    w = (x[:, 0] > rng.logistic(size=180)).astype(int)
    return {"Y": 3 * x[:, 0] + w + rng.normal(0, 0.1, 180), "T": w, "X": x}


def create_unadjusted_model():
    return CATE("t_lm", bootstrap=0, propensity_model=DummyClassifier(), outcome_model=DummyRegressor())


def compute_difference_of_means(dataset):
    return dataset["Y"][dataset["T"] == 1].mean() - dataset["Y"][dataset["T"] == 0].mean()


@pytest.mark.parametrize(
    ("learner", "transfer"),
    [(LinearTLearner(), PooledEstimator()), (TLearner(), WarmStart())],
    ids=["estimator", "neural"],
)
def test_clone_copies_parameter_objects(learner, transfer):
    model = CATE(learner, transfer, seed=3, outcome_model=Ridge(alpha=2))
    cloned = clone(model)
    assert repr(cloned) == repr(model)
    assert cloned.learner is not learner
    assert cloned.transfer is not transfer
    assert cloned.options["outcome_model"] is not model.options["outcome_model"]


def test_check_is_fitted_tracks_fit(dataset):
    model = CATE(LinearTLearner(), PooledEstimator()).fit(**dataset)
    check_is_fitted(model)
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(model))


def test_get_params_includes_nested_params_if_deep():
    model = CATE(ForestTLearner(trees=7), outcome_model=Ridge(alpha=2))
    assert model.get_params()["learner__trees"] == 7
    assert model.get_params()["outcome_model__alpha"] == 2
    assert list(model.get_params(deep=False)) == ["learner", "transfer", "seed", "bootstrap", "outcome_model"]


def test_set_params_applies_nested_name_to_new_object():
    model = CATE().set_params(learner__trees=3, learner=ForestTLearner())
    assert model.learner.trees == 3
    assert model.options == {}


def test_set_params_accepts_result_of_get_params():
    model = CATE(ForestTLearner(trees=7), PooledEstimator(), propensity_model=LogisticRegression(C=2))
    assert repr(CATE().set_params(**model.get_params())) == repr(model)


def test_set_params_rejects_nested_name_of_string():
    with pytest.raises(CatebenchError, match="learner__trees cannot be set: learner='t_rf' has no parameters"):
        CATE("t_rf").set_params(learner__trees=3)


def test_dummy_nuisance_models_give_difference_of_means(dataset):
    expected = compute_difference_of_means(dataset)
    assert expected > 2
    assert create_unadjusted_model().fit(**dataset).ate() == pytest.approx(expected, abs=0.05)


def test_outcome_model_alone_removes_confounding(dataset):
    model = create_unadjusted_model().set_params(outcome_model=Ridge(alpha=1e-3))
    assert model.fit(**dataset).ate() == pytest.approx(1, abs=0.05)


def test_propensity_model_alone_reduces_confounding(dataset):
    model = create_unadjusted_model().set_params(propensity_model=LogisticRegression())
    assert abs(model.fit(**dataset).ate() - 1) < 0.5 * (compute_difference_of_means(dataset) - 1)


def test_nuisance_models_do_not_affect_row_effects(dataset):
    expected = CATE("t_lm").fit(**dataset).effect(dataset["X"])
    np.testing.assert_array_equal(create_unadjusted_model().fit(**dataset).effect(dataset["X"]), expected)


def test_nuisance_models_are_copied_by_fit(dataset):
    expected = create_unadjusted_model().fit(**dataset).ate()
    model = create_unadjusted_model().fit(**dataset)
    model.set_params(outcome_model__strategy="median")
    assert model.ate() == expected


def test_nuisance_models_apply_to_adapt(dataset):
    model = create_unadjusted_model().fit(**dataset, experiment="first").adapt(**dataset, experiment="second")
    assert model.ate(experiment="second") == model.ate(experiment="first")


def test_nuisance_models_apply_to_analyze(dataset):
    (treatment,) = create_unadjusted_model().fit(**dataset).analyze().treatments
    assert treatment.overall.effect.average.estimate.value == pytest.approx(
        compute_difference_of_means(dataset), abs=0.05
    )


def test_saved_model_omits_nuisance_models(dataset, tmp_path):
    model = create_unadjusted_model().fit(**dataset)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.ate_interval() == model.ate_interval()
    assert not {"propensity_model", "outcome_model"} & loaded.get_params().keys()


@pytest.mark.parametrize(("name", "value"), [("propensity_model", Ridge()), ("outcome_model", "ridge")])
def test_fit_rejects_unsuitable_nuisance_model(dataset, name, value):
    with pytest.raises(CatebenchError, match=f"{name}=.* is not valid"):
        CATE("t_lm", **{name: value}).fit(**dataset)
