"""The DR-learner."""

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
class DRLearner(Learner):
    """Regresses the doubly robust pseudo-outcome on the covariates (Kennedy 2020).

    Parameters
    ----------
    folds : int
        The number of folds with which the outcome and propensity networks are cross-fitted.
    """

    folds: int = 2

    parameter_constraints: ClassVar = {"folds": "integer >= 2 <= 20"}
    storage_schema = StorageSchema("learner/dr", 1, params=("folds",))

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare the cross-fitted nuisance networks, then the regression of the pseudo-outcome."""
        nuisance_roles = (
            make_outcome_role("mu0", arm=0),
            make_outcome_role("mu1", arm=1),
            *make_propensity_roles(known_propensity),
        )
        return [Stage(nuisance_roles, fold_count=self.folds), Stage((Role("tau", _compute_pseudo_outcome),))]

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return ``tau(x)``."""
        return networks.predict("tau")


def _compute_pseudo_outcome(columns: Columns) -> Tensor:
    """Its conditional mean is the effect if either the outcome networks or the propensity are correct."""
    propensity = get_propensity(columns)
    treated_correction = columns.w * (columns.y - columns.mu1) / propensity
    control_correction = (1 - columns.w) * (columns.y - columns.mu0) / (1 - propensity)
    return columns.mu1 - columns.mu0 + treated_correction - control_correction
