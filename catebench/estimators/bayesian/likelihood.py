"""Gaussian, Student's t and Bernoulli likelihoods, as iteratively reweighted least squares."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit

from catebench.core.data import ExperimentData, center_within_groups
from catebench.estimators.bayesian.residuals import (
    MIN_WINSORIZATION_LIMIT,
    compute_design_effects,
    get_winsorization_limits,
    is_skewed,
    winsorize_residuals,
)

MIN_NOISE_VARIANCE = 1e-6  # relative to the outcome's variance; keeps the equations solvable after an exact fit
# The prior sample sizes with which a noise variance is shrunk toward the other experiments', and the other arm's.
EXPERIMENT_PRIOR_ROWS = 4
ARM_PRIOR_ROWS = 30
STUDENT_DF_CANDIDATES = (2.0, 5.0)
MIN_STUDENT_LOG_LIKELIHOOD_GAIN = 5.0  # over the Gaussian
MIN_STUDENT_KURTOSIS = 3.6  # residuals with less cannot reach that gain, so the search is skipped
NEWTON_THRESHOLD = 0.1  # a fit is near its mode if its mean squared update, in noise variances, is below this
MAX_LOG_ODDS_STEP = 2.0  # of one Newton step


class WorkingResponse(NamedTuple):
    """The weighted least-squares problem of one iteration. Both arrays have shape (row_count,)."""

    target: np.ndarray
    precision: np.ndarray


def compute_outcome_scale(data: ExperimentData) -> float:
    """Compute the outcome's standard deviation within experiments, or 0 if that is only rounding error."""
    scale = float(center_within_groups(data.y, data.experiment).std())
    return scale if scale > 1e-13 * np.abs(data.y).max() else 0.0


