"""Cut points and bins."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from catebench.trees.binning import assign_bins, make_cut_grid

over_columns = given(
    values=arrays(float, st.integers(1, 60), elements=st.floats(allow_nan=False, allow_infinity=False)),
    max_cut_count=st.integers(1, 80),
)


def bin_distinct_values(values, max_cut_count):
    """Return the bins of the sorted distinct `values`, and the number of cut points."""
    grid = make_cut_grid(values[:, None], max_cut_count)
    distinct_values = np.unique(values)
    bins = assign_bins(distinct_values[:, None], grid, len(distinct_values), slice(None))
    return bins[0].astype(int), grid.shape[1]


@over_columns
def test_grid_respects_max_cut_count(values, max_cut_count):
    assert make_cut_grid(values[:, None], max_cut_count).shape[1] <= max_cut_count


@over_columns
def test_sorted_values_fill_every_bin_in_order(values, max_cut_count):
    bins, cut_count = bin_distinct_values(values, max_cut_count)
    assert set(np.diff(bins)) <= {0, 1}
    assert bins[0] == 0
    assert bins[-1] == cut_count


@over_columns
def test_bins_separate_all_values_given_enough_cuts(values, max_cut_count):
    bins, _ = bin_distinct_values(values, max_cut_count)
    assert bins[-1] == len(bins) - 1 or len(bins) > max_cut_count + 1


def test_grid_keeps_resolution_despite_outlier():
    column = np.append(np.linspace(0, 1, 1000), 1e9)
    assert (make_cut_grid(column[:, None], 100) < 1).sum() >= 49
