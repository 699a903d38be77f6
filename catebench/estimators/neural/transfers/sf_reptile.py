"""``transfer=sf_reptile``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.transfers.base import Transfer
from catebench.estimators.neural.transfers.coupling import has_network_per_arm, train_with_coupled_arms
from catebench.nn.problem import TrainingProblem
from catebench.nn.reptile import Reptile
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights, expand_weights


@dataclass
class SFReptile(Transfer):
    """Meta-learns one initialization per role, with experiments as tasks (Künzel et al. 2018, Algorithm 11).

    Parameters
    ----------
    meta_steps : int
        The number of outer updates.
    inner_steps : int
        The number of Adam steps per task and meta-step.
    inner_rate : float
        The inner learning rate, as a multiple of ``network.learning_rate``.
    meta_batch : int
        The number of tasks per meta-step. 1 is the paper's serial form.
    outer_rates : pair of float
        The outer step sizes of the first layer and of the head, with a geometric series between them.
    adapt : {"slow", "all"}
        With ``"all"``, as in the paper, every layer is fine-tuned at `adapt_rate`. With ``"slow"``, the layers below
        the head are fine-tuned at ``slow_rate * adapt_rate``.
    adapt_rate : float
        The learning rate of fine-tuning, as a multiple of ``network.learning_rate``.
    slow_rate : float
        See `adapt`. 0 freezes the layers below the head.
    couple_arms : bool, optional
        Whether a stage with one outcome network per arm meta-learns one trunk for all its roles, and couples the arms'
        networks in `finetune`. Defaults to whether `adapt` is ``"slow"``, so it is off in the paper's form.
    meta_averaging : bool, optional
        Whether the initialization is a moving average of the meta-weights. It has the same default.
    """

    meta_steps: int = 600
    inner_steps: int = 16
    inner_rate: float = 0.2
    meta_batch: int = 2
    outer_rates: Sequence[float] = (0.7, 1.4)
    adapt: str = "slow"
    adapt_rate: float = 0.1
    slow_rate: float = 0.3
    couple_arms: bool | None = None
    meta_averaging: bool | None = None

    parameter_constraints: ClassVar = {
        "meta_steps": "integer >= 1",
        "inner_steps": "integer >= 1 <= 10000",
        "inner_rate": "number > 0",
        "meta_batch": "integer >= 1",
        "outer_rates": "pair of number > 0 <= 2",
        "adapt": "one of slow, all",
        "adapt_rate": "number > 0",
        "slow_rate": "number >= 0 <= 1",
        "couple_arms": "null or boolean",
        "meta_averaging": "null or boolean",
    }
    storage_schema = StorageSchema(
        "transfer/sf_reptile",
        1,
        params=(
            "meta_steps",
            "inner_steps",
            "inner_rate",
            "meta_batch",
            "outer_rates",
            "adapt",
            "adapt_rate",
            "slow_rate",
            "couple_arms",
            "meta_averaging",
        ),
    )

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Meta-learn each role's initialization."""
        shares_trunk = self._is_enabled(self.couple_arms) and has_network_per_arm(sources)
        return replace(self._make_reptile(), shares_trunk=shares_trunk).train_meta_weights(sources)

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Train a separate copy of the initialization per experiment. Frozen layers stay shared."""
        trunk_multiplier = self.adapt_rate * self.slow_rate if self.adapt == "slow" else self.adapt_rate
        rate_multipliers = [trunk_multiplier] * (targets.layer_count - 1) + [self.adapt_rate]
        frozen_count = rate_multipliers.count(0)
        trainable_layers = expand_weights(pretrained_weights[frozen_count:], *targets.shape)
        train = train_with_coupled_arms if self._is_enabled(self.couple_arms) else train_networks
        return train(targets, pretrained_weights[:frozen_count] + trainable_layers, rate_multipliers)

    def _is_enabled(self, departure: bool | None) -> bool:
        return self.adapt == "slow" if departure is None else departure

    def _make_reptile(self) -> Reptile:
        return Reptile(
            self.meta_steps,
            self.inner_steps,
            self.inner_rate,
            self.meta_batch,
            self.outer_rates,
            averaging=self._is_enabled(self.meta_averaging),
        )
