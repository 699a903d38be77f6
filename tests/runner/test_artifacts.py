import io

import numpy as np
import pandas as pd
import pytest

from catebench.api.methods import resolve_method
from catebench.benchmark.protocols import fit_all_experiments
from catebench.estimators.baselines import ConstantEffect
from catebench.runner.artifacts import collect_artifacts


@pytest.fixture
def data(simulate):
    return simulate(sizes=(120, 100))[0]


def collect_first_artifacts(estimator, data):
    return collect_artifacts(next(fit_all_experiments(estimator, data, seed=0)), data)


def test_ensemble_artifacts_contain_member_weights(data):
    members = [{"learner": "index", "settings": {"steps": 2}}]
    estimator = resolve_method("auto", members=members, folds=2).build_estimator(0)
    metrics, files = collect_first_artifacts(estimator, data)
    table = pd.read_csv(io.BytesIO(files["weights.csv"]), index_col="experiment")
    expected = pd.DataFrame(estimator.weights())
    assert list(table.index) == [1, 2]
    assert list(table.columns) == list(expected.columns)
    np.testing.assert_allclose(table, expected, atol=1e-6)
    assert metrics == pytest.approx(expected.mean().add_prefix("weight/").to_dict())


def test_bart_artifacts_describe_first_experiment(data):
    estimator = resolve_method("bart", trees=5, burn_in=20, draws=20, permutations=3).build_estimator(0)
    metrics, files = collect_first_artifacts(estimator, data)
    assert set(files) == {"bart_effects.csv", "bart_effects.png"}
    assert len(pd.read_csv(io.BytesIO(files["bart_effects.csv"]))) == 120
    assert {"ate", "att", "permutation_p"} <= set(metrics)


def test_estimator_with_weights_array_has_no_artifacts(data):
    estimator = ConstantEffect()
    estimator.weights = np.ones(3)
    assert collect_first_artifacts(estimator, data) == ({}, {})