class Likelihood:
    """The mean outcome is ``intercept + scale * latent``, or ``expit(intercept + latent)`` for a binary outcome.

    Parameters
    ----------
    data : ExperimentData
        The observations.
    is_binary : bool
        Whether the outcome is Bernoulli.
    scale : float
        The unit of a continuous outcome's latent values.
    noise : {"auto", "gaussian", "student"}
        ``"auto"`` uses Student's t if the residuals have heavy tails on both sides. Downweighting a single long tail
        would estimate something other than the mean, so ``"auto"`` only winsorizes it.
    strict_winsorization : bool
        Whether the winsorization limit stays at its minimum in large experiments. A search among many features needs
        this, because it overfits a long tail more easily.

    Attributes
    ----------
    intercepts : ndarray of shape (experiment_count,)
        Each experiment's mean outcome, or its log odds.
    y : ndarray of shape (row_count,)
        The outcomes, standardized unless they are binary.
    """

    def __init__(
        self, data: ExperimentData, is_binary: bool, scale: float, noise: str, strict_winsorization: bool
    ) -> None:
        self.data = data
        self.is_binary = is_binary
        self.noise = noise
        row_counts = np.bincount(data.experiment)
        outcome_sums = np.bincount(data.experiment, data.y)
        self.intercepts = logit((outcome_sums + 0.5) / (row_counts + 1)) if is_binary else outcome_sums / row_counts
        self._row_intercepts = self.intercepts[data.experiment]
        self.y = data.y if is_binary else (data.y - self._row_intercepts) / (scale or 1.0)
        if strict_winsorization:
            self._winsorization_limits = np.full(len(data), MIN_WINSORIZATION_LIMIT)
        else:
            self._winsorization_limits = get_winsorization_limits(data)
        # A Student's t would collapse onto a point mass.
        self._has_point_mass = is_binary or np.unique(data.y, return_counts=True)[1].max() > len(data) / 5
        self._expansion_point = np.zeros(len(data))
        self._effective_sample_sizes = row_counts

    def update_working_response(self, latent: np.ndarray, model_df: np.ndarray | float = 0.0) -> WorkingResponse:
        """Move the likelihood's quadratic approximation toward `latent`, and return it.

        Parameters
        ----------
        latent : ndarray of shape (row_count,)
            The current fit.
        model_df : float or ndarray of shape (experiment_count,)
            The effective degrees of freedom that the fit used in each experiment.
        """
        residual_df_fraction = np.maximum(1 - model_df / self._effective_sample_sizes, 0.05)
        if self.is_binary:
            return self._update_binary(latent, residual_df_fraction)
        return self._update_continuous(latent, residual_df_fraction)

    def _update_binary(self, latent: np.ndarray, residual_df_fraction: np.ndarray) -> WorkingResponse:
        step = np.clip(latent - self._expansion_point, -MAX_LOG_ODDS_STEP, MAX_LOG_ODDS_STEP)
        self._expansion_point = self._expansion_point + step
        probability = expit(np.clip(self._row_intercepts + self._expansion_point, -12, 12))
        residuals = self.y - probability
        variance = probability * (1 - probability)
        cluster_weights = self._update_cluster_weights(residuals)
        df_correction = np.where(cluster_weights < 1, residual_df_fraction[self.data.experiment], 1)
        return WorkingResponse(self._expansion_point + residuals / variance, variance * cluster_weights * df_correction)

    def _update_continuous(self, latent: np.ndarray, residual_df_fraction: np.ndarray) -> WorkingResponse:
        residuals = self.y - latent
        inflated_residuals = residuals / np.sqrt(residual_df_fraction)[self.data.experiment]
        weights, information_ratio = self._fit_noise(inflated_residuals, residual_df_fraction)
        mean_squared_update = np.mean(weights * (latent - self._expansion_point) ** 2)
        is_near_mode = mean_squared_update < NEWTON_THRESHOLD and self._expansion_point.any()
        self._expansion_point = latent.copy()
        precision = weights * information_ratio * self._update_cluster_weights(residuals * np.sqrt(weights))
        is_gaussian = information_ratio == 1
        if is_gaussian and self.noise == "auto":
            residuals = winsorize_residuals(self.data, residuals, self._winsorization_limits / np.sqrt(weights))
        elif is_near_mode:
            # Newton's step ends at the posterior mode with the right curvature, but only EM's is stable far from it.
            residuals = residuals / information_ratio
        return WorkingResponse(latent + residuals, precision)

    def _update_cluster_weights(self, residuals: np.ndarray) -> np.ndarray:
        """Return each row's inverse design effect, and lower the effective sample sizes to match."""
        cluster_weights = 1 / compute_design_effects(self.data, residuals)
        # Never raised: a fit that absorbed the cluster-level noise would make the rows appear independent.
        self._effective_sample_sizes = np.minimum(
            self._effective_sample_sizes, np.bincount(self.data.experiment, cluster_weights)
        )
        return cluster_weights

    def _fit_noise(self, residuals: np.ndarray, residual_df_fraction: np.ndarray) -> tuple[np.ndarray, float]:
        """Return EM's row weights under the best noise distribution, and the Fisher information over their mean."""
        squares = residuals**2
        variance = self._estimate_variances(squares, residual_df_fraction)
        weights = 1 / variance
        information_ratio = 1.0
        if self.noise == "gaussian":
            return weights, information_ratio

        best_log_likelihood = -np.inf
        if self.noise == "auto":
            standardized = squares / variance
            has_light_tails = np.mean(standardized**2) < MIN_STUDENT_KURTOSIS * np.mean(standardized) ** 2
            if has_light_tails or self._has_point_mass or is_skewed(residuals, min_z_score=2):
                return weights, information_ratio
            gaussian_log_likelihood = -0.5 * (np.log(2 * np.pi * variance) + standardized).sum()
            min_gain = MIN_STUDENT_LOG_LIKELIHOOD_GAIN * len(squares) / self._effective_sample_sizes.sum()
            best_log_likelihood = gaussian_log_likelihood + min_gain

        for df in STUDENT_DF_CANDIDATES:
            squared_scale = variance
            for _ in range(8):
                weighted_squares = squares * (df + 1) / (df + squares / squared_scale)
                squared_scale = self._estimate_variances(weighted_squares, residual_df_fraction)
            log_likelihood = _compute_student_log_likelihood(squares, squared_scale, df)
            if log_likelihood > best_log_likelihood:
                best_log_likelihood = log_likelihood
                weights = (df + 1) / (df * squared_scale + squares)
                information_ratio = (df + 1) / (df + 3)
        return weights, information_ratio

    def _estimate_variances(self, squares: np.ndarray, residual_df_fraction: np.ndarray) -> np.ndarray:
        """Return the mean of `squares` in each row's experiment and arm, shrunk toward the other strata."""
        stratum = 2 * self.data.experiment + self.data.w
        stratum_count = 2 * len(self.intercepts)
        arm_sums = np.bincount(stratum, squares, stratum_count).reshape(-1, 2) * residual_df_fraction[:, None]
        arm_counts = np.bincount(stratum, minlength=stratum_count).reshape(-1, 2) * residual_df_fraction[:, None]
        sums = arm_sums.sum(axis=1)
        counts = arm_counts.sum(axis=1)
        median_variance = np.median(sums / counts)
        experiment_variances = (sums + EXPERIMENT_PRIOR_ROWS * median_variance) / (counts + EXPERIMENT_PRIOR_ROWS)
        arm_variances = (arm_sums + ARM_PRIOR_ROWS * experiment_variances[:, None]) / (arm_counts + ARM_PRIOR_ROWS)
        return np.maximum(arm_variances, MIN_NOISE_VARIANCE).ravel()[stratum]


def _compute_student_log_likelihood(squares: np.ndarray, squared_scale: np.ndarray, df: float) -> float:
    log_normalizer = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(np.pi * df) / 2
    return (log_normalizer - np.log(squared_scale) / 2 - (df + 1) / 2 * np.log1p(squares / squared_scale / df)).sum()
