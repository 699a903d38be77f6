import numpy as np
import pytest

from catebench import CATE
from catebench.core.data import ExperimentData, center_within_groups
from catebench.estimators.bayesian.level import fit_level_correction

MEMBER = {"learner": "index", "settings": {"noise": "student", "preserve_mean": False}}


def make_data(experiment_count, row_count):
    experiment = np.repeat(np.arange(experiment_count), row_count)
    w = np.arange(len(experiment), dtype=np.int8) % 2
    return ExperimentData(np.zeros((len(w), 1), np.float32), w, np.zeros(len(w)), experiment)


@pytest.mark.parametrize(
    ("learner", "settings"), [("index", {"noise": "student"}), ("auto", {"members": [MEMBER], "folds": 2})]
)
def test_effect_in_tails_moves_mean_effect(learner, settings):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    w = rng.integers(2, size=4000)
    y = rng.normal(x[:, 0]) + rng.binomial(1, 0.1, 4000) * rng.choice([-30, 30], 4000) * (1 - w)
    y += rng.binomial(1, 0.1, 4000) * np.where(rng.random(4000) < 0.8, 30, -30) * w
    effect = CATE(learner, **settings).fit(y, w, x).effect(x).mean()
    assert effect == pytest.approx(y[w == 1].mean() - y[w == 0].mean(), abs=0.15)
    assert CATE(learner, **settings, preserve_mean=False).fit(y, w, x).effect(x).mean() < effect / 2


def test_unbiased_symmetric_residuals_are_not_corrected():
    data = make_data(1, 1000)
    residuals = np.random.default_rng(0).standard_t(3, len(data))
    assert not fit_level_correction(data, residuals, lambda: data.y, None)["shifts"].any()


def test_skewed_residuals_restore_mean_and_pool_noisy_levels():
    data = make_data(10, 400)
    rng = np.random.default_rng(0)
    y = rng.lognormal(size=len(data)) * (1 + 0.1 * data.w)
    differences = np.bincount(data.experiment, y * (2 * data.w - 1)) / 200
    levels = differences - 0.1
    effects = levels[data.experiment]
    correction = fit_level_correction(data, y - data.w * effects, lambda: effects, None)
    corrected = levels + correction["shifts"]
    assert corrected.mean() == pytest.approx(differences.mean())
    assert corrected.std() < 0.7 * differences.std()

    target = make_data(1, 400)
    adapted = fit_level_correction(target, rng.lognormal(size=400), lambda: target.y, correction)
    assert adapted["shifts"] == pytest.approx([0.1], abs=0.04)


def fit_corrected_levels(data, y):
    """Return the corrected and the uncorrected differences of means of `y`, for arms of equal size."""
    differences = 2 * np.bincount(data.experiment, y * (2 * data.w - 1)) / np.bincount(data.experiment)
    effects = differences[data.experiment]
    return differences + fit_level_correction(data, y - data.w * effects, lambda: effects, None)["shifts"], differences


def test_equal_skewed_experiments_are_pooled():
    data = make_data(10, 200)
    rng = np.random.default_rng(0)
    outcomes = rng.binomial(1, 0.3, (200, len(data))) * rng.lognormal(0, 1.2, (200, len(data))) * (1 + 0.5 * data.w)
    corrected, differences = np.stack([fit_corrected_levels(data, y) for y in outcomes], axis=1)
    assert corrected.var(axis=1).mean() < 0.13 * differences.var(axis=1).mean()


@pytest.mark.parametrize(
    ("true_scales", "max_error"),
    [([1] * 8, 0.075), ([0] + [1] * 7, 0.075), ([0.01, 0.1, 1, 1, 3, 10, 100, 1000], 0.12)],
)
def test_common_shift_is_proportional_to_true_scales(true_scales, max_error):
    data = make_data(8, 400)
    true_scales = np.array(true_scales, float)
    noise = np.random.default_rng(0).lognormal(size=(100, len(data)))
    # The arms' mean residuals are equal, so no experiment gets a correction of its own.
    draws = [true_scales[data.experiment] * center_within_groups(draw, 2 * data.experiment + data.w) for draw in noise]
    source = {"common_shift": 0.01, "common_variance": 0.0}
    shifts = np.array([fit_level_correction(data, draw, lambda: data.y, source)["shifts"] for draw in draws])
    # The mean absolute deviation of a standard lognormal variable is 1.263.
    expected = 0.01 * 1.263 * true_scales
    is_positive = true_scales > 0
    assert np.sqrt(np.mean((shifts[:, is_positive] / expected[is_positive] - 1) ** 2)) < max_error
    assert not shifts[:, ~is_positive].any()
