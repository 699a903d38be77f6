"""Stepwise selection of regressors from their Gram matrix."""

import numpy as np

RIDGE_PENALTY = 1.0  # the prior precision of a coefficient, which keeps log odds finite
MIN_GAIN = 0.1  # of a move, net of penalties


def select_stepwise(
    gram: np.ndarray, penalties: np.ndarray, initial_count: int, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the best addition, removal or swap of a regressor until none improves the penalized fit.

    Parameters
    ----------
    gram : ndarray of shape (candidate_count + 1, candidate_count + 1)
        The cross products of the candidates and, last, the target.
    penalties : ndarray of shape (candidate_count,)
        The reduction in the residual sum of squares that each candidate must exceed.
    initial_count : int
        The search starts with this many of the first candidates selected.
    max_count : int
        No candidate is added once this many are selected.

    Returns
    -------
    selected_indices : int ndarray of shape (selected_count,)
        The selected candidates, by decreasing contribution.
    coefficients : ndarray of shape (selected_count,)
        Their ridge coefficients.
    """
    candidate_count = len(penalties)
    swept = gram + RIDGE_PENALTY * np.eye(len(gram))
    min_pivots = 1e-6 * np.diagonal(swept)[:-1]
    is_selected = np.zeros(candidate_count, bool)

    def toggle_candidate(index: int) -> None:
        """Apply the sweep operator (Goodnight 1979), which is its own inverse up to sign."""
        column = swept[:, index].copy()
        pivot = swept[index, index]
        np.subtract(swept, np.outer(column, column / pivot), out=swept)
        swept[index] = column / abs(pivot)
        swept[:, index] = swept[index]
        swept[index, index] = -1 / pivot
        is_selected[index] = not is_selected[index]

    for index in range(initial_count):
        if swept[index, index] > min_pivots[index]:
            toggle_candidate(index)
    for _ in range(4 * candidate_count):
        pivots = np.diagonal(swept)[:-1]
        target_products = swept[-1, :-1]
        selected_indices = np.flatnonzero(is_selected)
        can_toggle = is_selected | (pivots > min_pivots)
        fit_gains = target_products**2 / np.where(can_toggle, pivots, 1)
        toggle_gains = np.where(can_toggle, fit_gains + np.where(is_selected, penalties, -penalties), -np.inf)

        # The gain of each unselected candidate (columns) after the removal of each selected one (rows).
        ratios = swept[selected_indices, :-1] / pivots[selected_indices, None]
        swap_pivots = np.maximum(pivots - ratios * swept[selected_indices, :-1], min_pivots)
        swap_products = target_products - ratios * target_products[selected_indices, None]
        swap_gains = swap_products**2 / swap_pivots - penalties + toggle_gains[selected_indices, None]
        swap_gains[is_selected | (swap_pivots <= min_pivots)] = -np.inf
        if len(selected_indices) >= max_count:
            toggle_gains[~is_selected] = -np.inf

        best_toggle_gain = toggle_gains.max()
        best_swap_gain = swap_gains.max(initial=0)
        if max(best_toggle_gain, best_swap_gain) < MIN_GAIN:
            break
        if best_toggle_gain >= best_swap_gain:
            toggle_candidate(int(toggle_gains.argmax()))
        else:
            removed_position, added_index = divmod(int(swap_gains.argmax()), candidate_count)
            toggle_candidate(selected_indices[removed_position])
            toggle_candidate(added_index)

    selected_indices = np.flatnonzero(is_selected)
    removal_gains = swept[-1, selected_indices] ** 2 / swept[selected_indices, selected_indices]  # all negative
    selected_indices = selected_indices[np.argsort(removal_gains, kind="stable")]
    return selected_indices, swept[-1, selected_indices]
