"""``transfer=warm``."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.core.storage import StorageSchema
from catebench.estimators.neural.transfers.base import Transfer
from catebench.nn.problem import TrainingProblem
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights, expand_weights


@dataclass
class WarmStart(Transfer):
    """Initializes each role with its weights from one other experiment (Künzel et al. 2018, Algorithm 8).

    Parameters
    ----------
    source : int, optional
        The position of the source experiment, counted from 1. Defaults to the largest experiment.
    """

    source: int | None = None

    parameter_constraints: ClassVar = {"source": "null or integer >= 1"}
    storage_schema = StorageSchema("transfer/warm", 1, params=("source",))

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Train on the source experiment alone."""
        return _train_on_source(sources, self._rank_sources(sources)[0])

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Train all layers of a separate copy per experiment."""
        return train_networks(targets, expand_weights(pretrained_weights, *targets.shape))

    def fit(self, problem: TrainingProblem, previous_weights: Weights | None) -> tuple[Weights, Weights]:
        """Fine-tune every experiment from the source, and the source from the largest other experiment."""
        if problem.experiment_count < 2:
            raise IncompatibleConfigError("this transfer method starts from another experiment, and there is only one")
        source_index, fallback_index = self._rank_sources(problem)[:2]
        source_weights = _train_on_source(problem, source_index)
        fallback_weights = _train_on_source(problem, fallback_index)
        is_source = torch.arange(problem.experiment_count, device=problem.context.data.device) == source_index
        initial_weights = [
            torch.where(is_source[:, None, None], fallback_layer, source_layer)
            for fallback_layer, source_layer in zip(fallback_weights, source_weights, strict=True)
        ]
        return source_weights, self.finetune(problem, initial_weights)

    def _rank_sources(self, problem: TrainingProblem) -> list[int]:
        """List the experiment indices: `source` first if it is set, then by decreasing row count."""
        ranking = np.argsort(-np.diff(problem.context.data.offsets), kind="stable").tolist()
        if self.source is None:
            return ranking
        if self.source > len(ranking):
            raise CatebenchError(f"transfer.source={self.source} is not valid: expected 1 to {len(ranking)}")
        ranking.remove(self.source - 1)
        return [self.source - 1, *ranking]


def _train_on_source(problem: TrainingProblem, experiment_index: int) -> Weights:
    source = problem.select_experiments([experiment_index]).add_name_prefix("source")
    return source.get_or_compute_weights("single source", lambda: train_networks(source, source.initialize_weights()))
