import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from catebench.core.data import ExperimentData
from catebench.inference.crossfit import cross_fit
from catebench.inference.splitting import draw_split_ranks, make_splits

SEEDS = st.integers(0, 999)
SIZES = st.lists(st.integers(1, 80), min_size=1, max_size=4)


def simulate_households(seed, sizes):
    rng = np.random.default_rng(seed)
    household = rng.integers(40, size=sum(sizes))
    experiment = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    w = (household % 3 == 0).astype(np.int8)
    return ExperimentData(household[:, None], w, rng.random(len(w)), experiment, cluster=household)


@given(SEEDS, SIZES)
def test_ranks_ignore_other_experiments(seed, sizes):
    data = simulate_households(seed, sizes)
    ranks = draw_split_ranks(data, seed, "folds")
    for experiment_index, rows in enumerate(data.experiment_rows):
        expected = draw_split_ranks(data.select_experiment(experiment_index), seed, "folds")
        np.testing.assert_array_equal(ranks[rows], expected)


@given(SEEDS, SIZES)
def test_ranks_are_evenly_spaced_over_clusters(seed, sizes):
    data = simulate_households(seed, sizes)
    ranks = draw_split_ranks(data, seed, "folds")
    for rows in data.experiment_rows:
        for arm in set(data.w[rows]):
            arm_rows = rows[data.w[rows] == arm]
            cluster_count = len(set(data.cluster[arm_rows]))
            assert len(set(zip(data.cluster[arm_rows], ranks[arm_rows], strict=True))) == cluster_count
            np.testing.assert_allclose(np.unique(ranks[arm_rows]), (np.arange(cluster_count) + 0.5) / cluster_count)


@given(SEEDS, SIZES)
def test_concatenate_inverts_select_experiment(seed, sizes):
    data = simulate_households(seed, sizes)
    concatenated = ExperimentData.concatenate([data.select_experiment(index) for index in range(len(sizes))])
    expected = data[np.argsort(data.experiment, kind="stable")]
    for actual_array, expected_array in zip(concatenated.to_arrays(), expected.to_arrays(), strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


@given(st.lists(st.integers(-1, 3), min_size=2, max_size=30).filter(lambda fold: max(fold) >= 0), st.booleans())
def test_cross_fit_trains_on_other_folds_only(fold, parallel):
    fold = np.array(fold)
    y = np.arange(len(fold), dtype=float) ** 2
    (sums,) = cross_fit([lambda train, test: np.full(len(test), y[train].sum())], make_splits(fold), parallel=parallel)
    np.testing.assert_array_equal(sums, [np.nan if index < 0 else y[fold != index].sum() for index in fold])
