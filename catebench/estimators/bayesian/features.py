"""Feature groups, and the default groups that every regression on a table has in addition to its learner's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Loading = tuple[float, float]  # a feature's multiplier in the control arm and in the treated arm
BASELINE_LOADING: Loading = (1.0, 1.0)
CONTROL_LOADING: Loading = (1.0, 0.0)
TREATED_LOADING: Loading = (0.0, 1.0)

# How many of the leading columns get random slopes, cosine expansions and pairwise interactions.
MAX_RANDOM_SLOPE_COLUMNS = 30
MAX_COSINE_COLUMNS = 12
MAX_INTERACTION_COLUMNS = 10
COSINE_FREQUENCY_COUNT = 4


class FeatureGroup(NamedTuple):
    """Features whose coefficients have a common prior scale.

    Attributes
    ----------
    values : ndarray of shape (row_count, feature_count)
        The features.
    loading : pair of float
        Their multiplier in each arm.
    block_indices : int ndarray of shape (feature_count,), optional
        Each block has a local multiplier of the group's scale. The default is a single block.
    random_effect_count : int
        How many of the leading features also have a coefficient per experiment.
    input_columns : sequence of tuple of int, optional
        The columns on which each feature depends, if they are few.
    has_flat_prior : bool
        Whether the prior is wide and fixed instead of learned.
    """

    values: np.ndarray
    loading: Loading
    block_indices: np.ndarray | None = None
    random_effect_count: int = 0
    input_columns: Sequence[tuple[int, ...]] | None = None
    has_flat_prior: bool = False

    @property
    def feature_count(self) -> int:
        """The number of features."""
        return self.values.shape[1]


def make_effect_loading(center: float) -> Loading:
    """Return the loading ``w - center``. Centering at the treated fraction decorrelates effect and baseline."""
    return -center, 1 - center


def build_default_features(z: np.ndarray, is_binary: np.ndarray, effect_loading: Loading) -> list[FeatureGroup]:
    """Build linear terms, cosine expansions and pairwise interactions, for the baseline and for the effect.

    Parameters
    ----------
    z : float32 ndarray of shape (row_count, column_count)
        Standardized columns, by decreasing relevance.
    is_binary : bool ndarray of shape (column_count,)
        The columns that get no cosine expansion.
    effect_loading : pair of float
        The loading of the effect's groups.
    """
    row_count, column_count = z.shape
    linear_terms = FeatureGroup(
        z,
        BASELINE_LOADING,
        block_indices=np.arange(column_count),
        random_effect_count=min(column_count, MAX_RANDOM_SLOPE_COLUMNS),
        input_columns=[(column,) for column in range(column_count)],
    )

    cosine_columns = np.flatnonzero(~is_binary)[:MAX_COSINE_COLUMNS]
    cosine_count = len(cosine_columns) * COSINE_FREQUENCY_COUNT
    frequencies = np.arange(1, COSINE_FREQUENCY_COUNT + 1, dtype=np.float32)
    bounded = np.tanh(0.6 * z[:, : max(MAX_INTERACTION_COLUMNS, cosine_columns.max(initial=0) + 1)])
    cosines = np.cos((bounded[:, cosine_columns, None] + 1) * (frequencies * np.float32(np.pi / 2)))
    cosine_terms = FeatureGroup(
        (cosines / np.maximum(frequencies - 1, 1)).reshape(row_count, cosine_count),
        BASELINE_LOADING,
        block_indices=np.repeat(np.arange(len(cosine_columns)), COSINE_FREQUENCY_COUNT),
        random_effect_count=cosine_count,
        input_columns=[(column,) for column in np.repeat(cosine_columns, COSINE_FREQUENCY_COUNT).tolist()],
    )

    first_columns, second_columns = np.triu_indices(min(column_count, MAX_INTERACTION_COLUMNS), 1)
    interactions = FeatureGroup(
        bounded[:, first_columns] * bounded[:, second_columns],
        BASELINE_LOADING,
        block_indices=np.arange(len(first_columns)),
        random_effect_count=len(first_columns),
        input_columns=list(zip(first_columns.tolist(), second_columns.tolist(), strict=True)),
    )
    baseline_groups = [linear_terms, cosine_terms, interactions]
    return baseline_groups + [group._replace(loading=effect_loading) for group in baseline_groups]


def build_design_matrix(groups: list[FeatureGroup], w: np.ndarray) -> np.ndarray:
    """Multiply `groups` by their loadings in arms `w`, giving float32 of shape (row_count, feature_count)."""
    blocks = [group.values * np.array(group.loading, np.float32)[w, None] for group in groups]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def repeat_per_feature(groups: list[FeatureGroup], values: Sequence) -> np.ndarray:
    """Repeat ``values[i]`` once per feature of ``groups[i]``."""
    return np.repeat(np.array(values), [group.feature_count for group in groups], axis=0)
