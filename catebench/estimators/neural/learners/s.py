"""The S-learner."""

from __future__ import annotations

from typing import TYPE_CHECKING

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.base import Learner
from catebench.nn.roles import FittedNetworks, Stage, make_outcome_role

if TYPE_CHECKING:
    from torch import Tensor


class SLearner(Learner):
    """One outcome network of the covariates and the treatment (Künzel et al. 2018, Algorithm 2)."""

    uses_treatment_input = True

    storage_schema = StorageSchema("learner/s", 1)

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare the outcome regression on both arms."""
        return [Stage((make_outcome_role("mu"),), oversample_minority_arm=True)]

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return ``mu(x, 1) - mu(x, 0)``."""
        return networks.predict("mu", w=1) - networks.predict("mu", w=0)
