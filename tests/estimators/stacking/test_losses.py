import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catebench.core.data import ExperimentData
from catebench.estimators.base import Estimator
from catebench.estimators.stacking.losses import assign_stacking_folds, compute_held_out_losses
from catebench.estimators.stacking.tasks import MemberTask, create_data_views


class MemorizingEstimator(Estimator):
    """Returns the transformed outcome for a training row, and 0 for any other row."""

    def fit(self, data):
        self.effects_ = dict(zip(data.x[:, 0], (2 * data.w - 1) * 2 * data.y, strict=True))
        return self

    def effect(self, x, experiment):
        return np.array([self.effects_.get(value, 0.0) for value in x[:, 0]])


@given(seed=st.integers(0, 1000), row_count=st.integers(2, 30), fold_count=st.integers(2, 5))
def test_folds_keep_clusters_whole_without_emptying_an_arm(seed, row_count, fold_count):
    rng = np.random.default_rng(seed)
    w = np.append([0, 1], rng.random(row_count - 2) < 0.1).astype(np.int8)
    cluster = rng.integers(8, size=row_count)
    data = ExperimentData(np.zeros((row_count, 1)), w, np.zeros(row_count), np.zeros(row_count, int), cluster=cluster)
    fold = assign_stacking_folds(data, fold_count, seed)
    assert all(np.ptp(fold[cluster == label]) == 0 for label in cluster)
    assert all(set(w[fold != fold_index]) == {0, 1} for fold_index in range(fold_count))


def test_memorizing_member_has_loss_of_zero_effect(simulate):
    data, _ = simulate(sizes=(80,))
    task = MemberTask(lambda train: MemorizingEstimator().fit(train), np.array([True]), predicts_outcomes=False)
    fold = assign_stacking_folds(data, fold_count=4, seed=0)
    (quadratic_form,) = compute_held_out_losses(create_data_views(data, 0), [task], fold, False).quadratic_forms
    assert quadratic_form[0, 0] == pytest.approx(quadratic_form[-1, -1])
