"""The prior across experiments, which is learned by marginal likelihood and then fixed for a new experiment."""

from enum import IntEnum
from typing import NotRequired, TypedDict

import numpy as np

from catebench.estimators.bayesian.features import FeatureGroup, repeat_per_feature
from catebench.estimators.bayesian.mixed_model import MixedModelPosterior, RandomEffectsBasis, SufficientStatistics
from catebench.estimators.bayesian.variances import (
    CoefficientLayout,
    VarianceComponents,
    build_coefficient_layout,
    compute_effective_df,
    update_multipliers,
)

# Degrees of freedom of the Student's t of an experiment around the others, and of one of its random effects. With
# lower values, an outlying experiment is shrunk less.
EXPERIMENT_SCALE_DF = 4.0
COEFFICIENT_SCALE_DF = 4.0
MIN_EXPERIMENT_MULTIPLIER = 0.5


class RandomEffectType(IntEnum):
    """What a random effect changes. The values are stored.

    An experiment has one variance multiplier per type, so one with a reversed effect still borrows the effect's shape.
    """

    BASELINE_TERM = 0
    EFFECT_TERM = 1
    BASELINE_SCALE = 2
    EFFECT_SCALE = 3
    FLAT = 4  # last, since its multiplier is not learned


class PriorState(TypedDict):
    """A learned prior. Only a hierarchical fit has the optional keys, which adaptation needs. The keys are stored.

    Attributes
    ----------
    group_variances : ndarray of shape (group_count,)
        The prior variance of each feature group's shared coefficients.
    mean, covariance_factor : ndarray
        The posterior of the shared coefficients, as in `MixedModelPosterior`.
    random_effect_feature_indices, random_effect_directions : ndarray
        The fields of the `RandomEffectsBasis`.
    random_effect_variances, random_effect_types : ndarray of shape (random_effect_count,)
        Each random effect's prior variance and `RandomEffectType`.
    """

    group_variances: np.ndarray
    mean: NotRequired[np.ndarray]
    covariance_factor: NotRequired[np.ndarray]
    random_effect_feature_indices: NotRequired[np.ndarray]
    random_effect_directions: NotRequired[np.ndarray]
    random_effect_variances: NotRequired[np.ndarray]
    random_effect_types: NotRequired[np.ndarray]


class MixedModelPrior:
    """A fixed prior, of which only each experiment's variance multipliers are learned.

    Parameters
    ----------
    mean, covariance_factor : ndarray
        The prior of the shared coefficients, as `MixedModelPosterior` takes it.
    basis : RandomEffectsBasis
        The map from random effects to coefficients.
    random_effect_variances, random_effect_types : ndarray of shape (random_effect_count,)
        Each random effect's variance before the multipliers, and its `RandomEffectType`.
    experiment_count : int
        The number of experiments to fit.
    """

    def __init__(
        self,
        mean: np.ndarray,
        covariance_factor: np.ndarray,
        basis: RandomEffectsBasis,
        random_effect_variances: np.ndarray,
        random_effect_types: np.ndarray,
        experiment_count: int,
    ) -> None:
        self.mean = mean
        self.covariance_factor = covariance_factor
        self.basis = basis
        self.random_effect_variances = random_effect_variances
        self.random_effect_types = random_effect_types
        self._type_multipliers = np.ones((experiment_count, len(RandomEffectType)))
        self._local_multipliers = np.ones((experiment_count, len(random_effect_types)))

    @staticmethod
    def from_state(state: PriorState) -> "MixedModelPrior":
        """Create the prior of one new experiment from the `state` of a hierarchical fit."""
        return MixedModelPrior(
            state["mean"],
            state["covariance_factor"].astype(np.float64),
            RandomEffectsBasis(state["random_effect_feature_indices"], state["random_effect_directions"]),
            state["random_effect_variances"],
            state["random_effect_types"],
            experiment_count=1,
        )

    def compute_posterior(self, statistics: list[SufficientStatistics]) -> MixedModelPosterior:
        """Condition on each experiment's `statistics`."""
        type_multipliers = self._type_multipliers[:, self.random_effect_types]
        variances = self.random_effect_variances * type_multipliers * self._local_multipliers
        return MixedModelPosterior(statistics, self.mean, self.covariance_factor, self.basis, variances)

    def update_hyperparameters(self, posterior: MixedModelPosterior) -> np.ndarray:
        """Perform one update toward a higher marginal likelihood.

        Returns
        -------
        ndarray of shape (experiment_count,)
            The effective degrees of freedom that `posterior` used in each experiment.
        """
        effective_df = posterior.compute_random_effect_df()
        self._update_multipliers(posterior.random_effects**2 / posterior.random_effect_variances, effective_df)
        return effective_df.sum(axis=1)

    def _update_multipliers(self, standardized_squares: np.ndarray, effective_df: np.ndarray) -> None:
        local_multipliers = update_multipliers(
            self._local_multipliers, standardized_squares, effective_df, COEFFICIENT_SCALE_DF
        )
        # Only a random effect far outside its prior gets a larger variance. The others keep the normal prior.
        local_multipliers = np.maximum(local_multipliers - 0.1, 1)
        standardized_squares = standardized_squares * self._local_multipliers / local_multipliers
        self._local_multipliers = local_multipliers

        learned_types = slice(RandomEffectType.FLAT)
        indicators = np.eye(len(RandomEffectType))[self.random_effect_types, learned_types]
        type_multipliers = update_multipliers(
            self._type_multipliers[:, learned_types],
            standardized_squares @ indicators,
            effective_df @ indicators,
            EXPERIMENT_SCALE_DF,
        )
        self._type_multipliers[:, learned_types] = np.maximum(type_multipliers, MIN_EXPERIMENT_MULTIPLIER)


