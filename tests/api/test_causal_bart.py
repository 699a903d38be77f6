from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from catebench import CatebenchError, CausalBART, load
from catebench.api.methods import resolve_method

FAST_SETTINGS = {"trees": 50, "burn_in": 200, "draws": 200}


class ObservationalStudy(NamedTuple):
    x: np.ndarray
    w: np.ndarray
    y: np.ndarray
    effect: np.ndarray


@pytest.fixture(scope="module")
def study():
    """Treated rows have a larger effect, and a higher baseline that is nonlinear in the covariates."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    w = rng.random(2000) < expit(2 * np.abs(x[:, 0]) - 1.6 + x[:, 1])
    effect = np.where(x[:, 1] > 0, 2.0, 1.0)
    y = 3 * np.abs(x[:, 0]) + w * effect + rng.normal(0, 0.5, 2000)
    return ObservationalStudy(x, w, y, effect)


@pytest.fixture(scope="module")
def model(study):
    return CausalBART(chains=2).fit(study.y, study.w, X=study.x)


@pytest.fixture(scope="module")
def loaded_model(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("causal_bart") / "model"
    model.save(path)
    return load(path)


def test_average_effects_are_unconfounded(model, study):
    summary = model.summary()
    for name, expected in (("ate", study.effect.mean()), ("att", study.effect[study.w].mean())):
        assert expected - 0.15 < summary.loc[name, "low"] < expected < summary.loc[name, "high"] < expected + 0.15
        assert summary.loc[name, "r_hat"] < 1.1


def test_baseline_estimates_reveal_confounding(model, study):
    assert (model.summary().loc[["t_lm", "raw_difference"], "estimate"] > study.effect.mean() + 1).all()


def test_unit_effects_match_ground_truth(model, study):
    lower, upper = model.effect_interval()
    assert np.abs(model.effect() - study.effect).mean() < 0.15
    assert np.mean((lower < study.effect) & (study.effect < upper)) > 0.9


def test_att_draws_average_treated_rows(model, study):
    np.testing.assert_allclose(model.effect_draws(study.x[study.w]).mean(axis=1), model.att_draws_)


def test_binary_outcome_effect_is_difference_of_probabilities():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 2))
    w = rng.integers(0, 2, 6000)
    y = rng.random(6000) < ndtr(1.5 * x[:, 0] + w)
    model = CausalBART(**FAST_SETTINGS).fit(y, w, X=x, propensity=0.5)
    x_test = np.array([[-0.3, 0], [1.5, 0]])
    expected = ndtr(1.5 * x_test[:, 0] + 1) - ndtr(1.5 * x_test[:, 0])
    assert model.effect(x_test) == pytest.approx(expected, abs=0.07)


def test_clustered_ate_has_standard_error_of_cluster_means():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(100), 10)
    w = cluster % 2
    y = rng.normal(size=100)[cluster] + rng.normal(size=1000) + w
    x = rng.random((1000, 1))
    expected = np.sqrt(sum(y[w == arm].reshape(50, 10).mean(axis=1).var(ddof=1) / 50 for arm in (0, 1)))
    clustered_model = CausalBART(draws=2000).fit(y, w, X=x, cluster=cluster.astype(str))
    unclustered_model = CausalBART(draws=2000).fit(y, w, X=x)
    assert clustered_model.ate_draws_.std() == pytest.approx(expected, rel=0.2)
    assert unclustered_model.ate_draws_.std() < 0.55 * expected


def test_write_creates_artifacts(model, tmp_path):
    data = model.data_[:300]
    estimator = resolve_method("bart", **FAST_SETTINGS, permutations=19).build_estimator(0).fit(data)
    metrics = CausalBART().set_fitted_learner(estimator.get_experiment_estimator(0), data).write_artifacts(tmp_path)
    effects = pd.read_csv(tmp_path / "bart_effects.csv")
    assert metrics["permutation_p"] == 0.05
    assert metrics["ate"] == pytest.approx(effects["effect"].mean())
    assert metrics["att"] == pytest.approx(effects.query("treated == 1")["effect"].mean())
    assert {"ate_low", "att_high", "ate_r_hat", "att_ess", "t_lm", "raw_difference"} < metrics.keys()
    assert (tmp_path / "bart_effects.png").read_bytes().startswith(b"\x89PNG")


def test_permutation_test_is_independent_of_thread_count(model, monkeypatch):
    null_distributions = []
    for thread_count in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        null_distributions.append(model.permutation_test(5).null)
    np.testing.assert_array_equal(*null_distributions)


def test_constant_outcome_has_zero_effect():
    model = CausalBART(**FAST_SETTINGS).fit(np.full(10, 3.3), np.arange(10) % 2, X=np.arange(10)[:, None])
    np.testing.assert_array_equal(model.effect_interval(), 0)
    assert model.permutation_test(9).p_value == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"T": [0, 1, 2, 1]}, "0 for control and 1 for treated"),
        ({"T": [1, 1, 1, 1]}, "without control rows"),
        ({"propensity": 1.0}, "strictly between"),
        ({"cluster": ["a", None, "b", "b"]}, "missing label at row 1"),
        ({"cluster": [1, 2]}, "one label for each"),
    ],
)
def test_fit_rejects_invalid_design(overrides, message):
    with pytest.raises(CatebenchError, match=message):
        CausalBART(**FAST_SETTINGS).fit(**{"Y": [1, 2, 3, 4], "T": [0, 1, 0, 1], "X": np.eye(4)} | overrides)


@pytest.mark.parametrize(
    ("settings", "message"), [({"tree": 3}, "no setting 'tree'"), ({"permutations": -1}, "permutations=-1 is not")]
)
def test_invalid_setting_is_rejected(settings, message):
    with pytest.raises(CatebenchError, match=message):
        CausalBART(**settings).fit([1, 2, 3, 4], [0, 1, 0, 1], X=np.eye(4))


def test_clone_copies_params_without_fitted_state(model):
    check_is_fitted(model)
    cloned = clone(model)
    assert cloned.get_params() == CausalBART(chains=2).get_params()
    with pytest.raises(NotFittedError):
        check_is_fitted(cloned)


def test_set_params_applies_to_next_fit(study):
    model = CausalBART(**FAST_SETTINGS).set_params(draws=7, seed=4)
    model.fit(study.y[:50], study.w[:50], X=study.x[:50])
    assert model.effect_draws().shape == (7, 50)
    assert model.learner_.seed == 4


@pytest.mark.parametrize("method_name", ["effect", "effect_interval", "effect_draws", "summary", "permutation_test"])
def test_unfitted_model_raises_not_fitted_error(method_name):
    with pytest.raises(NotFittedError, match="call fit first") as error_info:
        getattr(CausalBART(), method_name)()
    assert isinstance(error_info.value, CatebenchError)


def test_load_restores_summary(model, loaded_model):
    assert loaded_model.get_params() == model.get_params()
    pd.testing.assert_frame_equal(loaded_model.summary(0.2), model.summary(0.2), check_exact=True)


@pytest.mark.parametrize("method_name", ["effect", "effect_interval", "effect_draws"])
def test_load_restores_effects(method_name, model, loaded_model, study):
    x = study.x[:50]
    np.testing.assert_array_equal(getattr(loaded_model, method_name)(x), getattr(model, method_name)(x))


@pytest.mark.parametrize("method_name", ["effect", "effect_interval", "effect_draws", "permutation_test", "plot"])
def test_loaded_model_rejects_calls_that_need_fitted_rows(method_name, loaded_model, tmp_path):
    arguments = [tmp_path / "effects.png"] if method_name == "plot" else []
    with pytest.raises(CatebenchError, match=rf"{method_name}\(\).* needs the fitted rows.*call fit again"):
        getattr(loaded_model, method_name)(*arguments)


def test_refit_replaces_loaded_summary(study, tmp_path):
    CausalBART(**FAST_SETTINGS).fit(study.y[:50], study.w[:50], X=study.x[:50]).save(tmp_path / "model")
    arguments = {"Y": study.y[50:100], "T": study.w[50:100], "X": study.x[50:100]}
    expected = CausalBART(**FAST_SETTINGS).fit(**arguments).summary()
    pd.testing.assert_frame_equal(load(tmp_path / "model").fit(**arguments).summary(), expected)


def test_short_chain_has_cluster_robust_interval():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(20), 50)
    w = cluster % 2
    y = rng.normal(rng.normal(size=20)[cluster], 0.3)
    standard_error = np.sqrt(sum(y[w == arm].reshape(10, 50).mean(axis=1).var(ddof=1) / 10 for arm in (0, 1)))
    model = CausalBART(trees=20, burn_in=50, draws=50).fit(y, w, X=rng.random((1000, 1)), cluster=cluster)
    summary = model.summary().loc[["ate", "att"]]
    assert (summary.high - summary.low > 2 * 1.96 * standard_error).all()
