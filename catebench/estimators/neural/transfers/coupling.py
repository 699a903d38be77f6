"""The coupling of the two arms' outcome networks, the setting ``transfer.couple_arms``.

Networks that are fitted separately learn an experiment's baseline twice, from different rows, and the difference of
their errors becomes part of the estimated effect. Coupled networks read the same batches and stop together, and each
also fits the other arm's rows, with their outcomes shifted by the networks' current difference:

    loss of mu_a on a row of arm w = weight * (mu_a - target) ** 2,    target = y + mu_a - mu_w,

where the target is a constant, and the weight is 1 if ``a == w`` and below 1 otherwise. A row's residual ``y - mu_w``
thus moves both networks in the same direction. Training converges to the separate fits, but it learns their difference
more slowly than their mean, so early stopping shrinks the change of the effect more than that of the baseline. A
large change of the effect would take too many steps, so separate training follows, which is kept only if the validation
rows clearly favor it.

The same residuals produce the same change only in networks with the same features. A transfer method that couples the
arms therefore also pretrains one trunk for both.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from catebench.nn.objective import Objective
from catebench.nn.problem import TrainingProblem
from catebench.nn.roles import Columns, Role, Stage
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights

# With this many training rows in a network's own arm, a row of the other arm has weight 1/2.
HALF_WEIGHT_ROW_COUNT = 600
# After coupled training, a separate fit must lower its arm's validation loss by this many standard errors.
MIN_SEPARATION_Z_SCORE = 2.0


def has_network_per_arm(problem: TrainingProblem) -> bool:
    """Return whether the only roles of `problem` that have an `arm` are one unweighted outcome regression per arm."""
    roles = [role for role in problem.stage.roles if role.arm is not None]
    are_outcome_regressions = all(role.predicts_outcome and role.row_weight is None for role in roles)
    return are_outcome_regressions and [role.arm for role in roles] in ([0, 1], [1, 0])


def train_with_coupled_arms(
    problem: TrainingProblem, initial_weights: Weights, rate_multipliers: Sequence[float] | None = None
) -> Weights:
    """Like `train_networks`, but if `has_network_per_arm`, train the arms' networks coupled and then separately."""
    if not has_network_per_arm(problem):
        return train_networks(problem, initial_weights, rate_multipliers)
    coupled_weights = train_networks(_couple_arm_networks(problem), initial_weights, rate_multipliers)
    return train_networks(problem, coupled_weights, rate_multipliers, MIN_SEPARATION_Z_SCORE)


def _couple_arm_networks(problem: TrainingProblem) -> TrainingProblem:
    arm_roles = {role.arm: role for role in problem.stage.roles}
    weight_columns = {}

    def couple_role(role: Role) -> Role:
        if role.arm is None:
            return role
        other_role = arm_roles[0 if role.arm else 1]
        weight_name = f"{role.name} row weight"
        weight_columns[weight_name] = _compute_row_weights(problem, role.arm)
        return replace(
            role,
            arm=None,
            target=partial(_impute_outcome, role.target, role.arm, role.name, other_role.name),
            row_weight=partial(_get_column, weight_name),
        )

    stage = Stage(tuple(map(couple_role, problem.stage.roles)), coupled=True, oversample_minority_arm=True)
    coupled = problem.context.make_problem(f"coupled {problem.name}", stage, problem.row_mask)
    coupled = replace(coupled, objective=Objective(stage, problem.objective.columns | weight_columns))
    return coupled.select_experiments(problem.experiment_indices.tolist())


def _compute_row_weights(problem: TrainingProblem, arm: int) -> Tensor:
    """Return each row's weight for the network of `arm`. The more rows that arm has, the less it needs the other's."""
    data = problem.context.data
    is_in_arm = data.w == arm
    train_rows = data.get_row_indices(is_in_arm & problem.row_mask & ~problem.context.validation_mask)
    row_counts = np.array([len(row_indices) for row_indices in train_rows])
    other_arm_weights = HALF_WEIGHT_ROW_COUNT / (HALF_WEIGHT_ROW_COUNT + row_counts)
    return data.to_tensor(np.where(is_in_arm, 1, np.repeat(other_arm_weights, np.diff(data.offsets))))


def _impute_outcome(
    compute_outcome: Callable[[Columns], Tensor], arm: int, role_name: str, other_role_name: str, columns: Columns
) -> Tensor:
    outcome = compute_outcome(columns)
    return outcome.where(columns.w == arm, outcome + getattr(columns, role_name) - getattr(columns, other_role_name))


def _get_column(name: str, columns: Columns) -> Tensor:
    return getattr(columns, name)
