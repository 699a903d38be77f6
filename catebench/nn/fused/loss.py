"""The targets and row weights of the weighted squared loss."""

import torch
from torch import Tensor

from catebench.nn.objective import Objective, compute_row_weights, compute_targets
from catebench.nn.roles import Columns


class BlockTargets:
    """Looks up the inputs of the loss for all steps of a block at once.

    Parameters
    ----------
    objective : Objective
        The targets and row weights of all rows.
    roles : slice
        The roles of the members: all of them for a coupled stage.
    row_indices : int64 Tensor of shape (step_count, role_count, experiment_count, batch_size)
        The members' batches.

    Attributes
    ----------
    targets : Tensor of shape (step_count, role_count, experiment_count * batch_size)
        Not set for a coupled stage, whose targets depend on each step's outputs.
    row_weights : Tensor of the same shape, or None
        None unless a role weights its rows. Not set for a coupled stage.
    """

    def __init__(self, objective: Objective, roles: slice, row_indices: Tensor) -> None:
        self._objective = objective
        role_rows = row_indices.flatten(2)
        if objective.stage.coupled:
            shared_rows = role_rows[:, 0].contiguous()
            self._columns = {name: column.take(shared_rows).unbind() for name, column in objective.columns.items()}
        else:
            self.targets = _gather_rows(objective.targets[roles], role_rows)
            self.row_weights = None
            if objective.row_weights is not None:
                self.row_weights = _gather_rows(objective.row_weights[roles], role_rows)

    def get_step_targets(self, step_index: int, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the targets and row weights of one step. Like `outputs`, they have shape (role_count, row_count)."""
        stage = self._objective.stage
        if not stage.coupled:
            return self.targets[step_index], None if self.row_weights is None else self.row_weights[step_index]
        batch = {name: steps[step_index] for name, steps in self._columns.items()}
        predictions = {role.name: output for role, output in zip(stage.roles, outputs.unbind(), strict=True)}
        columns = Columns(**batch | predictions)
        row_weights = compute_row_weights(stage.roles, columns) if self._objective.has_row_weights else None
        return compute_targets(stage.roles, columns), row_weights


def compute_squared_losses(outputs: Tensor, targets: Tensor, row_weights: Tensor | None) -> Tensor:
    """Return each row's loss. All arguments have the same shape."""
    losses = (outputs - targets).square_()
    return losses if row_weights is None else losses.mul_(row_weights)


def _gather_rows(role_values: Tensor, role_rows: Tensor) -> Tensor:
    return torch.gather(role_values.expand(len(role_rows), -1, -1), 2, role_rows)
