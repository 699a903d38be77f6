"""The S- and T-learners on random forests (Künzel et al. 2018, Algorithms 1 and 2)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.storage import StorageSchema
from catebench.estimators.base import Estimator

# Numba loads at the first fit, so that a config error that names these classes is reported quickly.
if TYPE_CHECKING:
    from catebench.trees.forest import FittedForest


@dataclass(eq=False)
class ForestLearner(Estimator):
    """Base class of the learners on random forests.

    Parameters
    ----------
    trees : int
        The number of trees per forest.
    min_leaf : int, optional
        The minimum number of rows per leaf. Defaults to half the square root of the row count, and at least 5.
    columns : float
        The fraction of columns to evaluate per split.
    seed : int
        Seeds the bootstrap samples and the candidate columns.
    """

    trees: int = 100
    min_leaf: int | None = None
    columns: float = 0.5
    seed: int = 0

    parameter_constraints: ClassVar = {
        "trees": "integer >= 1 <= 100000",
        "min_leaf": "null or integer >= 1",
        "columns": "number > 0 <= 1",
    }

    def _fit_forest(self, x: np.ndarray, y: np.ndarray) -> "FittedForest":
        from catebench.trees.forest import RandomForest

        return RandomForest(self.trees, self.min_leaf, self.columns).fit(x, y, self.seed)


class ForestSLearner(ForestLearner):
    """The S-learner: one forest, with the treatment as an additional covariate.

    Parameters
    ----------
    trees, min_leaf, columns, seed
        As in `ForestLearner`.

    Attributes
    ----------
    forest_ : FittedForest
        The outcome regression, whose last column is the treatment.
    """

    storage_schema = StorageSchema(
        "learner/s_rf", 1, params=("trees", "min_leaf", "columns", "seed"), state={"forest": "forest_"}
    )

    def fit(self, data: ExperimentData) -> Self:
        """Regress the outcome on the covariates and the treatment in `data`."""
        self.forest_ = self._fit_forest(np.column_stack([data.x, data.w]), data.y)
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the difference of the predictions under treatment and control, of shape (row_count,)."""
        return self._predict_arm(x, 1) - self._predict_arm(x, 0)

    def _predict_arm(self, x: np.ndarray, arm: int) -> np.ndarray:
        from catebench.trees.forest import predict_forest

        return predict_forest(self.forest_, np.column_stack([x, np.full(len(x), arm, x.dtype)]))


class ForestTLearner(ForestLearner):
    """The T-learner: one forest per arm.

    Parameters
    ----------
    trees, min_leaf, columns, seed
        As in `ForestLearner`.

    Attributes
    ----------
    forests_ : list of FittedForest
        The outcome regressions of the control arm and the treated arm.
    """

    storage_schema = StorageSchema(
        "learner/t_rf", 1, params=("trees", "min_leaf", "columns", "seed"), state={"forests": "forests_"}
    )

    def fit(self, data: ExperimentData) -> Self:
        """Regress the outcome on the covariates in each arm of `data`."""
        arm_masks = [data.w == arm for arm in (0, 1)]
        self.forests_ = [self._fit_forest(data.x[mask], data.y[mask]) for mask in arm_masks]
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the difference of the two forests' predictions, of shape (row_count,)."""
        from catebench.trees.forest import predict_forest

        return predict_forest(self.forests_[1], x) - predict_forest(self.forests_[0], x)
