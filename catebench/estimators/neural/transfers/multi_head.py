"""``transfer=multi_head``."""

from dataclasses import dataclass
from typing import ClassVar

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.transfers.base import Transfer, resolve_trunk_depth
from catebench.estimators.neural.transfers.coupling import has_network_per_arm, train_with_coupled_arms
from catebench.nn.problem import TrainingProblem
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights, expand_weights


@dataclass
class MultiHead(Transfer):
    """Trains one trunk per role, and one head per role and experiment (Künzel et al. 2018, Algorithm 10).

    Parameters
    ----------
    layers : int, optional
        The number of layers in the trunk. Defaults to all but the last.
    refit : bool
        Whether `fit` then refits each head from the average head, with early stopping per head. If False, as in the
        paper, the heads stay as they were trained with the trunk.
    couple_arms : bool, optional
        Whether a stage with one outcome network per arm has one trunk for all its roles, and couples the arms' heads in
        `finetune`. Defaults to `refit`, so it is off in the paper's form.
    """

    layers: int | None = None
    refit: bool = True
    couple_arms: bool | None = None

    parameter_constraints: ClassVar = {
        "layers": "null or integer >= 1",
        "refit": "boolean",
        "couple_arms": "null or boolean",
    }
    storage_schema = StorageSchema("transfer/multi_head", 1, params=("layers", "refit", "couple_arms"))

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Return the trained trunk with the average of the sources' heads."""
        return self._train_jointly(sources, previous_weights)[0]

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Train each experiment's heads on the frozen trunk, starting from the average head."""
        trunk_depth = resolve_trunk_depth(self.layers, targets)
        heads = expand_weights(pretrained_weights[trunk_depth:], *targets.shape)
        rate_multipliers = [0.0] * trunk_depth + [1.0] * len(heads)
        train = train_with_coupled_arms if self._couples_arms else train_networks
        return train(targets, pretrained_weights[:trunk_depth] + heads, rate_multipliers)

    def fit(self, problem: TrainingProblem, previous_weights: Weights | None) -> tuple[Weights, Weights]:
        """Train the trunk and the heads together, then refit the heads if `refit`."""
        if self.refit:
            return super().fit(problem, previous_weights)
        return self._train_jointly(problem, previous_weights)

    @property
    def _couples_arms(self) -> bool:
        return self.refit if self.couple_arms is None else self.couple_arms

    def _get_initial_trunk(self, random_weights: Weights, previous_weights: Weights | None) -> Weights:
        """Return the network whose first layers initialize the trunk."""
        return random_weights

    def _train_jointly(self, problem: TrainingProblem, previous_weights: Weights | None) -> tuple[Weights, Weights]:
        """Return the trunk with the average head, and the trunk with every experiment's head."""
        trunk_depth = resolve_trunk_depth(self.layers, problem)
        random_weights = problem.initialize_weights(shared=True)
        trunk = self._get_initial_trunk(random_weights, previous_weights)[:trunk_depth]
        if self._couples_arms and has_network_per_arm(problem):
            trunk = [layer[:1] for layer in trunk]
        heads = expand_weights(random_weights[trunk_depth:], *problem.shape)
        weights = train_networks(problem.add_name_prefix("shared"), trunk + heads)

        smoothed_counts = problem.train_sampler.row_counts + 1
        fractions = problem.context.data.to_tensor(smoothed_counts / smoothed_counts.sum(1, keepdims=True))
        average_head = [(fractions[..., None, None] * layer).sum(1, keepdim=True) for layer in weights[trunk_depth:]]
        return weights[:trunk_depth] + average_head, weights
