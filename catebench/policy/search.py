"""The exhaustive search for the root of a policy tree of depth two."""

import numpy as np

from catebench.core.jit import jitable, kernel


def score_root_cuts(bins: np.ndarray, bin_counts: np.ndarray, rewards: np.ndarray, root_feature: int) -> np.ndarray:
    """Compute the total reward of the best tree under each cut of `root_feature`.

    Parameters
    ----------
    bins : uint16 ndarray of shape (feature_count, row_count)
        Each row's bin.
    bin_counts : int ndarray of shape (feature_count,)
        The number of bins per feature.
    rewards : float64 ndarray of shape (row_count, action_count)
        The reward of each action.
    root_feature : int
        The feature that the root splits on.

    Returns
    -------
    ndarray of shape (bin_counts[root_feature],)
        Entry ``i`` is for the root that sends the bins up to ``i`` left.
    """
    best_rewards = np.full((2, bin_counts[root_feature]), -np.inf)
    for feature_bins, bin_count in zip(bins, bin_counts, strict=True):
        joint = np.zeros((bin_counts[root_feature], rewards.shape[1], bin_count))
        _accumulate_histogram(bins[root_feature], feature_bins, rewards, joint)
        _update_best_stumps(joint, np.empty((4, bin_count)), best_rewards)
    return best_rewards.sum(axis=0)


@kernel
def _accumulate_histogram(
    root_bins: np.ndarray, child_bins: np.ndarray, rewards: np.ndarray, joint: np.ndarray
) -> None:
    """Fill ``joint[i, action, j]`` with the total reward of the rows in root bins up to i and child bins up to j."""
    root_bin_count, action_count, child_bin_count = joint.shape
    for row in range(len(rewards)):
        for action in range(action_count):
            joint[root_bins[row], action, child_bins[row]] += rewards[row, action]
    for root_bin in range(root_bin_count):
        for action in range(action_count):
            total = 0.0
            for child_bin in range(child_bin_count):
                total += joint[root_bin, action, child_bin]
                joint[root_bin, action, child_bin] = total
            for child_bin in range(child_bin_count if root_bin else 0):
                joint[root_bin, action, child_bin] += joint[root_bin - 1, action, child_bin]


@kernel
def _update_best_stumps(joint: np.ndarray, quadrants: np.ndarray, best_rewards: np.ndarray) -> None:
    """Raise ``best_rewards[side, root_bin]`` to the best split of the child feature. `quadrants` is scratch space."""
    root_bin_count, action_count, child_bin_count = joint.shape
    for root_bin in range(root_bin_count):
        for quadrant in range(4):
            for child_bin in range(child_bin_count):
                quadrants[quadrant, child_bin] = -np.inf
        for action in range(action_count):
            left_total = joint[root_bin, action, child_bin_count - 1]
            right_total = joint[root_bin_count - 1, action, child_bin_count - 1] - left_total
            for child_bin in range(child_bin_count):  # the last cut leaves one child empty
                left = joint[root_bin, action, child_bin]
                right = joint[root_bin_count - 1, action, child_bin] - left
                _keep_maximum(quadrants, 0, child_bin, left)
                _keep_maximum(quadrants, 1, child_bin, left_total - left)
                _keep_maximum(quadrants, 2, child_bin, right)
                _keep_maximum(quadrants, 3, child_bin, right_total - right)
        for side in range(2):
            best_reward = best_rewards[side, root_bin]
            for child_bin in range(child_bin_count):
                best_reward = max(best_reward, quadrants[2 * side, child_bin] + quadrants[2 * side + 1, child_bin])
            best_rewards[side, root_bin] = best_reward


@jitable
def _keep_maximum(values: np.ndarray, row: int, column: int, candidate: float) -> None:
    values[row, column] = max(values[row, column], candidate)
