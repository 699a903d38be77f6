"""Early stopping on the observed outcomes of validation rows, and the check for divergence."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from catebench.core.errors import DivergedError
from catebench.nn.config import Network
from catebench.nn.weights import Weights

DIVERGENCE_LOSS_THRESHOLD = 1e6  # in outcome variances
MIN_IMPROVEMENT_Z_SCORE = 1.5  # standard errors by which the validation loss must improve on pretrained weights
MAX_CHECKS_WITHOUT_IMPROVEMENT = 4
MAX_EPOCHS_WITHOUT_OVERFITTING = 4  # a network that trains for no more epochs than this needs no early stopping
_GRACE_PERIOD_FRACTION = 1 / 16  # of the steps; earlier checks are too close together to show a plateau


def get_validation_steps(step_count: int) -> list[int]:
    """List the steps, from 0 to `step_count`, after which the validation loss is checked.

    The checks are densest at first, because a network with few rows reaches its lowest validation loss early.
    """
    validation_steps = {0, step_count}
    step = 2.0
    while step < step_count:
        validation_steps.add(round(step))
        step += min(step / 2 + 1, max(step_count / 8, 1))
    return sorted(validation_steps)


def needs_early_stopping(network: Network, row_counts: np.ndarray, step_count: int) -> np.ndarray:
    """Return which of `row_counts` could be overfitted in `step_count` steps. All False if early stopping is off."""
    if not network.early_stopping:
        return np.zeros(row_counts.shape, bool)
    return row_counts * MAX_EPOCHS_WITHOUT_OVERFITTING < step_count * network.batch_size


def check_divergence(loss: float, problem_name: str, network: Network) -> None:
    """Raise `DivergedError` if the training `loss` is NaN or reaches the threshold."""
    if not loss < DIVERGENCE_LOSS_THRESHOLD:
        raise DivergedError(
            f"training diverged ({problem_name}: loss {loss:.3g}): lower network.learning_rate={network.learning_rate}"
        )


def mask_row_losses(losses: Tensor, row_counts: np.ndarray) -> np.ndarray:
    """Convert `losses`, of shape (*row_counts.shape, max_row_count), to finite float64 values, padded with 0."""
    max_loss = DIVERGENCE_LOSS_THRESHOLD**2
    finite_losses = losses.float().nan_to_num(max_loss).clamp(max=max_loss).cpu().numpy().astype(np.float64)
    return np.where(np.arange(losses.shape[2]) < row_counts[..., None], finite_losses, 0.0)


def select_best_weights(is_best: np.ndarray, weights: Weights, previous_weights: Weights) -> Weights:
    """Return `weights` for the members that `is_best` selects, and `previous_weights` for the others.

    `is_best` has shape (role_count, experiment_count), and is equal for members that share a layer.
    """
    mask = torch.as_tensor(is_best, device=weights[0].device)[..., None, None]
    return [
        layer.where(mask[: len(layer), : layer.shape[1]], previous_layer)
        for layer, previous_layer in zip(weights, previous_weights, strict=True)
    ]


class EarlyStopping:
    """Tracks which members have just reached their best weights.

    The best weights have the lowest validation loss, provided that it is significantly below the initial one. An arm
    of three rows cannot pass that test through noise.

    Parameters
    ----------
    monitored : bool ndarray of shape (role_count, experiment_count)
        The members that may stop early. The others always keep their latest weights.
    tied_axes : tuple of {0, 1}
        The axes along which members are evaluated, and stop, together.
    row_weights : ndarray of shape (role_count, experiment_count)
        The weight of each of a member's validation rows.
    min_z_score : float
        The required improvement on the initial loss, in standard errors.
    """

    def __init__(
        self, monitored: np.ndarray, tied_axes: tuple[int, ...], row_weights: np.ndarray, min_z_score: float
    ) -> None:
        self.monitored = np.broadcast_to(monitored.any(tied_axes, keepdims=True), monitored.shape)
        self._tied_axes = tied_axes
        self._row_weights = row_weights[..., None]
        self._min_z_score = min_z_score
        self._initial_losses: np.ndarray | None = None
        self._best_change = np.full(monitored.shape, np.inf)
        self._checks_without_improvement = np.zeros(monitored.shape, int)

    @property
    def is_active(self) -> np.ndarray:
        """Which members may still improve, of shape (role_count, experiment_count)."""
        return self._checks_without_improvement < MAX_CHECKS_WITHOUT_IMPROVEMENT

    @property
    def should_stop(self) -> bool:
        """Whether every member has stopped improving."""
        return not self.is_active.any()

    def state_dict(self) -> dict[str, Any]:
        """Return the recorded checks as tensors."""
        return {
            "initial_losses": None if self._initial_losses is None else torch.tensor(self._initial_losses),
            "best_change": torch.tensor(self._best_change),
            "checks_without_improvement": torch.tensor(self._checks_without_improvement),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._initial_losses = None if state["initial_losses"] is None else state["initial_losses"].cpu().numpy()
        self._best_change = state["best_change"].cpu().numpy()
        self._checks_without_improvement = state["checks_without_improvement"].cpu().numpy()

    def record_losses(self, losses: np.ndarray, completed_fraction: float) -> np.ndarray:
        """Record one check. The first one is the baseline of all later ones.

        Parameters
        ----------
        losses : ndarray of shape (role_count, experiment_count, row_count)
            The loss of each validation row.
        completed_fraction : float
            The fraction of the training steps that is complete.

        Returns
        -------
        bool ndarray of shape (role_count, experiment_count)
            The members whose current weights are their best.
        """
        if self._initial_losses is None:
            self._initial_losses = losses
        row_changes = (losses - self._initial_losses) * self._row_weights
        if 0 in self._tied_axes:  # the roles may share rows, whose changes are then correlated
            row_changes = row_changes.sum(0, keepdims=True)
        axes = (*self._tied_axes, 2)
        change = row_changes.sum(axes, keepdims=True)[..., 0]
        standard_error = np.sqrt((row_changes**2).sum(axes, keepdims=True))[..., 0]

        is_improved = ~self.monitored | (self.is_active & (change < self._best_change))
        self._best_change = np.where(is_improved, change, self._best_change)
        if completed_fraction > _GRACE_PERIOD_FRACTION:
            self._checks_without_improvement += 1
        self._checks_without_improvement[is_improved] = 0
        is_significant = change <= -self._min_z_score * standard_error
        return is_improved & (~self.monitored | is_significant)
