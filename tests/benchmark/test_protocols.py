from dataclasses import replace

import numpy as np
import pytest

from catebench.api.methods import resolve_method
from catebench.benchmark import metrics
from catebench.benchmark.metrics import score_fits
from catebench.benchmark.protocols import fit_all_experiments, fit_new_experiments
from catebench.config.options import load_config_option
from catebench.core.errors import CatebenchError, DivergedError
from catebench.core.tags import EstimatorTags
from catebench.datasets.base import BenchmarkDataset, GroundTruth
from catebench.estimators.base import Estimator
from catebench.runner import benchmark_job
from catebench.runner.run_config import validate_run_config


@pytest.fixture
def dataset(simulate):
    train_data, train_effect = simulate(sizes=(400,) * 4)
    test_data, test_effect = simulate(sizes=(50,) * 4, seed=1)
    ground_truth = GroundTruth(test_data.x, test_data.experiment, test_effect)
    return BenchmarkDataset(train_data, tuple("abcd"), ground_truth, "simulated", train_effect)


def get_outcome_sets(data):
    return [set(data.y[row_indices]) for row_indices in data.experiment_rows]


class SpyEstimator(Estimator):
    """Predicts the second covariate, and records the outcomes of each experiment in each call of `fit`."""

    def __init__(self):
        self.calls = []

    def fit(self, data):
        self.calls.append(get_outcome_sets(data))
        return self

    def effect(self, x, experiment):
        return x[:, 1].astype(float)


class AdaptingSpyEstimator(SpyEstimator):
    def get_tags(self):
        return EstimatorTags(supports_adapt=True)

    def adapt(self, data):
        return self.fit(data)


class FixedIntervalEstimator(SpyEstimator):
    def get_tags(self):
        return EstimatorTags(interval_method="posterior")

    def effect_interval(self, x, experiment, alpha):
        return np.ones(len(x)), np.full(len(x), 9.0)


def score_all_experiments(dataset, estimator, holdout_data=None):
    return score_fits(dataset, fit_all_experiments(estimator, dataset.train, seed=0), holdout_data)


def test_targets_are_excluded_from_pretraining(dataset):
    estimator = AdaptingSpyEstimator()
    list(fit_new_experiments(estimator, dataset.train, seed=0, sizes=[50, 4], targets=4, groups=2))
    outcome_sets = get_outcome_sets(dataset.train)
    first_sources, _, second_sources, _ = estimator.calls
    assert first_sources == outcome_sets[2:]
    assert second_sources == outcome_sets[:2]


def test_target_samples_are_nested_with_both_arms(dataset):
    estimator = AdaptingSpyEstimator()
    fits = list(fit_new_experiments(estimator, dataset.train, seed=0, sizes=[50, 4], targets=4, groups=2))
    expected = [(experiment_index, size) for experiment_index in range(4) for size in (4, 50)]
    assert [(fit.experiment_index, len(fit.train_rows)) for fit in fits] == expected
    small_sample, large_sample, *_ = estimator.calls[1]
    assert small_sample < large_sample < get_outcome_sets(dataset.train)[0]
    assert all(set(dataset.train.w[fit.train_rows]) == {0, 1} for fit in fits)


def test_estimator_without_adapt_is_refitted_per_sample(dataset):
    estimator = SpyEstimator()
    fits = list(fit_new_experiments(estimator, dataset.train, seed=0, sizes=[10, 20], targets=2, groups=1))
    row_counts = [[len(outcomes) for outcomes in call] for call in estimator.calls]
    assert row_counts == [[400, 400, 10], [400, 400, 20]] * 2
    assert {fit.estimator_experiment_index for fit in fits} == {2}


def test_sizes_are_capped_at_smallest_target(dataset):
    fits = fit_new_experiments(SpyEstimator(), dataset.train, seed=0, sizes=[100, 401, 900], targets=1, groups=1)
    assert [len(fit.train_rows) for fit in fits] == [100, 400]


@pytest.mark.parametrize(
    ("targets", "groups", "message"),
    [(4, 1, r"protocol\.targets=4 leaves no source"), (5, 1, r"targets=5.*1 to 4"), (2, 3, r"groups=3.*1 to 2")],
)
def test_new_experiment_protocol_rejects_invalid_counts(dataset, targets, groups, message):
    with pytest.raises(CatebenchError, match=message):
        list(fit_new_experiments(SpyEstimator(), dataset.train, seed=0, sizes=[100], targets=targets, groups=groups))


