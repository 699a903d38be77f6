"""``transfer=frozen``."""

from dataclasses import dataclass
from typing import ClassVar

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.transfers.base import resolve_trunk_depth
from catebench.estimators.neural.transfers.warm import WarmStart
from catebench.nn.problem import TrainingProblem
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights


@dataclass
class FrozenFeatures(WarmStart):
    """Freezes one source's first layers, and trains new layers above them (Künzel et al. 2018, Algorithm 9).

    Parameters
    ----------
    source : int, optional
        The position of the source experiment, counted from 1. Defaults to the largest experiment.
    layers : int, optional
        The number of frozen layers. Defaults to all but the head.
    """

    layers: int | None = None

    parameter_constraints: ClassVar = {**WarmStart.parameter_constraints, "layers": "null or integer >= 1"}
    storage_schema = StorageSchema("transfer/frozen", 1, params=("source", "layers"))

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Train randomly initialized upper layers on the frozen trunk."""
        trunk_depth = resolve_trunk_depth(self.layers, targets)
        initial_weights = pretrained_weights[:trunk_depth] + targets.initialize_weights()[trunk_depth:]
        rate_multipliers = [0.0] * trunk_depth + [1.0] * (targets.layer_count - trunk_depth)
        return train_networks(targets, initial_weights, rate_multipliers)
