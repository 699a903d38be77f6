"""``learner=index``: a single-index model."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.polynomial import hermite_e
from scipy.special import factorial

from catebench.core.data import ExperimentData, sample_indices
from catebench.core.storage import StorageSchema
from catebench.estimators.bayesian.features import (
    BASELINE_LOADING,
    CONTROL_LOADING,
    TREATED_LOADING,
    FeatureGroup,
    build_design_matrix,
)
from catebench.estimators.bayesian.mixed_model import compute_sufficient_statistics, solve_ridge
from catebench.estimators.bayesian.regression import STORED_STATE, BayesianFeatureRegression
from catebench.estimators.bayesian.variances import (
    FLAT_PRIOR_VARIANCE,
    VarianceComponents,
    build_coefficient_layout,
    compute_effective_df,
)

MAX_SAMPLE_ROWS = 50_000
EXTRAPOLATION_MARGIN = 1.0  # in standard deviations beyond the observed scores; further out, the curves are constant


@dataclass(eq=False)
class SingleIndex(BayesianFeatureRegression):
    """Each arm's outcome is a polynomial of one risk score, which is a sparse linear combination of the columns.

    If the model holds, every row of both arms informs one direction, which a kernel with one length scale per column
    cannot learn. The default features of `BayesianFeatureRegression` fit what the polynomials leave unexplained.

    Parameters
    ----------
    degree : int
        The degree of the polynomials.
    steps : int
        The number of alternating updates of the polynomials and the direction.
    noise, preserve_mean, hierarchical, seed
        As in `BayesianFeatureRegression`.

    Attributes
    ----------
    direction_ : ndarray of shape (column_count,)
        Maps standardized columns to a score with unit variance.
    direction_covariance_factor_ : ndarray of shape (column_count, column_count)
        Its posterior covariance factor.
    score_range_ : ndarray of shape (2,)
        The bounds to which the score is clipped.
    curves_ : ndarray of shape (2, degree)
        Each arm's polynomial coefficients in the last update of the direction.
    """

    degree: int = 5
    steps: int = 25

    parameter_constraints: ClassVar = {
        **BayesianFeatureRegression.parameter_constraints,
        "degree": "integer >= 1 <= 10",
        "steps": "integer >= 1",
    }
    storage_schema = StorageSchema(
        "learner/index",
        1,
        params=("degree", "steps", "noise", "preserve_mean", "hierarchical", "seed"),
        state={
            **STORED_STATE,
            "direction": "direction_",
            "direction_covariance_factor": "direction_covariance_factor_",
            "score_range": "score_range_",
            "curves": "curves_",
        },
    )

    def _fit_features(self, data: ExperimentData) -> None:
        """Alternate between fitting the curves given the score, and a Gauss-Newton step of the direction."""
        data = data[sample_indices(len(data), MAX_SAMPLE_ROWS, self.seed)].pool_experiments()
        z = self._preprocess(data.x).astype(np.float64)
        row_count, column_count = z.shape
        likelihood = self._create_likelihood(data, strict_winsorization=True)
        target, precision = likelihood.update_working_response(np.zeros(row_count))
        self._set_direction(z, _initialize_direction(z, data.w, target, precision))

        ones = np.ones((row_count, 1))
        intercepts = [FeatureGroup(ones, arm, has_flat_prior=True) for arm in (CONTROL_LOADING, TREATED_LOADING)]
        curve_prior = VarianceComponents(build_coefficient_layout(self._compute_features(z) + intercepts))
        linear_terms = FeatureGroup(z, TREATED_LOADING, block_indices=np.arange(column_count))
        direction_prior = VarianceComponents(build_coefficient_layout([linear_terms]))
        for _ in range(self.steps):
            design = build_design_matrix(self._compute_features(z) + intercepts, data.w)
            coefficients, _ = _fit_ridge_step(design, target, precision, curve_prior)
            latent = design @ coefficients
            target, precision = likelihood.update_working_response(latent, min(column_count + 4, row_count / 2))
            curves = coefficients[: -len(intercepts)].reshape(3, self.degree)
            self.curves_ = curves[0] + curves[1:]  # the baseline's curve plus each arm's

            jacobian = self._compute_derivatives(z)[data.w, np.arange(row_count), None] * z
            linearized_target = target - latent + jacobian @ self.direction_
            direction, self.direction_covariance_factor_ = _fit_ridge_step(
                jacobian, linearized_target, precision, direction_prior
            )
            self._set_direction(z, (direction + self.direction_) / 2)

    def _set_direction(self, z: np.ndarray, direction: np.ndarray) -> None:
        self.direction_ = direction / max(float((z @ direction).std()), 1e-12)
        score = z @ self.direction_
        self.score_range_ = np.array([score.min() - EXTRAPOLATION_MARGIN, score.max() + EXTRAPOLATION_MARGIN])

    def _compute_polynomials(self, z: np.ndarray) -> np.ndarray:
        """Compute ``He_k(score) / k!`` for k up to `degree`. Each is the next one's derivative, with more variance."""
        score = np.clip(z @ self.direction_, *self.score_range_)
        return hermite_e.hermevander(score, self.degree) / factorial(np.arange(self.degree + 1))

    def _compute_derivatives(self, z: np.ndarray) -> np.ndarray:
        """Compute each arm's derivative with respect to the score, of shape (2, row_count)."""
        return self.curves_ @ self._compute_polynomials(z)[:, :-1].T

    def _compute_features(self, z: np.ndarray) -> list[FeatureGroup]:
        polynomials = self._compute_polynomials(z)[:, 1:]
        return [
            FeatureGroup(polynomials, loading, block_indices=np.arange(self.degree), random_effect_count=self.degree)
            for loading in (BASELINE_LOADING, CONTROL_LOADING, TREATED_LOADING)
        ]

    def _compute_feature_map_variance(self, z: np.ndarray) -> np.ndarray:
        """Propagate the uncertainty of the direction by the delta method."""
        control, treated = self._compute_derivatives(z)
        return (treated - control) ** 2 * np.square(z @ self.direction_covariance_factor_).sum(axis=1)


def _initialize_direction(z: np.ndarray, w: np.ndarray, target: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return the leading principal direction of the two arms' linear regression slopes."""
    prior_variances = np.append(np.full(z.shape[1], 0.05), FLAT_PRIOR_VARIANCE)
    slopes = []
    for arm_mask in (w == 0, w == 1):
        design = np.column_stack([z[arm_mask], np.ones(arm_mask.sum())])
        statistics = compute_sufficient_statistics(design, target[arm_mask], precision[arm_mask])
        coefficients, _ = solve_ridge(statistics, prior_variances)
        slopes.append(coefficients[:-1] * np.sqrt(arm_mask.mean()))
    arm_weights = np.linalg.eigh(np.array(slopes) @ np.array(slopes).T)[1][:, -1]
    return arm_weights @ np.array(slopes)


def _fit_ridge_step(
    design: np.ndarray, target: np.ndarray, precision: np.ndarray, prior: VarianceComponents
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and covariance factor, and update `prior` once."""
    variances = prior.variances
    mean, covariance_factor = solve_ridge(compute_sufficient_statistics(design, target, precision), variances)
    prior.update(mean**2 / variances, compute_effective_df(covariance_factor, variances))
    return mean, covariance_factor
