"""The Y-learner."""

from __future__ import annotations

from typing import TYPE_CHECKING

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.base import Learner
from catebench.nn.roles import Columns, FittedNetworks, Role, Stage

if TYPE_CHECKING:
    from torch import Tensor


class YLearner(Learner):
    """The X-learner's two stages, trained simultaneously (Künzel et al. 2018, Algorithm 4).

    Every row updates all three networks, each toward the value that the outcome and the other two imply.
    """

    storage_schema = StorageSchema("learner/y", 1)

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare one coupled stage of both outcome networks and the effect network."""
        mu0 = Role("mu0", lambda columns: columns.y - columns.w * columns.tau, predicts_outcome=True)
        mu1 = Role("mu1", lambda columns: columns.y + (1 - columns.w) * columns.tau, predicts_outcome=True)
        tau = Role("tau", _impute_effect)
        return [Stage((mu0, mu1, tau), coupled=True, oversample_minority_arm=True)]

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return ``tau(x)``."""
        return networks.predict("tau")


def _impute_effect(columns: Columns) -> Tensor:
    return (columns.y - columns.mu0).where(columns.w == 1, columns.mu1 - columns.y)
