"""The R-learner."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.base import Learner
from catebench.nn.roles import (
    Columns,
    FittedNetworks,
    Role,
    Stage,
    get_propensity,
    make_outcome_role,
    make_propensity_roles,
)

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class RLearner(Learner):
    """Minimizes ``((y - m) - (w - e) * tau) ** 2``, with outcome m and propensity e (Nie and Wager 2017).

    Parameters
    ----------
    folds : int
        The number of folds with which m and e are cross-fitted.
    """

    folds: int = 2

    parameter_constraints: ClassVar = {"folds": "integer >= 2 <= 20"}
    storage_schema = StorageSchema("learner/r", 1, params=("folds",))

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare the cross-fitted nuisance networks, then the R-loss as a weighted regression."""
        nuisance_roles = (make_outcome_role("m"), *make_propensity_roles(known_propensity))
        tau = Role(
            "tau",
            target=lambda columns: (columns.y - columns.m) / _compute_treatment_residual(columns),
            row_weight=lambda columns: _compute_treatment_residual(columns) ** 2,
        )
        return [Stage(nuisance_roles, fold_count=self.folds), Stage((tau,))]

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return ``tau(x)``."""
        return networks.predict("tau")


def _compute_treatment_residual(columns: Columns) -> Tensor:
    return columns.w - get_propensity(columns)
