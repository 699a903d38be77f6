import numpy as np
import pytest
from scipy import stats

from catebench import CATE
from catebench.analysis.between_experiments import ExperimentAverage, compare_experiments
from catebench.analysis.scored_data import ScoredData
from catebench.analysis.targeting import TargetingVerdict
from catebench.analysis.variation import VariationVerdict
from catebench.core.data import ExperimentData
from catebench.inference.aipw import AIPWScores
from catebench.inference.estimate import Estimate


def compare_differences_of_means(y, treated_count):
    """Compare the rows of `y`, each an experiment whose first units are treated, given Welch's standard errors."""
    experiment_count, unit_count = y.shape
    arms = (y[:, treated_count:], y[:, :treated_count])
    means = [arm.mean(axis=1) for arm in arms]
    errors = np.hypot(*(stats.sem(arm, axis=1) for arm in arms))
    averages = [
        ExperimentAverage(str(index), treated_count, unit_count - treated_count, Estimate(value, error, 1e6), None)
        for index, (value, error) in enumerate(zip(means[1] - means[0], errors, strict=True))
    ]
    experiment = np.arange(experiment_count).repeat(unit_count)
    w = np.tile(np.arange(unit_count) < treated_count, experiment_count).astype(np.int8)
    propensity = np.full(y.size, w.mean())
    unused = np.zeros(y.size)
    aipw = AIPWScores(unused, propensity, means[0][experiment], means[1][experiment], unused, unused)
    data = ExperimentData(np.zeros((y.size, 1), np.float32), w, y.ravel(), experiment)
    cochran_q = np.sum(((means[1] - means[0] - np.average(means[1] - means[0], weights=errors**-2)) / errors) ** 2)
    test = compare_experiments(ScoredData(data, aipw), averages, 1, 1)
    return test.p_value, stats.chi2.sf(cochran_q, experiment_count - 1)


def test_p_value_equals_cochran_q_in_large_samples():
    y = np.random.default_rng(0).normal(size=(5, 4000)) * np.arange(1, 6)[:, None]
    y[:, :2000] += [[1], [1.2], [1], [0.8], [1]]
    p_value, expected = compare_differences_of_means(y, 2000)
    assert expected < 0.05
    assert p_value == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("effect", [0, 2])
def test_tiny_skewed_experiments_keep_size(effect):
    shift = effect * (np.arange(30) < 24)
    draws = np.random.default_rng(0).lognormal(size=(100, 40, 30)) + shift
    rejection_rate, cochran_rate = np.mean(np.less([compare_differences_of_means(y, 24) for y in draws], 0.05), axis=0)
    assert cochran_rate > 0.1
    assert rejection_rate <= 0.05


@pytest.mark.parametrize(
    ("transfer", "expected_policy"),
    [("none", TargetingVerdict.TREAT_BY_THRESHOLD), ("pooled", TargetingVerdict.DEPENDS_ON_EXPERIMENT)],
)
def test_opposite_experiments_are_a_variation_finding(transfer, expected_policy):
    rng = np.random.default_rng(0)
    site = np.arange(8).repeat(100)
    w = np.arange(800) % 2
    y = w * np.where(site < 5, 3, -2) + rng.normal(size=800)
    model = CATE("constant", transfer).fit(y, w, rng.normal(size=(800, 2)), experiment=site, propensity=0.5)
    (treatment,) = model.analyze().treatments
    variation = treatment.overall.variation
    assert variation.verdict is VariationVerdict.FOUND_BETWEEN_EXPERIMENTS
    assert int(variation.between.highest.experiment) < 5 <= int(variation.between.lowest.experiment)
    assert treatment.has_variation
    assert treatment.overall.targeting.verdict is expected_policy
