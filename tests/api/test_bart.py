import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import ndtr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted

from catebench import BART, CatebenchError, load
from catebench.core import progress

FAST_SETTINGS = {"trees": 30, "burn_in": 100, "draws": 100}


def simulate_friedman(row_count, seed=0):
    """Return covariates, outcomes and true means from Friedman's function."""
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, 8))
    mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return x, mean + rng.normal(size=row_count), mean


def compute_coverage(interval, expected):
    lower, upper = interval
    return np.mean((lower <= expected) & (expected <= upper))


X, Y, _ = simulate_friedman(20)


@pytest.fixture(scope="module")
def default_model():
    x, y, _ = simulate_friedman(1000)
    return BART(chains=2).fit(x, y)


def test_defaults_fit_friedman_function(default_model):
    x, _, mean = simulate_friedman(1500, seed=1)
    assert np.sqrt(np.mean((default_model.predict(x) - mean) ** 2)) < 0.9  # least squares has 2.4


def test_intervals_cover_at_nominal_level(default_model):
    x, y, mean = simulate_friedman(1500, seed=1)
    assert compute_coverage(default_model.predict_interval(x), mean) > 0.92
    assert compute_coverage(default_model.predict_interval(x, alpha=0.2, noise=True), y) == pytest.approx(0.8, abs=0.07)


def test_sigma_estimates_noise_level(default_model):
    assert default_model.sigma_.shape == (2000,)
    assert default_model.sigma_.mean() == pytest.approx(1, abs=0.25)


def test_diagnostics_include_sigma_for_continuous_outcome(default_model):
    assert set(default_model.diagnostics_) == {"fit_r_hat", "fit_ess", "sigma_r_hat", "sigma_ess"}


def test_predict_accepts_zero_rows(default_model):
    assert default_model.predict(X[:0]).shape == (0,)


def test_single_leaf_gives_conjugate_normal_posterior():
    y = np.random.default_rng(0).normal(3, 2, 12)
    model = BART(trees=4, draws=40_000, nu=1e9, q=0.5, k=6).fit(np.ones((12, 1)), y)
    data_precision = 12 / y.var(ddof=1)
    prior_precision = (12 / np.ptp(y)) ** 2
    prior_mean = (y.max() + y.min()) / 2
    precision = data_precision + prior_precision
    expected_mean = (data_precision * y.mean() + prior_precision * prior_mean) / precision
    draws = model.predict_draws([[1]])
    assert draws.mean() == pytest.approx(expected_mean, abs=0.01)
    assert draws.var() == pytest.approx(1 / precision, rel=0.03)


def test_binary_outcome_gives_probabilities():
    x, _, mean = simulate_friedman(4000)
    x_train, x_test = np.split(x, [3000])
    train_probability, test_probability = np.split(ndtr((mean - 17) / 5), [3000])
    y = np.random.default_rng(1).random(3000) < train_probability
    model = BART(50, 300, 300).fit(x_train, y)
    logistic_predictions = LogisticRegression().fit(x_train, y).predict_proba(x_test)[:, 1]
    logistic_mse = np.mean((logistic_predictions - test_probability) ** 2)
    assert np.mean((model.predict(x_test) - test_probability) ** 2) < 0.6 * logistic_mse
    assert compute_coverage(model.predict_interval(x_test), test_probability) > 0.88


def test_sparsity_reduces_error_with_irrelevant_columns():
    x, y, mean = simulate_friedman(900)
    x = np.c_[x, np.random.default_rng(1).random((900, 150))]

    def compute_error(sparsity):
        return np.std(BART(sparsity=sparsity).fit(x[:300], y[:300]).predict(x[300:]) - mean[300:])

    assert compute_error(5) < 0.7 * compute_error(None)


