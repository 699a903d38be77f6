"""The base class of transfer methods for networks. Importing this module does not load PyTorch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from catebench.core.errors import CatebenchError
from catebench.core.params import Parameterized

if TYPE_CHECKING:
    from catebench.nn.problem import TrainingProblem
    from catebench.nn.weights import Weights


class Transfer(Parameterized, ABC):
    """Base class of transfer methods, which work with every neural learner.

    A transfer method is called once per stage and fold, and holds no fitted state. Subclasses implement `pretrain` and
    `finetune`. `catebench.nn.weights` describes the layout of `Weights`.

    Attributes
    ----------
    independent : bool
        Whether each experiment's networks are independent of the other experiments.
    """

    independent = False

    @abstractmethod
    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Train the weights that `finetune` starts from.

        Parameters
        ----------
        sources : TrainingProblem
            The source experiments.
        previous_weights : Weights or None
            The pretrained weights of the learner's previous stage. None for the first stage, and if they were trained
            on the fold that `sources` excludes.

        Returns
        -------
        Weights
            Layers that all experiments share: their second axis has length 1.
        """

    @abstractmethod
    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Train the networks of each target experiment, without using the other targets' rows.

        Parameters
        ----------
        targets : TrainingProblem
            The target experiments.
        pretrained_weights : Weights
            The result of `pretrain` for the same stage and fold.

        Returns
        -------
        Weights
            The networks of every role and experiment of `targets`.
        """

    def fit(self, problem: TrainingProblem, previous_weights: Weights | None) -> tuple[Weights, Weights]:
        """Return the results of `pretrain` and `finetune`, with every experiment as both a source and a target."""
        pretrained_weights = self.pretrain(problem, previous_weights)
        return pretrained_weights, self.finetune(problem, pretrained_weights)


def resolve_trunk_depth(layers: int | None, problem: TrainingProblem) -> int:
    """Validate the setting ``transfer.layers``, and return it. None means all layers but the head."""
    max_depth = problem.layer_count - 1
    if layers is None:
        return max_depth
    if layers > max_depth:
        raise CatebenchError(
            f"transfer.layers={layers} is not valid: expected 1 to {max_depth}. "
            f"The layers, ending with the head, are {', '.join(problem.layer_names)}"
        )
    return layers
