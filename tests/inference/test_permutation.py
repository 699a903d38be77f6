from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from catebench.api.causal_bart import CausalBART
from catebench.core.errors import CatebenchError
from catebench.inference.permutation import AssignmentMechanism, run_permutation_test

CLUSTER = np.arange(60) % 30
PROPENSITIES = [pytest.param(np.full(60, 0.5), id="constant"), pytest.param(np.linspace(0.3, 0.7, 60), id="varying")]


def simulate_confounded_data(seed, effect=0.0, row_count=150):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2))
    propensity = expit(2 * x[:, 0])
    w = (rng.random(row_count) < propensity).astype(np.int8)
    y = 2 * x[:, 0] + effect * w + rng.normal(size=row_count)
    return x, w, y, propensity


def compute_treated_sum_p_value(seed, use_true_propensity):
    _, w, y, propensity = simulate_confounded_data(seed, row_count=40)
    mechanism = AssignmentMechanism(w, propensity if use_true_propensity else np.full(40, 0.5), None, None)
    return run_permutation_test(lambda permuted_w, _: y @ permuted_w, mechanism, 9, [seed]).p_value


def compute_bart_p_value(seed, effect):
    x, w, y, _ = simulate_confounded_data(seed, effect)
    return CausalBART(seed, burn_in=0, draws=1).fit(y, w, X=x).permutation_test(19).p_value


def test_shuffle_samples_assignments_conditional_on_treated_count():
    propensity = np.array([0.1, 0.3, 0.5, 0.8, 0.9])
    w = np.array([1, 1, 0, 0, 0])
    mechanism = AssignmentMechanism(w, propensity, None, None)
    rng = np.random.default_rng(0)
    treated_pairs = list(combinations(range(5), 2))
    pair_indices = [treated_pairs.index(tuple(np.flatnonzero(mechanism.shuffle(w, rng)))) for _ in range(2000)]
    pair_odds = (propensity / (1 - propensity))[np.array(treated_pairs)].prod(axis=1)
    expected_counts = 2000 * pair_odds / pair_odds.sum()
    assert stats.chisquare(np.bincount(pair_indices, minlength=10), expected_counts).pvalue > 0.001


@pytest.mark.parametrize("propensity", PROPENSITIES)
def test_permutations_preserve_stratified_cluster_design(propensity):
    strata = np.repeat([2, 0, 1], [7, 2, 21])[CLUSTER]
    w = (CLUSTER % 4 == 0).astype(np.int8)
    assignments = []

    def record_assignment(permuted_w, seed):
        assignments.append(permuted_w)
        return 0.0

    run_permutation_test(record_assignment, AssignmentMechanism(w, propensity, strata, CLUSTER), 50, [0])
    for permuted_w in assignments:
        np.testing.assert_array_equal(permuted_w[:30], permuted_w[30:])
        np.testing.assert_array_equal(np.bincount(strata, permuted_w), np.bincount(strata, w))
    assert np.std(assignments, axis=0).min() > 0


@pytest.mark.parametrize("propensity", PROPENSITIES)
def test_mechanism_rejects_cluster_with_mixed_treatment(propensity):
    with pytest.raises(CatebenchError, match="differ in treatment"):
        AssignmentMechanism(np.arange(60) < 30, propensity, None, CLUSTER)


def test_true_propensities_give_uniform_p_values_for_confounded_statistic():
    ranks = [round(10 * compute_treated_sum_p_value(seed, use_true_propensity=True)) - 1 for seed in range(300)]
    assert stats.chisquare(np.bincount(ranks)).pvalue > 0.001


def test_uniform_permutations_reject_true_null_under_confounding():
    assert np.mean([compute_treated_sum_p_value(seed, use_true_propensity=False) <= 0.1 for seed in range(30)]) > 0.9


def test_bart_statistic_controls_type_one_error_with_estimated_propensities():
    p_values = np.array([compute_bart_p_value(seed, effect=0) for seed in range(60)])
    assert np.mean(p_values <= 0.05) <= 0.1
    assert p_values.mean() == pytest.approx(0.525, abs=0.1)


def test_bart_statistic_detects_effect_under_confounding():
    assert np.mean([compute_bart_p_value(seed, effect=1.5) <= 0.05 for seed in range(10)]) >= 0.9