def test_draws_depend_on_seed_but_not_thread_count(monkeypatch):
    x, y, _ = simulate_friedman(2500)

    def sample_draws(thread_count, seed):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        return BART(**FAST_SETTINGS, chains=3, seed=seed).fit(x, y).predict_draws(x)

    draws = sample_draws(thread_count=1, seed=0)
    np.testing.assert_array_equal(draws, sample_draws(thread_count=3, seed=0))
    assert not np.array_equal(draws, sample_draws(thread_count=3, seed=1))
    assert not np.array_equal(draws[:100], draws[100:200])  # each chain has its own seed


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-30), (-7e40, 3e40)])
def test_draws_are_equivariant_to_affine_outcome_transform(shift, scale):
    x, y, _ = simulate_friedman(200)
    expected = BART(**FAST_SETTINGS).fit(x, y).predict_draws(x)
    transformed = BART(**FAST_SETTINGS).fit(x, shift + scale * y).predict_draws(x)
    np.testing.assert_allclose((transformed - shift) / scale, expected, atol=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda x: x.astype(float), id="float64"),
        pytest.param(lambda x: np.c_[np.full(len(x), 5), x, np.zeros(len(x))], id="constant_columns"),
        pytest.param(np.asfortranarray, id="fortran_order"),
        pytest.param(pd.DataFrame, id="data_frame"),
    ],
)
def test_predictions_are_invariant_to_covariate_representation(convert):
    x, y, _ = simulate_friedman(200)
    x = x.astype(np.float32)
    expected = BART(**FAST_SETTINGS).fit(x, y).predict(x)
    np.testing.assert_allclose(BART(**FAST_SETTINGS).fit(convert(x), y).predict(convert(x)), expected, atol=1e-4)


@pytest.mark.parametrize("value", [0, 1, -2.5])
def test_constant_outcome_is_predicted_exactly(value):
    x, _, _ = simulate_friedman(30)
    model = BART(**FAST_SETTINGS).fit(x, np.full(30, value))
    np.testing.assert_array_equal([model.predict(x), *model.predict_interval(x)], value)


@pytest.mark.parametrize("noise_scale", [0, 0.3])
def test_tied_rows_get_group_mean(noise_scale):
    x = np.repeat([[0.0], [1.0], [np.nextafter(1, 2)]], 100, axis=0)
    y = np.repeat([1.0, 5, 2], 100) + np.random.default_rng(0).normal(0, noise_scale, 300)
    np.testing.assert_allclose(BART().fit(x, y).predict(x[::100]), y.reshape(3, -1).mean(axis=1), atol=0.02)


def test_ten_rows_give_wide_intervals():
    x, y, _ = simulate_friedman(10)
    x_test, _, mean = simulate_friedman(200, seed=1)
    model = BART().fit(x, y)
    assert np.corrcoef(model.predict(x), y)[0, 1] > 0.8
    lower, upper = model.predict_interval(x_test)
    assert np.mean(upper - lower) > 2 * mean.std()  # ten rows barely constrain the function


def fit_fast_model(x=X, y=Y):
    return BART(**FAST_SETTINGS).fit(x, y)


