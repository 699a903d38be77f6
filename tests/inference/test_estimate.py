import numpy as np
import pytest

from catebench.inference.estimate import Estimate


def test_upper_end_matches_poisson_score_interval():
    count = 4
    z = 1.959964
    _, upper = Estimate(count, np.sqrt(count), 1e9, variance_slope=1).get_interval()
    assert upper == pytest.approx(count + z**2 / 2 + z * np.sqrt(count + z**2 / 4))


@pytest.mark.parametrize("slope", [-0.4, 0, 0.4])
def test_interval_at_p_value_ends_at_zero(slope):
    estimate = Estimate(1.5, 0.6, 12, slope)
    assert estimate.get_interval(estimate.p_value)[0] == pytest.approx(0, abs=1e-8)


def test_negative_rescaling_mirrors_asymmetric_interval():
    estimate = Estimate(1.5, 0.6, 12, -0.4)
    lower, upper = estimate.get_interval()
    assert estimate.rescale(-3).get_interval() == pytest.approx((-3 * upper, -3 * lower))
    assert estimate.rescale(-3).p_value == pytest.approx(estimate.p_value)
