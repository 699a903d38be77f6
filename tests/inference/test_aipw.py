import numpy as np
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor

from catebench import CATE, CatebenchError, load
from catebench.inference.aipw import compute_aipw_scores
from catebench.inference.balancing import balance_weights


def test_ate_under_nonlinear_confounding():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 4))
    risk = np.abs(x[:, 0]) + (x[:, 1] > 0.5) + 0.3 * x[:, 2] * x[:, 3]
    w = rng.random(len(x)) < expit(risk - 1)
    y = 2 * risk + w + rng.normal(size=len(x))
    assert y[w].mean() - y[~w].mean() > 2
    assert CATE("zero").fit(y, w, x).ate() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(("row_count", "column_count", "remaining_fraction"), [(2000, 5, 0.01), (60, 100, 0.95)])
def test_balance_weights_reduces_imbalance_within_variance_limit(row_count, column_count, remaining_fraction):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count))
    w = rng.random(row_count) < expit(x[:, 0])
    weights = balance_weights(np.full(row_count, 2.0), w, x)
    for arm in (w, ~w):
        gap = np.linalg.norm(weights[arm] @ x[arm] / row_count - x.mean(axis=0))
        assert gap < remaining_fraction * np.linalg.norm(x[arm].mean(axis=0) - x.mean(axis=0))
        assert weights[arm].sum() == pytest.approx(row_count)
        assert np.square(weights[arm]).sum() <= 1.6 * row_count**2 / arm.sum()


def test_ate_coverage_in_small_confounded_experiment():
    covered = []  # about half would, with unbalanced weights
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(500, 8))
        risk = x[:, 0] * x[:, 1] + np.abs(x[:, 2]) + x[:, 3] - 0.8
        w = rng.random(len(x)) < expit(0.7 * risk)
        lower, upper = CATE("zero").fit(risk + w + rng.normal(size=len(x)), w, x).ate_interval()
        covered.append(lower < 1 < upper)
    assert np.mean(covered) >= 0.84


def test_ate_bias_is_below_standard_error():
    errors = []  # over a standard error, if each model moved only as far as its least loss
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, (10_000, 4))
        risk = np.sin(2 * x[:, 0]) + (x[:, 1] > 0) * (x[:, 2] < 0.7) - 0.3 * x[:, 3] ** 2
        w = rng.random(len(x)) < expit(risk)
        row = CATE("zero").fit(1.5 * risk + w + rng.normal(size=len(x)), w, x).summary().iloc[0]
        errors.append((row["ate"] - 1) / row["std_error"])
    assert abs(np.mean(errors)) < 1


def test_known_propensity_corrects_hidden_confounding():
    rng = np.random.default_rng(0)
    hidden = rng.random(8000) < 0.5
    probability = np.where(hidden, 0.8, 0.2)
    w = rng.random(len(probability)) < probability
    y = hidden + 1.0 * w + rng.normal(size=len(w))
    assert CATE("zero").fit(y, w).ate() == pytest.approx(1.6, abs=0.1)
    assert CATE("zero").fit(y, w, propensity=probability).ate() == pytest.approx(1, abs=0.1)


def test_propensity_mapping_with_several_arms():
    rng = np.random.default_rng(0)
    hidden = rng.random(9000) < 0.5
    draw = rng.random(9000)
    first = np.where(hidden, 0.6, 0.1)
    arm = np.select([draw < first, draw < first + 0.2], ["a", "b"], "c")
    y = hidden + 1.0 * (arm == "a") + 2.0 * (arm == "b")
    model = CATE("constant").fit(y, arm, control="c", propensity={"a": first, "B": 0.2})
    for name, expected in (("a", 1), ("b", 2)):
        assert (model.ate(arm=name), *model.effect(arm=name)) == pytest.approx((expected, expected), abs=0.06)


@pytest.mark.parametrize("size", [1, 8])
def test_ate_coverage_with_clusters(size):
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        cluster = np.arange(192) // size
        x = rng.normal(size=(192, 2))
        w = cluster % 3 == 0
        y = x[:, 0] + rng.normal(size=192)[cluster] + w
        lower, upper = CATE("zero").fit(y, w, x, cluster=cluster, propensity="randomized").ate_interval(alpha=0.1)
        covered.append(lower < 1 < upper)
    assert 0.8 <= np.mean(covered) < 1


def test_ate_interval_unbounded_for_single_row_arm():
    assert CATE("constant").fit([1, 2, 3, 7], [0, 0, 0, 1]).ate_interval() == (-np.inf, np.inf)


def test_linear_separation_raises():
    rng = np.random.default_rng(0)
    x = {"age": rng.normal(size=400), "income": rng.normal(size=400)}
    site = np.repeat(["fair", "ruled"], 200)
    w = np.where(site == "ruled", x["income"] > 0.3, rng.random(400) < 0.5)
    with pytest.raises(CatebenchError, match="experiment 'ruled' has no overlap: column 'income'"):
        CATE("zero").fit(rng.normal(size=400), w, x, experiment=site)


def test_nonlinear_separation_raises_after_load(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 2))
    CATE("zero").fit(x.sum(axis=1), np.abs(x[:, 1]) > 0.7, x).save(tmp_path / "model")
    with pytest.raises(CatebenchError, match="no overlap: column '1'"):
        load(tmp_path / "model").ate()


def test_wide_table_is_not_separation():
    rng = np.random.default_rng(0)
    w = np.arange(60) % 2
    model = CATE("zero").fit(rng.normal(size=60) + 3 * w, w, rng.normal(size=(60, 200)))
    assert model.ate() == pytest.approx(3, abs=0.8)


def test_scikit_learn_nuisance_models_match_reference(simulate):
    data, _ = simulate(sizes=(300,))
    result = compute_aipw_scores(data, 0, DummyClassifier(), DummyRegressor(strategy="constant", constant=2.0))
    assert result.propensity == pytest.approx(data.w.mean(), abs=0.01)
    inverse_propensity = 1 / np.where(data.w, result.propensity, 1 - result.propensity)
    control_mean, treated_mean = (np.average(data.y, weights=inverse_propensity * (data.w == arm)) for arm in (0, 1))
    np.testing.assert_allclose(result.control_mean, control_mean)
    np.testing.assert_allclose(result.treated_mean, treated_mean)
    assert result.scores.mean() == pytest.approx(treated_mean - control_mean)


def test_regressor_as_propensity_model_raises(simulate):
    with pytest.raises(CatebenchError, match="propensity_model"):
        compute_aipw_scores(simulate(sizes=(50,))[0], 0, DummyRegressor())
