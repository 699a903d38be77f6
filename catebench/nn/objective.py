"""The regression targets and row weights of a stage."""

from collections.abc import Sequence
from functools import partial
from inspect import getclosurevars, iscode, isfunction

import torch
from torch import Tensor

from catebench.core.cache import compute_digest
from catebench.nn.roles import Columns, Role, Stage


class Objective:
    """The inputs of a stage's losses.

    Targets are constants: no gradient reaches the networks whose predictions they are computed from.

    Parameters
    ----------
    stage : Stage
        The roles.
    columns : dict of Tensor of shape (row_count,)
        The attributes of `Columns`, by name.

    Attributes
    ----------
    has_row_weights : bool
        Whether any role weights its rows.
    targets : Tensor of shape (role_count, row_count)
        Not set for a coupled stage, whose targets change with every step.
    row_weights : Tensor of shape (role_count, row_count) or None
        None unless `has_row_weights`. Not set for a coupled stage.
    """

    def __init__(self, stage: Stage, columns: dict[str, Tensor]) -> None:
        self.stage = stage
        self.columns = dict(columns)
        self.has_row_weights = any(role.row_weight is not None for role in stage.roles)
        if not stage.coupled:
            self.targets = compute_targets(stage.roles, Columns(**columns))
            self.row_weights = compute_row_weights(stage.roles, Columns(**columns)) if self.has_row_weights else None

    def compute_digest(self) -> str:
        """Hash the losses, and the targets and row weights or, for a coupled stage, its formulas and their inputs."""
        losses = describe_value(
            [(role.loss, role.link, role.penalty, role.weight_penalties) for role in self.stage.roles]
        )
        if self.stage.coupled:
            formulas = describe_value([(role.target, role.row_weight) for role in self.stage.roles])
            return compute_digest(losses, formulas, *(column.cpu().numpy() for column in self.columns.values()))
        row_weights = None if self.row_weights is None else self.row_weights.cpu().numpy()
        return compute_digest(losses, self.targets.cpu().numpy(), row_weights)


def compute_targets(roles: Sequence[Role], columns: Columns, out: Tensor | None = None) -> Tensor:
    """Evaluate every role's target. The result, of shape (role_count, row_count), is written to `out` if given."""
    return torch.stack([role.target(columns) for role in roles], out=out)


def compute_row_weights(roles: Sequence[Role], columns: Columns, out: Tensor | None = None) -> Tensor:
    """Evaluate every role's row weight, as `compute_targets` does its target."""
    row_weights = [
        torch.ones_like(columns.y) if role.row_weight is None else role.row_weight(columns) for role in roles
    ]
    return torch.stack(row_weights, out=out)


def describe_value(value: object) -> object:
    """Replace each function in `value`, whose `repr` differs between processes, by its name, code and bound values."""
    if isinstance(value, dict):
        return {key: describe_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe_value(item) for item in value]
    if isinstance(value, partial):
        return describe_value([value.func, value.args, value.keywords])
    if isfunction(value):
        captured = {name: item for name, item in getclosurevars(value).nonlocals.items() if item is not value}
        constants = [constant for constant in value.__code__.co_consts if not iscode(constant)]
        return value.__module__, value.__qualname__, value.__code__.co_code, constants, describe_value(captured)
    return value  # the `repr` of a method includes that of its learner
