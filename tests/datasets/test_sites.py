import numpy as np
import pytest
from scipy.special import expit

from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.core.errors import CatebenchError

SMALL_SETTINGS = {"experiments": 3, "rows": 200, "test_rows": 200}


def draw_dataset(seed=0, **settings):
    return instantiate(load_config_option("dgp", "sites") | SMALL_SETTINGS | settings, seed=seed)


def compute_true_average_effects(dataset):
    return np.bincount(dataset.test.experiment, dataset.test.effect) / np.bincount(dataset.test.experiment)


def compute_difference_of_means(data):
    return data.y[data.w == 1].mean() - data.y[data.w == 0].mean()


@pytest.mark.parametrize("outcome", ["continuous", "binary"])
@pytest.mark.parametrize("effect", ["smooth", "step", "none"])
def test_difference_of_means_matches_true_average_effect(effect, outcome):
    dataset = draw_dataset(effect=effect, outcome=outcome, rows=40_000, test_rows=40_000, experiments=2)
    assert dataset.train.has_binary_outcome == (outcome == "binary")
    for experiment_index, expected in enumerate(compute_true_average_effects(dataset)):
        difference = compute_difference_of_means(dataset.train.select_experiment(experiment_index))
        assert difference == pytest.approx(expected, abs=0.02 if outcome == "binary" else 0.07)
    assert dataset.test.effect.any() == (effect != "none")


def test_confounding_biases_difference_of_means():
    """With no effect and unit noise, the variance of a normal baseline determines the bias."""
    data = draw_dataset(effect="none", confounding=2.0, rows=50_000, experiments=1).train
    baseline = np.random.default_rng(0).normal(0, np.sqrt(data.y.var() - 1), 100_000)
    expected = 4 * np.mean(baseline * 0.9 * (expit(2 * baseline) - 0.5))
    assert compute_difference_of_means(data) == pytest.approx(expected, rel=0.1)


def test_relatedness_controls_variation_between_sites():
    def compute_effect_std(relatedness):
        dataset = draw_dataset(experiments=20, rows=4, test_rows=4000, shift=0.0, spread=0.0, relatedness=relatedness)
        return compute_true_average_effects(dataset).std()

    assert compute_effect_std(relatedness=1.0) < 0.03
    assert compute_effect_std(relatedness=0.0) > 0.3


def test_step_effect_has_few_distinct_values():
    effect = draw_dataset(effect="step", experiments=1, test_rows=5000).test.effect
    assert len(np.unique(effect.round(9))) <= 2**8


def test_shift_controls_variation_of_covariate_means():
    def compute_mean_std(shift):
        data = draw_dataset(experiments=10, rows=1000, shift=shift).train
        return np.std([data.x[row_indices, 0].mean() for row_indices in data.experiment_rows])

    assert compute_mean_std(shift=0.0) < 0.1
    assert compute_mean_std(shift=1.5) > 0.5


def test_site_is_independent_of_site_count():
    three_sites = draw_dataset().train
    five_sites = draw_dataset(experiments=5).train
    assert np.array_equal(three_sites.y, five_sites.y[: len(three_sites)])


def test_draw_depends_on_seed():
    assert not np.array_equal(draw_dataset().train.y, draw_dataset(seed=1).train.y)


def test_simulation_rejects_size_over_cell_limit():
    with pytest.raises(CatebenchError, match="at most"):
        draw_dataset(rows=10**9)