def test_scores_match_their_definitions(dataset):
    scores = score_all_experiments(dataset, SpyEstimator()).iloc[0]
    effect = dataset.test.x[:50, 1]
    true_effect = dataset.test.effect[:50]
    data = dataset.train.select_experiment(0)
    mean_difference = data.y[data.w == 1].mean() - data.y[data.w == 0].mean()
    expected = {
        "mse": np.mean((effect - true_effect) ** 2),
        "mse_zero": np.mean(true_effect**2),
        "mse_constant": np.mean((mean_difference - true_effect) ** 2),
        "ate_error": abs(effect.mean() - true_effect.mean()),
        "att_error_train": abs(np.mean(data.x[data.w == 1, 1] / 2 - 1)),
    }
    assert scores[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
    assert np.isnan(scores["coverage"])


def test_coverage_is_fraction_of_true_effects_within_intervals(dataset):
    scores = score_all_experiments(dataset, FixedIntervalEstimator())
    assert scores["coverage"].mean() == pytest.approx(np.mean(dataset.test.effect >= 1))
    assert set(scores["width"]) == {8}


def test_observed_loss_estimates_mse_minus_mse_zero(simulate):
    data, effect = simulate(sizes=(20_000,))
    dataset = BenchmarkDataset(data, ("a",), GroundTruth(data.x, data.experiment, effect), "")
    dataset, holdout_data = dataset.split_holdout(0.5, seed=0)
    assert set(dataset.train.y).isdisjoint(holdout_data.y)
    scores = score_all_experiments(dataset, SpyEstimator(), holdout_data).iloc[0]
    assert scores["observed_loss"] == pytest.approx(scores["mse"] - scores["mse_zero"], abs=0.08)


def test_scoring_rejects_non_finite_effects(dataset):
    estimator = SpyEstimator()
    estimator.effect = lambda x, _: np.full(len(x), np.nan)
    with pytest.raises(DivergedError):
        score_all_experiments(dataset, estimator)


@pytest.mark.parametrize(
    ("learner", "transfer", "settings"),
    [
        ("y", "mlrw", {"network": {"steps": 30}, "transfer": {"meta_steps": 5}}),
        ("dr", "multi_head", {"network": {"steps": 30}}),
        ("t_rf", "pooled", {"learner": {"trees": 5}}),
    ],
)
def test_predictions_do_not_depend_on_true_effects(dataset, monkeypatch, learner, transfer, settings):
    options = {"learner": learner, "transfer": transfer, "network": "mlp", "regressor": "none", "trainer": "default"}
    config = {group: load_config_option(group, name) | settings.get(group, {}) for group, name in options.items()}
    config["protocol"] = load_config_option("protocol", "new_experiment") | {"sizes": [100], "targets": 2}
    config = validate_run_config(config | {"dgp": {"name": "custom"}, "bootstrap": None, "holdout": 0.2})
    predicted_effects = []
    score_test_rows = metrics._score_test_rows

    def record_prediction(dataset, fit, true_effect, prediction):
        predicted_effects.append(prediction.effect)
        return score_test_rows(dataset, fit, true_effect, prediction)

    def score_first_fit(dataset):
        monkeypatch.setattr(benchmark_job, "load_dataset", lambda *_: dataset)
        return benchmark_job.run_repeat(config, seed=0)["results"][0]

    monkeypatch.setattr(metrics, "_score_test_rows", record_prediction)
    random_truth = replace(dataset.test, effect=np.random.default_rng(0).normal(size=200))
    scores = score_first_fit(dataset)
    randomized_scores = score_first_fit(replace(dataset, test=random_truth, train_effect=-dataset.train_effect))
    np.testing.assert_array_equal(predicted_effects[:2], predicted_effects[2:])
    assert scores["observed_loss"] == randomized_scores["observed_loss"]
    assert scores["mse"] != randomized_scores["mse"]


def test_pooled_transfer_equals_one_fit_to_all_rows(dataset):
    data = dataset.train
    pooled_data = data.pool_experiments()
    pooled = resolve_method("t", "pooled", steps=20).build_estimator(0).fit(data)
    reference = resolve_method("t", "none", steps=20).build_estimator(0).fit(pooled_data)
    expected = reference.effect(data.x, pooled_data.experiment)
    np.testing.assert_array_equal(pooled.effect(data.x, data.experiment), expected)
