"""The row indices of each member's batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from catebench.nn.stopping import MAX_EPOCHS_WITHOUT_OVERFITTING


class StepBlock(NamedTuple):
    """The inputs of consecutive optimizer steps, as tensors on the training device.

    Attributes
    ----------
    row_indices : int64 Tensor of shape (step_count, role_count, experiment_count, batch_size)
        Each member's batches.
    loss_weights : float32 Tensor of shape (role_count, experiment_count)
        Each member's weight in the total loss. A backend may skip members of weight 0, whose loss is then arbitrary.
    learning_rates : float32 Tensor of shape (step_count,)
        The learning rate of each step, before the layers' multipliers.
    averaging_rates : float32 Tensor of shape (step_count,) or None
        After each step, the moving average moves this fraction of the way to the weights. None leaves it unchanged.
    """

    row_indices: Tensor
    loss_weights: Tensor
    learning_rates: Tensor
    averaging_rates: Tensor | None = None


@dataclass(frozen=True)
class BatchIndexSampler:
    """Cycles through a fixed sequence of rows per member.

    Parameters
    ----------
    row_indices : int64 Tensor of shape (total_count,)
        The concatenated sequences.
    offsets : int ndarray of shape (role_count, experiment_count)
        The start of each member's sequence in `row_indices`.
    row_counts : int ndarray of shape (role_count, experiment_count)
        The length of each sequence. An empty one yields arbitrary rows, whose loss must get zero weight.
    """

    row_indices: Tensor
    offsets: np.ndarray
    row_counts: np.ndarray

    @classmethod
    def from_member_rows(cls, member_rows: Sequence[Sequence[np.ndarray]], device: torch.device) -> Self:
        """Create a sampler in which a member reads the indices ``member_rows[role_index][experiment_index]``."""
        row_counts = np.array([[len(rows) for rows in role_rows] for role_rows in member_rows])
        offsets = row_counts.cumsum().reshape(row_counts.shape) - row_counts
        sequences = [rows for role_rows in member_rows for rows in role_rows]
        # The padding keeps the offset of an empty last sequence in bounds.
        row_indices = np.concatenate([*sequences, [0]]).astype(np.int64)
        return cls(torch.as_tensor(row_indices, device=device), offsets, row_counts)

    def select_members(self, roles: slice, experiments: Sequence[int] | np.ndarray) -> Self:
        """Return the sampler of some `roles` and `experiments`."""
        return replace(
            self, offsets=self.offsets[roles][:, experiments], row_counts=self.row_counts[roles][:, experiments]
        )

    def flatten_members(self) -> Self:
        """Return the same sequences as experiments of a single role, ordered by experiment and then by role."""
        return replace(self, offsets=self.offsets.T.reshape(1, -1), row_counts=self.row_counts.T.reshape(1, -1))

    def get_all_rows(self) -> Tensor:
        """Return each sequence, padded with valid rows to shape (role_count, experiment_count, max_row_count)."""
        return self.get_batches(0, 1, max(1, self.row_counts.max()))[0]

    def get_batches(
        self, start: int | Tensor, batch_count: int, batch_size: int, experiments: Tensor | None = None
    ) -> Tensor:
        """Return the row indices of consecutive batches. After the first call, nothing is copied to the device.

        Parameters
        ----------
        start : int, or int64 Tensor of shape () or (experiment_count,)
            The position of the first row in each sequence, modulo its length.
        batch_count, batch_size : int
            The number of batches, and of rows per member and batch.
        experiments : int64 Tensor of shape (experiment_count,), optional
            The experiments to read, by default all.

        Returns
        -------
        int64 Tensor of shape (batch_count, role_count, experiment_count, batch_size)
        """
        offsets, lengths = self._bounds if experiments is None else self._bounds.index_select(2, experiments)
        positions = torch.arange(batch_count * batch_size, device=offsets.device).view(batch_count, 1, 1, batch_size)
        positions = positions + (start[..., None] if isinstance(start, Tensor) else start)
        return self.row_indices.take(positions.remainder(lengths).add_(offsets))

    @cached_property
    def _bounds(self) -> Tensor:
        """The offsets and the positive lengths on the device, of shape (2, role_count, experiment_count, 1)."""
        bounds = np.stack([self.offsets, self.row_counts.clip(1)])[..., None]
        return torch.as_tensor(np.ascontiguousarray(bounds), device=self.row_indices.device)


def oversample_minority_arm(row_indices: np.ndarray, w: np.ndarray, sample_count: int) -> np.ndarray:
    """Repeat the rows of the smaller arm, up to parity but not so often that they would be overfitted.

    With 93% of the rows treated, uniform batches would never reach most of a large experiment's controls.

    Parameters
    ----------
    row_indices, w : int ndarray of shape (row_count,)
        A member's rows, and their treatments.
    sample_count : int
        The number of rows that training will draw from the result.

    Returns
    -------
    int ndarray
        The rows of the larger arm, evenly interleaved with the repeated ones.
    """
    minority, majority = sorted((row_indices[w == 0], row_indices[w == 1]), key=len)
    if not len(minority):
        return row_indices
    parity_repeat_count = len(majority) // len(minority)
    majority_sample_count = max(sample_count - MAX_EPOCHS_WITHOUT_OVERFITTING * len(minority), 1)
    max_repeat_count = MAX_EPOCHS_WITHOUT_OVERFITTING * len(majority) // majority_sample_count
    repeat_count = min(parity_repeat_count, max_repeat_count)
    if repeat_count < 2:
        return row_indices
    repeated = np.tile(minority, repeat_count)
    return np.insert(majority, np.arange(len(repeated)) * len(majority) // len(repeated), repeated)
