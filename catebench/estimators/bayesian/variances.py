"""Prior variances of coefficients, learned by marginal likelihood with MacKay's (1992) fixed-point updates."""

from typing import NamedTuple

import numpy as np

from catebench.estimators.bayesian.features import FeatureGroup, repeat_per_feature

# Variances are relative to the outcome's variance.
FLAT_PRIOR_VARIANCE = 25.0
INITIAL_GROUP_VARIANCE = 0.1
BLOCK_SCALE_DF = 2.0  # of a block's Student's t around its group's scale; a lower value is sparser
# A group's variance has a gamma prior that vanishes at zero, where the marginal likelihood alone often peaks and would
# give intervals of zero width (Chung et al. 2013).
GAMMA_SHAPE_TERM = 0.5  # 2 * shape - 2
GAMMA_HALF_SCALE = 0.1  # limits overfitting in small experiments


class CoefficientLayout(NamedTuple):
    """The structure of a prior. Each array has shape (coefficient_count,).

    Attributes
    ----------
    group_indices, block_indices : int ndarray
        Each coefficient's group, and its block within that group.
    mean_squares : ndarray
        The mean square of its feature.
    has_flat_prior : bool ndarray
        Whether its variance is fixed at `FLAT_PRIOR_VARIANCE`.
    """

    group_indices: np.ndarray
    block_indices: np.ndarray
    mean_squares: np.ndarray
    has_flat_prior: np.ndarray


def build_coefficient_layout(groups: list[FeatureGroup]) -> CoefficientLayout:
    """Build the layout of one coefficient per feature of `groups`."""
    block_indices = [
        np.zeros(group.feature_count, int) if group.block_indices is None else group.block_indices for group in groups
    ]
    return CoefficientLayout(
        group_indices=repeat_per_feature(groups, range(len(groups))),
        block_indices=np.concatenate(block_indices),
        mean_squares=np.concatenate([np.square(group.values, dtype=np.float64).mean(axis=0) for group in groups]),
        has_flat_prior=repeat_per_feature(groups, [group.has_flat_prior for group in groups]),
    )


class VarianceComponents:
    """A coefficient's prior variance is its group's variance times its block's multiplier.

    Parameters
    ----------
    layout : CoefficientLayout
        The groups and blocks.

    Attributes
    ----------
    group_variances : ndarray of shape (group_count,)
    block_multipliers : ndarray of shape (block_count,)
    """

    def __init__(self, layout: CoefficientLayout) -> None:
        self._group_indices = layout.group_indices
        self._has_flat_prior = layout.has_flat_prior
        block_keys = layout.group_indices * (layout.block_indices.max(initial=0) + 1) + layout.block_indices
        _, first_indices, self._block_indices = np.unique(block_keys, return_index=True, return_inverse=True)
        self._block_groups = layout.group_indices[first_indices]
        # The group variances at which each group explains an outcome variance of 1.
        self._reference_variances = 1 / np.maximum(np.bincount(layout.group_indices, layout.mean_squares), 1e-4)
        self.group_variances = INITIAL_GROUP_VARIANCE * self._reference_variances
        self.block_multipliers = np.ones(len(first_indices))

    @property
    def variances(self) -> np.ndarray:
        """The prior variance of each coefficient."""
        learned = self.group_variances[self._group_indices] * self.block_multipliers[self._block_indices]
        return np.where(self._has_flat_prior, FLAT_PRIOR_VARIANCE, learned)

    def update(self, standardized_squares: np.ndarray, effective_df: np.ndarray) -> None:
        """Perform one fixed-point update.

        Parameters
        ----------
        standardized_squares : ndarray of shape (coefficient_count,)
            Squared posterior means divided by the prior variances.
        effective_df : ndarray of shape (coefficient_count,)
            ``1 - posterior variance / prior variance``.
        """
        group_count = len(self.group_variances)
        group_squares = np.bincount(self._group_indices, standardized_squares, group_count)
        group_df = np.bincount(self._group_indices, effective_df, group_count)
        gamma_rate_term = self.group_variances / self._reference_variances / GAMMA_HALF_SCALE
        ratio = np.clip((group_squares + GAMMA_SHAPE_TERM) / (group_df + gamma_rate_term), 0.05, 20)
        self.group_variances = self.group_variances * ratio
        block_squares = np.bincount(self._block_indices, standardized_squares) / ratio[self._block_groups]
        block_df = np.bincount(self._block_indices, effective_df)
        self.block_multipliers = update_multipliers(self.block_multipliers, block_squares, block_df, BLOCK_SCALE_DF)


def update_multipliers(
    multipliers: np.ndarray, standardized_squares: np.ndarray, effective_df: np.ndarray, prior_df: float
) -> np.ndarray:
    """Return the next iterate of variance `multipliers`, whose prior is inverse chi-squared with `prior_df`.

    The other parameters are those of `VarianceComponents.update`, summed per multiplier.
    """
    return (multipliers * standardized_squares + prior_df) / (effective_df + prior_df)


def compute_effective_df(covariance_factor: np.ndarray, prior_variances: np.ndarray) -> np.ndarray:
    """Compute ``1 - posterior variance / prior variance`` per coefficient, from the posterior `covariance_factor`."""
    return np.clip(1 - np.square(covariance_factor).sum(axis=1) / prior_variances, 0, 1)
