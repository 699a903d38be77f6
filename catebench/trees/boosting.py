"""Newton boosting (Chen and Guestrin 2016) of small trees on binned covariates."""

import math
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from catebench.trees.cart import concatenate_trees, grow_tree, predict_mean

LEARNING_RATE = 0.3
MAX_TREE_COUNT = 200
MAX_EPOCHS_WITHOUT_IMPROVEMENT = 3  # the trees of those epochs are kept, because they reduce the bias
MAX_NODE_COUNT = 15  # per tree: eight leaves
MIN_LEAF_ROWS = 20
# A large training set is split into batches, and each tree is fitted to the next batch.
BATCH_SIZE = 4000
MAX_BATCH_COUNT = 3


class BoostedTrees(NamedTuple):
    """Fitted trees, in the format of `catebench.trees.cart.concatenate_trees`."""

    nodes: np.ndarray
    values: np.ndarray
    roots: np.ndarray

    def predict(self, bins: np.ndarray) -> np.ndarray:
        """Sum the trees, without the offset, for uint8 `bins` of shape (row_count, column_count)."""
        return len(self.roots) * predict_mean(bins, self.nodes, self.values, self.roots)


def fit_boosted_trees(
    bins: np.ndarray, y: np.ndarray, offset: np.ndarray, validation_mask: np.ndarray, logistic: bool
) -> BoostedTrees:
    """Add trees to `offset` until the validation loss stops improving.

    Parameters
    ----------
    bins : uint8 ndarray of shape (row_count, column_count)
        Binned covariates.
    y : ndarray of shape (row_count,)
        Outcomes, which are 0 or 1 if `logistic`.
    offset : float ndarray of shape (row_count,)
        The initial predictions: log odds if `logistic`, and means otherwise.
    validation_mask : bool ndarray of shape (row_count,)
        The rows that are used for early stopping and not for training.
    logistic : bool
        Whether to minimize the logistic loss instead of the squared error.
    """
    order = np.argsort(validation_mask, kind="stable")  # training rows first
    bins = bins[order]
    y = y[order].astype(np.float64)
    scores = offset[order]
    train_count = int((~validation_mask).sum())

    batch_count = min(MAX_BATCH_COUNT, math.ceil(train_count / BATCH_SIZE))
    batch_slices = [slice(start, train_count, batch_count) for start in range(batch_count)]
    batches = [(batch, np.ascontiguousarray(bins[batch].T)) for batch in batch_slices]
    y_mean = y[:train_count].mean()
    min_leaf_weight = MIN_LEAF_ROWS * y_mean * (1 - y_mean) if logistic else float(MIN_LEAF_ROWS)
    single_root = np.zeros(1, np.int64)
    rng = np.random.default_rng(0)

    trees = []
    losses = []
    for batch, batch_bins in islice(cycle(batches), MAX_TREE_COUNT):
        moments = _compute_moments(scores[batch], y[batch], logistic)
        nodes, values = grow_tree(batch_bins, moments, min_leaf_weight, bins.shape[1], rng, MAX_NODE_COUNT)
        values = values * np.float32(LEARNING_RATE)
        trees.append((nodes, values))
        scores += predict_mean(bins, nodes, values, single_root)
        losses.append(_compute_loss(scores[train_count:], y[train_count:], logistic))
        if len(losses) - np.argmin(losses) > MAX_EPOCHS_WITHOUT_IMPROVEMENT * batch_count:
            break
    return BoostedTrees(*concatenate_trees(trees))


def _compute_moments(scores: np.ndarray, y: np.ndarray, logistic: bool) -> np.ndarray:
    """Return each row's Hessian and negative gradient, which are the `moments` of a Newton step."""
    if logistic:
        probabilities = expit(scores)
        return np.column_stack([probabilities * (1 - probabilities) + 1e-6, y - probabilities])
    return np.column_stack([np.ones(len(scores)), y - scores])


def _compute_loss(scores: np.ndarray, y: np.ndarray, logistic: bool) -> float:
    if logistic:
        return (np.logaddexp(0, scores) - y * scores).sum()
    return ((scores - y) ** 2).sum()
