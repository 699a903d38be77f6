"""``transfer=joint``."""

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.transfers.multi_head import MultiHead
from catebench.nn.weights import Weights


class JointTraining(MultiHead):
    """Trains one trunk for all roles and experiments (Künzel et al. 2018, Algorithm 6).

    A later stage continues to train the previous stage's trunk. The parameters are those of `MultiHead`.
    """

    storage_schema = StorageSchema("transfer/joint", 1, params=("layers", "refit", "couple_arms"))

    def _get_initial_trunk(self, random_weights: Weights, previous_weights: Weights | None) -> Weights:
        return [layer[:1] for layer in previous_weights or random_weights]
