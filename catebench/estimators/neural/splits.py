"""The validation rows and the cross-fitting folds of a neural fit, in the row order of `TensorData`."""

import numpy as np

from catebench.core import streams
from catebench.inference.splitting import Split, assign_folds, draw_split_ranks
from catebench.nn.config import Network
from catebench.nn.tensors import TensorData

MAX_VALIDATION_ROWS_PER_ARM = 1024  # more would cost time without changing the stopping step


def draw_validation_mask(data: TensorData, network: Network) -> np.ndarray:
    """Select the rows that are held out for early stopping, as a mask of shape (row_count,)."""
    if not network.early_stopping:
        return np.zeros(len(data), bool)
    stratum = 2 * data.source.experiment + data.source.w
    stratum_fractions = np.minimum(network.validation, MAX_VALIDATION_ROWS_PER_ARM / np.bincount(stratum).clip(1))
    ranks = draw_split_ranks(data.source, data.seed, streams.NETWORK_VALIDATION)
    return (ranks < stratum_fractions[stratum])[data.source_indices]


def draw_fold_splits(data: TensorData, fold_count: int) -> list[Split]:
    """List exactly `fold_count` splits, some of whose test sets may be empty.

    `make_splits` would omit an empty fold, but `adapt` needs pretrained weights for every fold index.
    """
    fold = assign_folds(data.source, fold_count, data.seed, streams.NETWORK_FOLDS)[data.source_indices]
    return [Split(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in range(fold_count)]
