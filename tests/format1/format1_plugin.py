"""The plugin code that the `*plugin*` fixtures name in their `_target_`.

The fixtures store this module's name, the class names, their settings and their fitted attributes. Keep those when the
plugin interface changes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from catebench.extension import (
    Estimator,
    ExperimentData,
    FittedNetworks,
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
    """Fit the control outcome, then regress the treated rows' residuals on the covariates."""

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        gain = Role("tau", target=lambda columns: columns.y - columns.mu0, arm=1)
        return [Stage((make_outcome_role("mu0", arm=0),)), Stage((gain,))]

    def effect(self, networks: FittedNetworks) -> Tensor:
        return networks.predict("tau")


@dataclass
class PoolThenTune(Transfer):
    """Train one network per role on all experiments, then fine-tune a copy per experiment."""

    rate: float

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        return train_networks(sources, sources.initialize_weights(shared=True))

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        return train_networks(
            targets,
            expand_weights(pretrained_weights, *targets.shape),
            rate_multipliers=[self.rate] * targets.layer_count,
        )


class RidgeTLearner(Estimator):
    """One ridge regression per arm. It relies on the default serialization of attributes that end in `_`."""

    def __init__(self, penalty: float, seed: int) -> None:
        super().__init__(seed)
        self.penalty = penalty

    def fit(self, data: ExperimentData) -> Self:
        coefficients = []
        intercepts = []
        for arm in (0, 1):
            x = data.x[data.w == arm].astype(np.float64)
            y = data.y[data.w == arm]
            centered = x - x.mean(axis=0)
            slopes = np.linalg.solve(centered.T @ centered + self.penalty * np.eye(x.shape[1]), centered.T @ y)
            coefficients.append(slopes)
            intercepts.append(y.mean() - x.mean(axis=0) @ slopes)
        self.coefficients_ = np.array(coefficients)  # [arms, columns]
        self.intercepts_ = np.array(intercepts)  # [arms]
        self.row_count_ = len(data)
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        return x @ (self.coefficients_[1] - self.coefficients_[0]) + self.intercepts_[1] - self.intercepts_[0]
