"""Covariate balancing of inverse propensity weights.

Fitted propensities and outcome regressions are both regularized, so both miss the same part of a confounder, and the
product of their errors biases a doubly robust average. Weights that balance a feature remove its part of that bias.
"""

import numpy as np

_PENALTIES = np.logspace(0, 8, 17)
_MAX_VARIANCE_INFLATION = 1.6  # of an arm's sum of squared weights


def balance_weights(weights: np.ndarray, w: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Adjust `weights` toward equal feature means in each arm and in all rows, as far as their variance allows.

    Parameters
    ----------
    weights : ndarray of shape (row_count,)
        Inverse propensity weights.
    w : ndarray of shape (row_count,)
        The treatment.
    features : ndarray of shape (row_count, feature_count)
        The features to balance.

    Returns
    -------
    ndarray of shape (row_count,)
        Weights that sum to ``row_count`` in each arm.
    """
    target_means = features.mean(axis=0, dtype=np.float64)
    balanced = np.empty(len(w))
    for arm_mask in (w == 0, w == 1):
        normalized = weights[arm_mask] / weights[arm_mask].sum()
        initial = len(w) * normalized
        root_weights = np.sqrt(normalized * arm_mask.sum())
        design = features.T.compress(arm_mask, axis=1).astype(np.float64)
        arm_means = design @ normalized
        design -= arm_means[:, None]
        design *= root_weights
        eigenvalues, eigenvectors = np.linalg.eigh(design @ design.T)
        imbalance = eigenvectors.T @ (arm_means - target_means)
        multipliers = eigenvectors @ (imbalance[:, None] / (eigenvalues.clip(0)[:, None] + _PENALTIES))
        adjusted = initial[:, None] - len(w) * root_weights[:, None] * (design.T @ multipliers)
        candidates = np.column_stack([adjusted, initial])
        is_feasible = np.square(candidates).sum(axis=0) <= _MAX_VARIANCE_INFLATION * initial @ initial
        balanced[arm_mask] = candidates[:, np.argmax(is_feasible)]
    return balanced
