"""``transfer=none`` for networks."""

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.transfers.base import Transfer
from catebench.nn.problem import TrainingProblem
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights


class NoTransfer(Transfer):
    """Trains every experiment from random weights (Künzel et al. 2018, Algorithm 7)."""

    independent = True
    storage_schema = StorageSchema("neural/no_transfer", 1)

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Return no layers."""
        return []

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Train each experiment from random weights."""
        return train_networks(targets, targets.initialize_weights())
