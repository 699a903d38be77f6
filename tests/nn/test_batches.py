"""Oversampling of the minority arm."""

import numpy as np
import pytest

from catebench.nn.batches import oversample_minority_arm

SAMPLE_COUNT = 64_000


def measure_control_fraction(row_count):
    """Oversample rows of which 5% are controls, and return the controls' fraction of the first 1,000."""
    w = (np.arange(row_count) % 20 > 0).astype(int)
    row_indices = oversample_minority_arm(np.arange(row_count), w, SAMPLE_COUNT)
    assert set(row_indices) == set(range(row_count))
    return np.mean(w[row_indices[:1000]] == 0)


def test_oversampling_skips_small_experiment():
    assert measure_control_fraction(2_000) == 0.05


def test_oversampling_reaches_parity_in_large_experiment():
    assert measure_control_fraction(400_000) == pytest.approx(0.5, abs=0.01)


def test_oversampling_limits_minority_epochs():
    control_count = 3_000
    epoch_count = measure_control_fraction(20 * control_count) * SAMPLE_COUNT / control_count
    assert epoch_count == pytest.approx(4, abs=0.6)
