import numpy as np
import pytest
from scipy import stats

from catebench.inference.aipw import combine_scores, compute_aipw_scores
from catebench.inference.average import estimate_average_effect


def compute_scores(data):
    parts = [compute_aipw_scores(data.select_experiment(index), 0) for index in range(data.experiment_count)]
    return combine_scores(data, parts)


def estimate_effect(data, weights=None):
    return estimate_average_effect(data, compute_scores(data), weights)


def compute_cr2_reference(y, w, cluster):
    """Return the CR2 variance and the Bell-McCaffrey degrees of freedom, from their definitions with full matrices."""
    design = np.column_stack([np.ones(len(w)), w])
    coefficients = np.linalg.pinv(design)[1]
    annihilator = np.eye(len(w)) - design @ np.linalg.pinv(design)
    columns = []
    for label in np.unique(cluster):
        mask = cluster == label
        eigenvalues, eigenvectors = np.linalg.eigh(annihilator[np.ix_(mask, mask)])
        columns.append(
            annihilator[:, mask] @ (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T @ coefficients[mask]
        )
    columns = np.array(columns)
    eigenvalues = np.linalg.eigvalsh(columns @ columns.T)
    return np.square(columns @ y).sum(), eigenvalues.sum() ** 2 / np.square(eigenvalues).sum()


def test_balanced_arms_match_t_test(make_data):
    w = np.arange(40) % 2
    y = np.random.default_rng(0).uniform(size=40) + 0.1 * w
    estimate = estimate_effect(make_data(y, w))
    reference = stats.ttest_ind(y[w == 1], y[w == 0])
    assert estimate.get_interval() == pytest.approx(tuple(reference.confidence_interval()))
    assert estimate.p_value == pytest.approx(reference.pvalue)


def test_unequal_clusters_match_cr2_definition(make_data):
    cluster = np.repeat(np.arange(7), [2, 9, 4, 3, 12, 5, 6])
    w = cluster < 3
    # Alternating signs make the intraclass correlation zero. The small arm varies more, so nothing is raised.
    y = (-1.0) ** np.arange(len(w)) + np.array([0.6, -0.5, 0.4, 0.05, 0, -0.05, 0])[cluster]
    variance, degrees_of_freedom = compute_cr2_reference(y, w, cluster)
    estimate = estimate_effect(make_data(y, w, cluster=cluster))
    assert estimate.value == pytest.approx(y[w].mean() - y[~w].mean())
    assert estimate.standard_error**2 == pytest.approx(variance)
    assert estimate.degrees_of_freedom == pytest.approx(degrees_of_freedom)


def test_small_arm_without_events_is_not_significant(make_data):
    w = np.arange(2000) < 1800
    y = np.arange(2000) < 12
    assert stats.ttest_ind(1.0 * y[w], 1.0 * y[~w], equal_var=False).pvalue < 0.001
    estimate = estimate_effect(make_data(y, w))
    assert estimate.p_value == pytest.approx(stats.chi2_contingency([[12, 1788], [0, 200]], False).pvalue, abs=0.1)
    lower, upper = estimate.get_interval()
    assert estimate.value - lower > upper - estimate.value


def test_no_events_follow_rule_of_three(make_data):
    w = np.arange(2100) < 100
    assert estimate_effect(make_data(np.zeros(2100), w)).get_interval()[1] == pytest.approx(3 / 100, rel=0.15)


def test_pooled_estimate_ignores_differences_between_experiments(make_data):
    rng = np.random.default_rng(0)
    experiment = rng.permutation(np.repeat([0, 1], [300, 900]))
    w = rng.random(1200) < np.array([0.3, 0.6])[experiment]
    data = make_data(50 * experiment + w * (1 + 9 * experiment) + rng.normal(size=1200), w, experiment=experiment)
    parts = [estimate_effect(data.select_experiment(index)) for index in (0, 1)]
    pooled = estimate_effect(data)
    assert pooled.value == pytest.approx(0.25 * parts[0].value + 0.75 * parts[1].value)
    expected_error = np.hypot(0.25 * parts[0].standard_error, 0.75 * parts[1].standard_error)
    assert pooled.standard_error == pytest.approx(expected_error, rel=0.01)
    assert estimate_effect(data, experiment == 0).get_interval() == pytest.approx(parts[0].get_interval())


def test_sites_of_three_clusters_match_t_test_of_site_differences(make_data):
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(3 * 78), 4)
    experiment = cluster // 3
    w = cluster % 3 == 0
    y = 5 * rng.normal(size=78)[experiment] + rng.uniform(size=3 * 78)[cluster] + 0.1 * rng.normal(size=len(w))
    differences = np.bincount(experiment, np.where(w, y / 4, -y / 8))
    estimate = estimate_effect(make_data(y, w, experiment=experiment, cluster=cluster))
    assert estimate.value == pytest.approx(differences.mean())
    assert estimate.standard_error == pytest.approx(stats.sem(differences), rel=0.01)
    assert 60 < estimate.degrees_of_freedom <= 77


def test_subset_standard_error_matches_sampling_distribution(make_data):
    rng = np.random.default_rng(0)
    experiment = np.repeat(np.arange(4), 30)
    mask = np.arange(120) % 3 == 0
    errors = []
    for _ in range(150):
        w = np.concatenate([rng.permutation(30) < 18 for _ in range(4)])
        y = experiment + mask * (1 + 2 * w) + rng.normal(size=120)
        estimate = estimate_effect(make_data(y, w, experiment=experiment), mask)
        errors.append((estimate.value - 2) / estimate.standard_error)
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(1, abs=0.15)


def test_sampling_weights_give_difference_of_weighted_means(make_data):
    rng = np.random.default_rng(0)
    w = np.arange(600) % 2 == 1
    weight = rng.choice([0.0, 1, 5], 600)
    y = 0.2 * w * weight + rng.normal(size=600)
    means = [np.average(y[arm], weights=weight[arm]) for arm in (~w, w)]
    terms = [weight[arm] * (y[arm] - mean) / weight[arm].sum() for arm, mean in zip((~w, w), means, strict=True)]
    estimate = estimate_effect(make_data(y, w, weight=weight))
    assert estimate.value == pytest.approx(means[1] - means[0])
    assert estimate.standard_error == pytest.approx(np.linalg.norm(terms), rel=0.05)


def test_known_strata_give_stratified_difference_of_means(make_data):
    rng = np.random.default_rng(0)
    stratum = rng.integers(3, size=300)
    propensity = np.array([0.2, 0.5, 0.7])[stratum]
    w = rng.random(300) < propensity
    y = 100 * (stratum == 1) + w + rng.normal(size=300)
    differences = np.array([y[(stratum == index) & w].mean() - y[(stratum == index) & ~w].mean() for index in range(3)])
    estimate = estimate_effect(make_data(y, w, propensity=propensity))
    assert estimate.value == pytest.approx(differences[stratum].mean())
    assert estimate.standard_error < 0.2


@pytest.mark.parametrize("row_count", [0, 3])
def test_subset_without_two_units_per_arm_is_unbounded(make_data, row_count):
    estimate = estimate_effect(make_data(np.arange(20), np.arange(20) % 2), np.arange(20) < row_count)
    assert estimate.standard_error == np.inf
    assert estimate.p_value == 1
