"""The T-learner."""

from __future__ import annotations

from typing import TYPE_CHECKING

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.base import Learner
from catebench.nn.roles import FittedNetworks, Stage, make_outcome_role

if TYPE_CHECKING:
    from torch import Tensor


class TLearner(Learner):
    """One outcome network per arm (Künzel et al. 2018, Algorithms 1 and 7)."""

    storage_schema = StorageSchema("learner/t", 1)

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare the outcome regression of each arm."""
        return [Stage((make_outcome_role("mu0", arm=0), make_outcome_role("mu1", arm=1)))]

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return ``mu1(x) - mu0(x)``."""
        return networks.predict("mu1") - networks.predict("mu0")
