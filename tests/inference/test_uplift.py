from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from catebench.inference.estimate import estimate_mean
from catebench.inference.uplift import OutOfFoldEvaluation


def create_evaluation(effect, score):
    return OutOfFoldEvaluation(np.array(effect, float), np.array(score, float), np.zeros(len(effect), int), None)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-9, 9)), min_size=2, max_size=5))
def test_metrics_average_over_orders_of_tied_rows(pairs):
    evaluation = create_evaluation(*zip(*pairs, strict=True))
    row_count = len(pairs)
    ranked_scores = [[score for _, score in sorted(order, key=lambda pair: -pair[0])] for order in permutations(pairs)]
    expected_curve = np.append(0, np.cumsum(ranked_scores, axis=1).mean(axis=0)) / row_count
    fractions = np.arange(row_count + 1) / row_count
    curve = [evaluation.estimate_top_effect(fraction).value * fraction for fraction in fractions[1:]]
    assert curve == pytest.approx(expected_curve[1:], abs=1e-9)
    expected_area = np.trapezoid(expected_curve - fractions * expected_curve[-1], fractions)
    assert evaluation.estimate_qini_area().value == pytest.approx(expected_area, abs=1e-9)


def test_constant_prediction_has_no_lift():
    evaluation = create_evaluation([2] * 50, np.arange(50))
    assert evaluation.estimate_qini_area().value == pytest.approx(0, abs=1e-9)
    assert evaluation.estimate_calibration_slope().value == pytest.approx(0, abs=1e-9)
    assert evaluation.estimate_lift(0.3).value == pytest.approx(0, abs=1e-9)


def test_constant_prediction_has_equal_quantile_groups():
    groups = create_evaluation([2] * 50, np.arange(50)).estimate_quantile_groups(5)
    assert [group.observed.value for group in groups] == pytest.approx([24.5] * 5)


def test_metrics_converge_to_ground_truth_values():
    rng = np.random.default_rng(0)
    true_effect = rng.normal(size=100_000)
    evaluation = create_evaluation(2 * true_effect, true_effect + rng.normal(0, 2, len(true_effect)))
    assert evaluation.estimate_calibration_slope().value == pytest.approx(0.5, abs=0.01)
    assert evaluation.estimate_loss_reduction(true_effect).value == pytest.approx(-1, abs=0.05)
    assert evaluation.estimate_top_effect(0.5).value == pytest.approx(np.sqrt(2 / np.pi), abs=0.03)
    gains = [gain.value for gain in evaluation.estimate_policy_gains(0)]
    assert gains == pytest.approx([stats.norm.pdf(0)] * 2, abs=0.02)


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    arrays = [rng.integers(6, size=40).astype(float), rng.normal(size=40), rng.integers(2, size=40), np.arange(40)]
    counts = rng.integers(1, 5, size=40)
    weighted = OutOfFoldEvaluation(*arrays, counts.astype(float))
    repeated = OutOfFoldEvaluation(*(array.repeat(counts) for array in arrays))

    def collect_intervals(evaluation):
        estimates = [evaluation.estimate_top_effect(0.3), evaluation.estimate_calibration_slope()]
        estimates += [evaluation.estimate_qini_area(), *evaluation.estimate_policy_gains(2)]
        return [estimate.get_interval() for estimate in estimates]

    np.testing.assert_allclose(collect_intervals(weighted), collect_intervals(repeated))


@pytest.mark.parametrize("effect_scale", [0, 10])
def test_group_intervals_cover_population_effects(effect_scale):
    """With `effect_scale` 10, intervals without the cut points' error cover 50% to 85%."""
    row_count = 450
    fold = np.arange(row_count) % 3
    quintile_means = -5 * np.diff(stats.norm.pdf(stats.norm.ppf(np.linspace(0, 1, 6))))
    is_covered = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=row_count)
        score = effect_scale * x + rng.normal(size=row_count)
        slopes = np.array([x[fold != index] @ score[fold != index] / 300 for index in range(3)])
        groups = OutOfFoldEvaluation(slopes[fold] * x, score, fold, None).estimate_quantile_groups(5)
        lower, upper = np.transpose([group.observed.get_interval() for group in groups])
        is_covered.append((lower <= effect_scale * quintile_means) & (effect_scale * quintile_means <= upper))
    assert 0.93 <= np.mean(is_covered) <= 0.985


def test_qini_area_ignores_differences_between_blocks():
    block = np.repeat([0, 1], 50)
    assert OutOfFoldEvaluation(block.astype(float), block.astype(float), block, None).estimate_qini_area().value == 0


def test_clustered_mean_has_standard_error_of_cluster_means():
    values = np.random.default_rng(0).normal(size=(12, 4))
    estimate = estimate_mean(values.ravel(), np.repeat(np.arange(12) * 3, 4))
    assert estimate.standard_error == pytest.approx(stats.sem(values.mean(axis=1)))
    assert estimate.degrees_of_freedom <= 11
