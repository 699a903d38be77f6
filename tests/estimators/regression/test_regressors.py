import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from catebench.estimators.regression.regressors import find_weight_parameter, fit_regressor

WRAPPERS = {
    "bare": lambda regressor: regressor,
    "pipeline": lambda regressor: make_pipeline(StandardScaler(), regressor),
    "nested pipeline": lambda regressor: make_pipeline(make_pipeline(StandardScaler(), regressor)),
    "search": lambda regressor: GridSearchCV(regressor, {}, cv=2),
    "target transformer": lambda regressor: TransformedTargetRegressor(make_pipeline(regressor)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_row_weights_reach_wrapped_regressor(wrapper):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 1))
    y = rng.normal(size=50)
    weights = rng.exponential(size=50)
    model = fit_regressor(WRAPPERS[wrapper](LinearRegression()), x, y, weights, seed=0)
    expected = np.polyval(np.polyfit(x[:, 0], y, 1, w=np.sqrt(weights)), x[:, 0])
    np.testing.assert_allclose(model.predict(x), expected)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_regressor_without_weights_has_no_weight_parameter(wrapper):
    assert find_weight_parameter(WRAPPERS[wrapper](KNeighborsRegressor())) is None


def test_equal_row_weights_preserve_penalty():
    x = np.arange(6.0)[:, None]
    model = fit_regressor(Ridge(alpha=10), x, x[:, 0], np.full(6, 0.01), seed=0)
    np.testing.assert_allclose(model.coef_, Ridge(alpha=10).fit(x, x[:, 0]).coef_)
