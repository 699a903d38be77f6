"""What an estimator can do: static capabilities as tags, optional methods as protocols."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class EstimatorTags:
    """The capabilities of an estimator or a neural learner.

    Parameters
    ----------
    input_types : tuple of {"table", "images"}
        The covariates that it accepts.
    transfers : tuple of str
        The transfer methods that it accepts by name. The first is its default. Under any name but ``"none"``,
        ``"pooled"`` and ``"indicators"`` it receives all experiments, and its `hierarchical` parameter, if it has one,
        is set to True.
    interval_method : str, optional
        The source of `effect_interval`, such as ``"posterior"``. None if that method is not implemented.
    independent : bool
        Whether each experiment's fit ignores the other experiments.
    pooled : bool
        Whether it fits its `estimator` parameter to all experiments as one.
    supports_adapt : bool
        Whether `adapt` works without the earlier experiments' rows.
    predicts_outcomes : bool
        Whether `predict_outcomes` is implemented.
    """

    input_types: tuple[str, ...] = ("table",)
    transfers: tuple[str, ...] = ("none", "pooled")
    interval_method: str | None = None
    independent: bool = False
    pooled: bool = False
    supports_adapt: bool = False
    predicts_outcomes: bool = False


@runtime_checkable
class DeclaresRoles(Protocol):
    """A learner that declares regressions for `NeuralEstimator` to train, and does not fit them itself."""

    def make_stages(self, known_propensity: bool) -> list[Any]:
        """Return the stages of roles, in training order."""


@runtime_checkable
class TransfersWeights(Protocol):
    """A transfer method for networks."""

    def finetune(self, targets: Any, pretrained_weights: Any) -> Any:
        """Train each target experiment's networks from the pretrained weights."""


@runtime_checkable
class SamplesEffects(Protocol):
    """An estimator with joint posterior draws of the effect."""

    def sample_effects(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return draws of shape (draw_count, row_count)."""


@runtime_checkable
class HasMemberWeights(Protocol):
    """An ensemble that weights its members per experiment."""

    def weights(self) -> dict[str, np.ndarray]:
        """Return each member's weights, of shape (experiment_count,), by member name."""