INVALID_CALLS = {
    r"X has a missing or infinite value at \[3, 0\]": lambda: BART().fit(np.where(X[3, 0] == X, np.nan, X), Y),
    "y has a missing or infinite": lambda: BART().fit(X, np.append(Y[1:], np.inf)),
    "y has 19 rows": lambda: BART().fit(X, Y[1:]),
    "y is None": lambda: BART().fit(X, None),
    r"expected \[rows, columns\]": lambda: BART().fit(Y, Y),
    "real numbers only": lambda: BART().fit(pd.DataFrame({"city": ["a", "b"]}), [1, 2]),
    "Complex data not supported": lambda: BART().fit(X + 1j, Y),
    "X is sparse": lambda: BART().fit(sparse.csr_array(X), Y),
    "at least two rows": lambda: BART().fit(X[:1], Y[:1]),
    "X has 0 feature": lambda: BART().fit(X[:, :0], Y),
    "rescale": lambda: BART().fit(X, Y * 1e200),
    "trees=0 is not valid": lambda: BART(trees=0).fit(X, Y),
    "cuts=256 is not valid": lambda: BART(cuts=256).fit(X, Y),
    "seed=-1 is not valid": lambda: BART(seed=-1).fit(X, Y),
    "0 and 1 only": lambda: BART(outcome="binary").fit(X, Y),
    "the limit is 32": lambda: BART(trees=10_000, draws=10**6).fit(X, Y),
    "at most 32,767 columns": lambda: BART().fit(np.zeros((2, 40_000)), [1, 2]),
    "not fitted": lambda: BART().predict(X),
    "no setting 'tree'": lambda: BART().set_params(tree=3),
    "X has 3 features, but BART is expecting 8": lambda: fit_fast_model().predict(X[:, :3]),
    r"X has columns \['7', '6'": lambda: fit_fast_model(pd.DataFrame(X)).predict(pd.DataFrame(X).iloc[:, ::-1]),
    "alpha=95": lambda: fit_fast_model().predict_interval(X, alpha=95),
    "continuous outcome": lambda: fit_fast_model(y=Y.mean() < Y).predict_interval(X, noise=True),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_input_error_names_cause(message):
    with pytest.raises(CatebenchError, match=message):
        INVALID_CALLS[message]()


def test_prediction_memory_is_bounded(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    model = BART(trees=5, burn_in=10, draws=500).fit(X, Y)
    x, _, _ = simulate_friedman(100_000)
    tracemalloc.start()
    model.predict_interval(x)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    all_draws_bytes = 500 * 100_000 * 8
    assert peak_bytes < all_draws_bytes / 5


@pytest.mark.filterwarnings("ignore:Estimator BART does not inherit")
def test_passes_scikit_learn_estimator_checks():
    check_estimator(BART(trees=10, burn_in=50, draws=20))


def test_clone_copies_params_without_fitted_state():
    model = fit_fast_model().set_params(k=3.0)
    check_is_fitted(model)
    cloned = clone(model)
    assert cloned.get_params() == BART(**FAST_SETTINGS, k=3.0).get_params()
    with pytest.raises(NotFittedError):
        check_is_fitted(cloned)


def test_cross_val_score_accepts_model():
    x, y, _ = simulate_friedman(400)
    assert cross_val_score(BART(**FAST_SETTINGS), x, y, cv=2).min() > 0.8


def test_grid_search_tunes_model_in_pipeline():
    x, y, _ = simulate_friedman(200)
    pipeline = make_pipeline(StandardScaler(), BART(**FAST_SETTINGS))
    assert GridSearchCV(pipeline, {"bart__k": [1000, 2]}, cv=2).fit(x, y).best_params_ == {"bart__k": 2}


def test_pickle_preserves_predictions():
    model = fit_fast_model()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("y", [Y, Y.mean() < Y, np.ones(len(Y))], ids=["continuous", "binary", "constant"])
def test_load_restores_saved_model(y, tmp_path):
    model = BART(**FAST_SETTINGS, chains=2, seed=3).fit(X, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.binary_ == model.binary_
    np.testing.assert_equal(loaded.diagnostics_, model.diagnostics_)
    np.testing.assert_array_equal(loaded.sigma_, model.sigma_)
    np.testing.assert_array_equal(loaded.predict_draws(X), model.predict_draws(X))
    noise = not model.binary_
    np.testing.assert_array_equal(loaded.predict_interval(X, noise=noise), model.predict_interval(X, noise=noise))


def test_loaded_model_validates_column_labels(tmp_path):
    frame = pd.DataFrame(X, columns=pd.date_range("2024-01-01", periods=8))
    fit_fast_model(frame).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.predict(frame).shape == (20,)
    with pytest.raises(CatebenchError, match="X has columns"):
        loaded.predict(frame.iloc[:, ::-1])


def test_save_rejects_unfitted_model(tmp_path):
    with pytest.raises(NotFittedError, match="call fit first"):
        BART().save(tmp_path / "model")


def test_fit_reports_progress():
    x, y, _ = simulate_friedman(400)
    updates = []
    with progress.subscribe(updates.append):
        BART(**FAST_SETTINGS, thin=2).fit(x, y)
    assert [update.done for update in updates] == [50, 100, 300]


def test_loading_default_config_does_not_import_numba():
    script = (
        "import sys; from catebench.config.options import load_config_option; "
        "print(load_config_option('learner', 'bart')['trees'], 'numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "200 False\n"


def test_importing_models_does_not_import_scikit_learn():
    script = "import sys; from catebench import BART, CausalBART; print('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
