import numpy as np
import pytest

from catebench import CATE
from catebench.core.data import ExperimentData
from catebench.estimators.meta.pooled import pool_without_confounding

SITE = np.repeat([0, 1, 2], 400)


@pytest.mark.parametrize("learner", ["constant", "t_lm"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_pooled_fit_ignores_confounding_by_experiment(learner, is_binary):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(len(SITE), 2))
    w = rng.binomial(1, np.array([0.8, 0.2, 0.5])[SITE])
    mean = np.array([0.1, 0.7, 0.3])[SITE] + 0.2 * w  # the raw difference is -0.04
    y = rng.binomial(1, mean) if is_binary else rng.normal(mean, 0.4)
    model = CATE(learner, "pooled").fit(y, w, x, experiment=SITE)
    assert model.ate(x, experiment=SITE) == pytest.approx(0.2, abs=0.07)
    assert model.ate_interval(x, experiment=SITE)[0] > 0


def test_differences_that_covariates_explain_are_kept():
    rng = np.random.default_rng(0)
    x = rng.normal(SITE)[:, None].astype(np.float32)
    w = rng.binomial(1, np.array([0.4, 0.5, 0.6])[SITE]).astype(np.int8)
    data = ExperimentData(x, w, rng.normal(3 * x[:, 0] + w), SITE)
    np.testing.assert_array_equal(pool_without_confounding(data).y, data.y)
