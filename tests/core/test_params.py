import pytest

from catebench import CatebenchError
from catebench.core import registry
from catebench.core.params import clone
from catebench.estimators.baselines import LinearTLearner
from catebench.estimators.forests import ForestTLearner
from catebench.estimators.meta.pooled import PooledEstimator


def test_clone_drops_nested_fitted_state(simulate):
    fitted = LinearTLearner(seed=3).fit(simulate()[0])
    cloned = clone(PooledEstimator(fitted))
    assert vars(cloned.estimator) == {"seed": 3}


def test_set_params_rejects_unknown_name():
    with pytest.raises(CatebenchError, match=r"no setting 'tree'.*trees"):
        ForestTLearner().set_params(tree=3)


def test_validate_params_names_constraint():
    with pytest.raises(CatebenchError, match=r"learner\.trees=0 is not valid: expected integer >= 1"):
        ForestTLearner(trees=0).validate_params("learner.")


def test_register_rejects_taken_name():
    with pytest.raises(CatebenchError, match="already registered"):
        registry.register("learner", "t_lm", ForestTLearner)
