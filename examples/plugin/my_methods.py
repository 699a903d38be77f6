"""A learner, a transfer method and a DGP from outside the package. See docs/extending.md."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from catebench.extension import (
    BenchmarkDataset,
    ExperimentData,
    FittedNetworks,
    GroundTruth,
    Learner,
    Role,
    Stage,
    TrainingProblem,
    Transfer,
    Weights,
    expand_weights,
    make_outcome_role,
    train_networks,
)


class GainLearner(Learner):
    """Fits the control outcome, then regresses the treated rows' residuals on the covariates."""

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare the two regressions. The second reads the first one's predictions as ``columns.mu0``."""
        mu0 = make_outcome_role("mu0", arm=0)
        tau = Role("tau", target=lambda columns: columns.y - columns.mu0, arm=1)
        return [Stage((mu0,)), Stage((tau,))]

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return ``tau(x)``."""
        return networks.predict("tau")


@dataclass
class PoolThenTune(Transfer):
    """Trains one network per role on all experiments, then fine-tunes a copy per experiment.

    Parameters
    ----------
    rate : float
        The learning rate of fine-tuning, as a multiple of ``network.learning_rate``.
    """

    rate: float = 0.1

    parameter_constraints: ClassVar = {"rate": "number > 0"}

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Train weights that all experiments share."""
        return train_networks(sources, sources.initialize_weights(shared=True))

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Train a separate copy of every layer per experiment."""
        initial_weights = expand_weights(pretrained_weights, *targets.shape)
        return train_networks(targets, initial_weights, rate_multipliers=[self.rate] * targets.layer_count)


def simulate_waves(experiment_count: int, rows_per_experiment: int, seed: int) -> BenchmarkDataset:
    """Simulate experiments whose effects are sine waves of different amplitudes."""
    rng = np.random.default_rng(seed)
    amplitudes = rng.uniform(0.5, 1.5, experiment_count)

    def draw_units() -> GroundTruth:
        experiment = np.repeat(np.arange(experiment_count), rows_per_experiment)
        x = rng.normal(size=(len(experiment), 3)).astype(np.float32)
        return GroundTruth(x, experiment, amplitudes[experiment] * np.sin(2 * x[:, 0]))

    train = draw_units()
    w = rng.integers(2, size=len(train.x), dtype=np.int8)
    y = train.x[:, 1] + w * train.effect + rng.normal(0, 0.5, len(w))
    labels = tuple(f"wave {index + 1}" for index in range(experiment_count))
    return BenchmarkDataset(ExperimentData(train.x, w, y, train.experiment), labels, draw_units(), "simulated waves")
