"""The X-learner."""

from __future__ import annotations

from typing import TYPE_CHECKING

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.base import Learner
from catebench.nn.roles import FittedNetworks, Role, Stage, make_outcome_role

if TYPE_CHECKING:
    from torch import Tensor


class XLearner(Learner):
    """Regresses each arm's effects, imputed with the other arm's network (Künzel et al. 2018, Algorithm 3)."""

    storage_schema = StorageSchema("learner/x", 1)

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare the outcome regression of each arm, then the regression of its imputed effects."""
        mu0 = make_outcome_role("mu0", arm=0)
        mu1 = make_outcome_role("mu1", arm=1)
        tau0 = Role("tau0", lambda columns: columns.mu1 - columns.y, arm=0)
        tau1 = Role("tau1", lambda columns: columns.y - columns.mu0, arm=1)
        return [Stage((mu0, mu1)), Stage((tau0, tau1))]

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return ``g * tau0(x) + (1 - g) * tau1(x)``. The treated fraction is one of the paper's two choices of g."""
        treated_fraction = networks.treated_fraction
        return treated_fraction * networks.predict("tau0") + (1 - treated_fraction) * networks.predict("tau1")
