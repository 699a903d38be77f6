"""Row-by-row allocation of actions under a budget."""

from collections.abc import Callable

import numpy as np

_MAX_BISECTION_STEPS = 60


def choose_actions(rewards: np.ndarray, costs: np.ndarray, price: float = 0.0) -> np.ndarray:
    """Return each row's best action when each unit of cost is charged a further `price`. Ties go to the first action.

    Parameters
    ----------
    rewards : ndarray of shape (row_count, action_count)
        Each action's reward, net of its cost.
    costs : ndarray of shape (row_count, action_count)
        Non-negative costs. Action 0 is free.
    price : float
        The shadow price of the budget.

    Returns
    -------
    int ndarray of shape (row_count,)
    """
    return (rewards - price * costs).argmax(axis=1)


def find_shadow_price(
    compute_spending: Callable[[float], float],
    rewards: np.ndarray,
    costs: np.ndarray,
    budget: float,
    tolerance: float = 1e-12,
) -> tuple[float, float]:
    """Bracket the lowest price at which spending fits the budget.

    Parameters
    ----------
    compute_spending : callable
        The total cost at a price, which must not increase with the price.
    rewards, costs
        As in `choose_actions`. They bound the price.
    budget : float
        The maximum total cost.
    tolerance : float
        The relative width at which the bisection stops.

    Returns
    -------
    lower, upper : float
        Spending fits the budget at `upper`. It exceeds the budget at `lower`, unless both are 0.
    """
    if compute_spending(0.0) <= budget:
        return 0.0, 0.0
    lower = 0.0
    upper = 2 * float((np.ptp(rewards, axis=1)[:, None] / np.where(costs > 0, costs, np.inf)).max())
    for _ in range(_MAX_BISECTION_STEPS):
        if upper - lower <= tolerance * upper:
            break
        middle = (lower + upper) / 2
        if compute_spending(middle) <= budget:
            upper = middle
        else:
            lower = middle
    return lower, upper


def fit_shadow_price(rewards: np.ndarray, costs: np.ndarray, budget: float) -> tuple[float, float]:
    """Return `find_shadow_price` for `choose_actions`."""
    rows = np.arange(len(rewards))
    return find_shadow_price(
        lambda price: costs[rows, choose_actions(rewards, costs, price)].sum(), rewards, costs, budget
    )


def allocate_budget(rewards: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """Choose actions whose total cost is at most `budget`, and whose reward is within one row's of the optimum.

    Rows that are tied at the shadow price get their costlier action in row order, while the budget lasts. The
    parameters and the result are those of `choose_actions`.
    """
    rows = np.arange(len(rewards))
    costlier_actions, actions = (
        choose_actions(rewards, costs, price) for price in fit_shadow_price(rewards, costs, budget)
    )
    tied_rows = np.flatnonzero(costlier_actions != actions)
    extra_costs = costs[tied_rows, costlier_actions[tied_rows]] - costs[tied_rows, actions[tied_rows]]
    upgraded_rows = tied_rows[np.cumsum(extra_costs) <= budget - costs[rows, actions].sum()]
    upgraded = actions.copy()
    upgraded[upgraded_rows] = costlier_actions[upgraded_rows]
    if costs[rows, upgraded].sum() > budget:  # by rounding
        upgraded[upgraded_rows[-1]] = actions[upgraded_rows[-1]]
    return upgraded