class EmpiricalBayesPrior(MixedModelPrior):
    """A prior that also learns the variances of the shared coefficients and of the random effects.

    In addition to its random coefficients, an experiment may rescale the shared baseline, the shared effect, or the
    part of either that depends on one set of columns. The same covariates often matter in all experiments, but to
    different degrees.

    Parameters
    ----------
    groups : list of FeatureGroup
        The features of a sample of rows.
    row_counts : int ndarray of shape (experiment_count,)
        The size of each experiment.
    hierarchical : bool
        If False, only features with a flat prior have random effects.
    """

    def __init__(self, groups: list[FeatureGroup], row_counts: np.ndarray, hierarchical: bool) -> None:
        layout = build_coefficient_layout(groups)
        feature_count = len(layout.group_indices)
        is_effect = repeat_per_feature(groups, [group.loading[0] != group.loading[1] for group in groups])
        is_random = np.concatenate([np.arange(group.feature_count) < group.random_effect_count for group in groups])
        if not hierarchical:
            is_random &= layout.has_flat_prior
        feature_indices = np.flatnonzero(is_random)
        term_types = np.where(is_effect, RandomEffectType.EFFECT_TERM, RandomEffectType.BASELINE_TERM)
        feature_types = np.where(layout.has_flat_prior, RandomEffectType.FLAT, term_types)

        # A dense direction rescales the shared coefficients within its mask.
        directions = _list_directions(groups, is_effect, layout.has_flat_prior) if hierarchical else []
        direction_types = np.array([direction_type for direction_type, _ in directions], int)
        self._direction_masks = np.array([mask for _, mask in directions], bool).reshape(-1, feature_count).T
        is_term_direction = direction_types < RandomEffectType.BASELINE_SCALE
        direction_mean_squares = np.where(is_term_direction, 1 / max(int(is_term_direction.sum()), 1), 1)

        random_effect_types = np.concatenate([feature_types[feature_indices], direction_types])
        random_effect_layout = CoefficientLayout(
            group_indices=np.concatenate([layout.group_indices[feature_indices], len(groups) + direction_types]),
            block_indices=np.concatenate([layout.block_indices[feature_indices], np.arange(len(directions))]),
            mean_squares=np.concatenate([layout.mean_squares[feature_indices], direction_mean_squares]),
            has_flat_prior=random_effect_types == RandomEffectType.FLAT,
        )
        self._shared_components = VarianceComponents(layout)
        self._random_effect_components = VarianceComponents(random_effect_layout)
        self._row_fractions = row_counts / row_counts.sum()
        self._is_hierarchical = hierarchical
        super().__init__(
            np.zeros(feature_count),
            np.sqrt(self._shared_components.variances),
            RandomEffectsBasis(feature_indices, np.zeros(self._direction_masks.shape)),
            self._random_effect_components.variances,
            random_effect_types,
            experiment_count=len(row_counts),
        )

    def compute_posterior(self, statistics: list[SufficientStatistics]) -> MixedModelPosterior:
        """Condition on each experiment's `statistics`, under the latest variances."""
        self.covariance_factor = np.sqrt(self._shared_components.variances)
        self.random_effect_variances = self._random_effect_components.variances
        return super().compute_posterior(statistics)

    def update_hyperparameters(self, posterior: MixedModelPosterior) -> np.ndarray:
        """Update the variances, multipliers and directions, and return each experiment's degrees of freedom."""
        shared_variances = self._shared_components.variances
        shared_df = compute_effective_df(posterior.covariance_factor, shared_variances)
        self._shared_components.update(posterior.mean**2 / shared_variances, shared_df)

        standardized_squares = posterior.random_effects**2 / posterior.random_effect_variances
        random_effect_df = posterior.compute_random_effect_df()
        self._random_effect_components.update(standardized_squares.sum(axis=0), random_effect_df.sum(axis=0))
        updated_variances = self._random_effect_components.variances
        self._update_multipliers(
            standardized_squares * self.random_effect_variances / updated_variances, random_effect_df
        )
        self.basis = RandomEffectsBasis(self.basis.feature_indices, self._direction_masks * posterior.mean[:, None])
        return random_effect_df.sum(axis=1) + self._row_fractions * shared_df.sum()

    def export_state(self, posterior: MixedModelPosterior) -> PriorState:
        """Return the learned prior, in which the latest `posterior` is the prior of a new experiment."""
        if not self._is_hierarchical:
            return PriorState(group_variances=self._shared_components.group_variances)
        return PriorState(
            group_variances=self._shared_components.group_variances,
            mean=posterior.mean,
            covariance_factor=posterior.covariance_factor,
            random_effect_feature_indices=posterior.basis.feature_indices,
            random_effect_directions=posterior.basis.directions,
            random_effect_variances=self.random_effect_variances,
            random_effect_types=self.random_effect_types,
        )


def _list_directions(
    groups: list[FeatureGroup], is_effect: np.ndarray, has_flat_prior: np.ndarray
) -> list[tuple[RandomEffectType, np.ndarray]]:
    """List the type and feature mask of each set of shared coefficients that an experiment may rescale."""
    input_columns = [columns for group in groups for columns in group.input_columns or [()] * group.feature_count]
    feature_terms = list(zip(is_effect.tolist(), input_columns, strict=True))
    directions = []
    for term in sorted(set(feature_terms)):
        is_effect_term, columns = term
        if columns:
            term_type = RandomEffectType.EFFECT_TERM if is_effect_term else RandomEffectType.BASELINE_TERM
            directions.append((term_type, np.array([feature_term == term for feature_term in feature_terms])))
    directions.append((RandomEffectType.BASELINE_SCALE, ~is_effect & ~has_flat_prior))
    directions.append((RandomEffectType.EFFECT_SCALE, is_effect))
    return directions
