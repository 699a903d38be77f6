"""The base class of the learners that fit a hierarchical Bayesian regression to their features."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, ndtri

from catebench.core.blas import limit_blas_threads
from catebench.core.data import ExperimentData, center_within_groups, get_group_indices, sample_indices
from catebench.core.errors import CatebenchError
from catebench.core.progress import report_progress
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.bayesian.columns import select_columns, standardize_columns
from catebench.estimators.bayesian.features import (
    BASELINE_LOADING,
    FeatureGroup,
    build_default_features,
    build_design_matrix,
    make_effect_loading,
    repeat_per_feature,
)
from catebench.estimators.bayesian.level import LevelCorrection, fit_level_correction
from catebench.estimators.bayesian.likelihood import Likelihood, WorkingResponse, compute_outcome_scale
from catebench.estimators.bayesian.mixed_model import (
    MixedModelPosterior,
    SufficientStatistics,
    compute_sufficient_statistics,
)
from catebench.estimators.bayesian.priors import EmpiricalBayesPrior, MixedModelPrior
from catebench.inference.estimate import compute_normal_interval

CHUNK_ROWS = 4096  # features are computed for this many rows at once
PRIOR_SAMPLE_ROWS = 2000  # from which the features' mean squares are estimated
MAX_CACHED_CELLS = 100_000_000  # a design matrix up to this size is cached between iterations
JOINT_DRAW_COUNT = 100  # from which the correlation between experiments is estimated
FEATURE_MAP_ERROR_COUNT = 10  # the number of independent errors of the feature map that a mean is assumed to average
MIN_ITERATIONS = 3
MAX_ITERATIONS = 10
CONVERGENCE_TOLERANCE = 0.02  # of the mean relative change in the working response

# The attribute behind each stored key that all subclasses have.
STORED_STATE = {
    "is_binary": "is_binary_",
    "outcome_scale": "outcome_scale_",
    "treated_fraction": "treated_fraction_",
    "columns": "columns_",
    "loadings": "loadings_",
    "prior": "prior_",
    "intercepts": "intercepts_",
    "coefficients": "coefficients_",
    "covariance_factors": "covariance_factors_",
    "joint_errors": "joint_errors_",
    "level_correction": "level_correction_",
}

Chunk = tuple[int, np.ndarray, np.ndarray]  # an experiment index, some of its row indices, and one matrix row per index


@dataclass(eq=False, kw_only=True)
class BayesianFeatureRegression(Estimator):
    """A linear mixed model on learned features, each of which is multiplied by a loading that depends on the arm.

    Subclasses implement `_fit_features` and `_compute_features`. `adapt` keeps the features and the prior, and only
    solves linear systems.

    Parameters
    ----------
    noise : {"auto", "gaussian", "student"}
        The noise distribution of a continuous outcome. ``"auto"`` uses Student's t if the residuals have heavy tails
        on both sides.
    preserve_mean : bool
        Whether to correct a continuous outcome's average effect to a difference of means.
    hierarchical : bool
        Whether each experiment's coefficients deviate from the shared ones by random effects.
    seed : int
        Seeds all randomness.

    Attributes
    ----------
    is_binary_ : bool
        Whether the outcome is modeled in log odds.
    outcome_scale_ : float
        The outcome's standard deviation within experiments.
    treated_fraction_ : float
        The fraction of treated rows.
    columns_ : ColumnSelection or None
        The columns in use, or None for images.
    loadings_ : ndarray of shape (2, feature_count)
        Each feature's multiplier in the control and the treated arm.
    prior_ : PriorState
        The learned prior.
    intercepts_ : ndarray of shape (experiment_count,)
        Each experiment's mean outcome, or its log odds.
    coefficients_ : ndarray of shape (experiment_count, feature_count)
        The posterior means.
    covariance_factors_ : ndarray of shape (experiment_count, effect_feature_count, effect_feature_count)
        R, where ``R' R`` is the posterior covariance of the coefficients on which the effect depends.
    joint_errors_ : ndarray of shape (experiment_count, draw_count, effect_feature_count) or None
        Joint posterior draws of those coefficients minus their means, if several experiments were fitted together.
    level_correction_ : LevelCorrection or None
        The result of `preserve_mean`.
    """

    noise: str = "auto"
    preserve_mean: bool = True
    hierarchical: bool = False
    seed: int = 0

    parameter_constraints: ClassVar = {"noise": "one of auto, gaussian, student", "preserve_mean": "boolean"}

    def get_tags(self) -> EstimatorTags:
        """Declare posterior intervals and outcome predictions, and `adapt` if `hierarchical`."""
        return EstimatorTags(
            transfers=("hierarchical", "none", "pooled") if self.hierarchical else ("none", "pooled", "hierarchical"),
            interval_method="posterior",
            supports_adapt=self.hierarchical,
            predicts_outcomes=True,
        )

    @abstractmethod
    def _fit_features(self, data: ExperimentData) -> None:
        """Learn the feature map."""

    @abstractmethod
    def _compute_features(self, z: np.ndarray) -> list[FeatureGroup]:
        """Apply the feature map to `z`, the result of `_preprocess`."""

    def _compute_feature_map_variance(self, z: np.ndarray) -> np.ndarray | float:
        """Return the variance of the latent effect that is omitted by treating the feature map as fixed."""
        return 0.0

    @limit_blas_threads()
    def fit(self, data: ExperimentData) -> Self:
        """Learn the features, then the prior and the coefficients."""
        self.is_binary_ = data.has_binary_outcome and bool(data.y.min() < data.y.max())
        self.outcome_scale_ = compute_outcome_scale(data)
        self.treated_fraction_ = float(data.w.mean())
        self.columns_ = select_columns(data, self.seed) if data.input_type == "table" else None
        self._fit_features(data)

        groups = self._compute_all_features(data.x[sample_indices(len(data), PRIOR_SAMPLE_ROWS, self.seed)])
        self.loadings_ = repeat_per_feature(groups, [group.loading for group in groups]).T
        prior = EmpiricalBayesPrior(groups, np.bincount(data.experiment), self.hierarchical)
        likelihood = self._create_likelihood(data)
        prior_update_count = int(np.clip(100 // data.experiment_count, 2, 5))
        posterior, residuals = self._fit_posterior(likelihood, prior, prior_update_count)
        self.prior_ = prior.export_state(posterior)
        self.intercepts_ = likelihood.intercepts
        self.coefficients_, self.covariance_factors_ = self._summarize_posterior(posterior)
        self.joint_errors_ = None
        if data.experiment_count > 1:
            rng = np.random.default_rng(self.seed)
            self.joint_errors_ = posterior.sample_errors(self._get_effect_feature_indices(), JOINT_DRAW_COUNT, rng)
        self._correct_level(data, residuals, source=None)
        return self

    @limit_blas_threads()
    def adapt(self, data: ExperimentData) -> Self:
        """Fit each experiment of `data` under the learned features and prior, and return a new estimator."""
        if not self.hierarchical:
            raise CatebenchError("adapt requires transfer=hierarchical, which learns a prior for new experiments")
        if self.is_binary_ and not data.has_binary_outcome:
            raise CatebenchError("the model was fitted to a 0/1 outcome, but the new experiment has other values")
        if not self.outcome_scale_ and compute_outcome_scale(data):
            raise CatebenchError("cannot adapt: the outcome is constant in every earlier experiment")
        intercepts = []
        coefficients = []
        covariance_factors = []
        residuals = np.empty(len(data))
        for experiment_index, row_indices in enumerate(data.experiment_rows):
            likelihood = self._create_likelihood(data.select_experiment(experiment_index))
            prior = MixedModelPrior.from_state(self.prior_)
            posterior, residuals[row_indices] = self._fit_posterior(likelihood, prior, prior_update_count=2)
            means, factors = self._summarize_posterior(posterior)
            intercepts.append(likelihood.intercepts)
            coefficients.append(means)
            covariance_factors.append(factors)
        adapted = copy(self)
        adapted.intercepts_ = np.concatenate(intercepts)
        adapted.coefficients_ = np.concatenate(coefficients)
        adapted.covariance_factors_ = np.concatenate(covariance_factors)
        adapted.joint_errors_ = None
        adapted._correct_level(data, residuals, self.level_correction_)
        return adapted

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the difference of the arms' mean outcomes at the posterior mean of the coefficients."""
        # A continuous outcome's intercept cancels, so adding it would only lose precision.
        control, treated = self._predict_means(x, experiment, centered=True)
        return treated - control

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return normal intervals from the posterior standard deviation, by the delta method if binary."""
        effect = self.effect(x, experiment)
        return compute_normal_interval(effect, self._compute_effect_std(x, experiment), alpha, self.is_binary_)

    @limit_blas_threads()
    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Use the posterior standard deviation of the mean. Without joint draws, experiments' errors are added."""
        gradients = np.zeros(self.covariance_factors_.shape[::2])
        feature_map_std = 0.0
        for experiment_index, row_indices, features in self._iter_feature_chunks(x, experiment):
            gradient, variance = self._linearize_effect(x[row_indices], features, experiment_index)
            gradients[experiment_index] += gradient.sum(axis=0) / len(x)
            # These errors have no stored covariance, and those of neighboring rows are correlated.
            feature_map_std += np.sqrt(variance).sum() / len(x) / min(len(x), FEATURE_MAP_ERROR_COUNT) ** 0.5
        std = np.linalg.norm(np.einsum("eij,ej->ei", self.covariance_factors_, gradients), axis=1).sum()
        if self.joint_errors_ is not None:
            draws = np.einsum("edj,ej->ed", self.joint_errors_, gradients)
            std *= np.linalg.norm(draws.sum(axis=0)) / max(np.linalg.norm(draws, axis=1).sum(), 1e-300)
        level_std = np.sqrt(self._get_level_variances(experiment)).mean()
        return float(ndtri(1 - alpha / 2) * np.linalg.norm([std, feature_map_std, level_std]))

    def predict_outcomes(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Predict the mean outcome in each arm, of shape (2, row_count)."""
        return self._predict_means(x, experiment, centered=False)

    def _create_likelihood(self, data: ExperimentData, strict_winsorization: bool = False) -> Likelihood:
        return Likelihood(data, self.is_binary_, self.outcome_scale_, self.noise, strict_winsorization)

    def _correct_level(self, data: ExperimentData, residuals: np.ndarray, source: LevelCorrection | None) -> None:
        self.level_correction_: LevelCorrection | None = None
        if self.preserve_mean and not self.is_binary_:
            get_effects = partial(self.effect, data.x, data.experiment)
            self.level_correction_ = fit_level_correction(data, residuals, get_effects, source)

    def _get_level_variances(self, experiment: np.ndarray) -> np.ndarray:
        if self.level_correction_ is None:
            return np.zeros(len(experiment))
        return self.level_correction_["variances"][experiment]

    def _preprocess(self, x: np.ndarray) -> np.ndarray:
        """Select and standardize a table's columns. Images are returned unchanged."""
        return x if self.columns_ is None else standardize_columns(self.columns_, x)

    def _compute_all_features(self, x: np.ndarray, centered_propensity: np.ndarray | None = None) -> list[FeatureGroup]:
        """Return the subclass's groups, followed by the default groups."""
        z = self._preprocess(x)
        effect_loading = make_effect_loading(self.treated_fraction_)
        groups = self._compute_features(z)
        if self.columns_ is not None:
            groups += build_default_features(z, self.columns_["is_binary"], effect_loading)
        ones = np.ones((len(x), 1), np.float32)
        # A regression that includes the propensity estimates the average effect even if its baseline is misspecified,
        # as when unobserved strata were treated at different rates. Predictions fix it at the experiment's mean.
        nuisance = np.column_stack([ones, np.zeros(len(x)) if centered_propensity is None else centered_propensity])
        return [
            *groups,
            FeatureGroup(ones, effect_loading, random_effect_count=1),
            FeatureGroup(nuisance, BASELINE_LOADING, random_effect_count=2, has_flat_prior=True),
        ]

    def _fit_posterior(
        self, likelihood: Likelihood, prior: MixedModelPrior, prior_update_count: int
    ) -> tuple[MixedModelPosterior, np.ndarray]:
        """Alternate between reweighting the rows and `prior_update_count` updates of the prior.

        Return the posterior, and the residuals in the outcome's units, which are meaningless for a binary outcome.
        """
        data = likelihood.data
        cached_chunks = None
        if len(data) * self.loadings_.shape[1] <= MAX_CACHED_CELLS:
            cached_chunks = list(self._iter_design_chunks(data))
        latent = np.zeros(len(data))
        response = likelihood.update_working_response(latent)
        for iteration in range(1, MAX_ITERATIONS + 1):
            chunks = cached_chunks or self._iter_design_chunks(data)
            statistics = self._accumulate_statistics(chunks, response, data.experiment_count)
            for _ in range(prior_update_count):
                posterior = prior.compute_posterior(statistics)
                model_df = prior.update_hyperparameters(posterior)
            for experiment_index, row_indices, design in cached_chunks or self._iter_design_chunks(data):
                latent[row_indices] = design @ posterior.compute_coefficients(experiment_index)

            previous = response
            response = likelihood.update_working_response(latent, model_df)
            precision_change = np.abs(np.log(response.precision / previous.precision))
            target_change = response.precision * (response.target - previous.target) ** 2
            if iteration >= MIN_ITERATIONS and (precision_change + target_change).mean() < CONVERGENCE_TOLERANCE:
                break
            report_progress("Bayesian head", iteration, MAX_ITERATIONS)
        report_progress("Bayesian head", MAX_ITERATIONS, MAX_ITERATIONS)
        return posterior, self.outcome_scale_ * (likelihood.y - latent)

    def _iter_design_chunks(self, data: ExperimentData) -> Iterator[Chunk]:
        centered_propensity = np.zeros(len(data))
        if data.propensity is not None:
            centered_propensity = center_within_groups(data.propensity, data.experiment)
        for experiment_index, row_indices in _iter_row_chunks(data.experiment_rows):
            groups = self._compute_all_features(data.x[row_indices], centered_propensity[row_indices])
            yield experiment_index, row_indices, build_design_matrix(groups, data.w[row_indices])

    def _accumulate_statistics(
        self, chunks: Iterable[Chunk], response: WorkingResponse, experiment_count: int
    ) -> list[SufficientStatistics]:
        feature_count = self.loadings_.shape[1]
        grams = [np.zeros((feature_count, feature_count)) for _ in range(experiment_count)]
        moments = [np.zeros(feature_count) for _ in range(experiment_count)]
        for experiment_index, row_indices, design in chunks:
            chunk = compute_sufficient_statistics(design, response.target[row_indices], response.precision[row_indices])
            grams[experiment_index] += chunk.gram
            moments[experiment_index] += chunk.moment
        return list(map(SufficientStatistics, grams, moments))

    def _summarize_posterior(self, posterior: MixedModelPosterior) -> tuple[np.ndarray, np.ndarray]:
        """Return each experiment's coefficients and covariance factor."""
        experiment_indices = range(len(posterior.random_effects))
        feature_indices = self._get_effect_feature_indices()
        coefficients = [posterior.compute_coefficients(index) for index in experiment_indices]
        factors = [
            posterior.factorize_covariance(index, feature_indices).astype(np.float32) for index in experiment_indices
        ]
        return np.array(coefficients), np.array(factors)

    def _get_effect_feature_indices(self) -> np.ndarray:
        """Return the features on whose coefficients the effect depends. Under the logit link, that is all of them."""
        if self.is_binary_:
            return np.arange(self.loadings_.shape[1])
        return np.flatnonzero(self.loadings_[0] != self.loadings_[1])

    def _iter_feature_chunks(self, x: np.ndarray, experiment: np.ndarray) -> Iterator[Chunk]:
        for experiment_index, row_indices in _iter_row_chunks(get_group_indices(experiment)):
            groups = self._compute_all_features(x[row_indices])
            yield experiment_index, row_indices, np.concatenate([group.values for group in groups], axis=1)

    @limit_blas_threads()
    def _predict_means(self, x: np.ndarray, experiment: np.ndarray, centered: bool) -> np.ndarray:
        means = np.empty((2, len(x)))
        for experiment_index, row_indices, features in self._iter_feature_chunks(x, experiment):
            means[:, row_indices] = self._compute_means(features, experiment_index, centered)
        if self.level_correction_ is not None:
            loading = [-self.treated_fraction_, 1 - self.treated_fraction_]
            means += np.outer(loading, self.level_correction_["shifts"][experiment])
        return means

    def _compute_means(self, features: np.ndarray, experiment_index: int, centered: bool = False) -> np.ndarray:
        """Compute each arm's mean outcome. `centered` omits the intercept of a continuous outcome."""
        latent = (self.loadings_ * self.coefficients_[experiment_index]) @ features.T
        if self.is_binary_:
            return expit(self.intercepts_[experiment_index] + latent)
        intercept = 0.0 if centered else self.intercepts_[experiment_index]
        return intercept + self.outcome_scale_ * latent

    @limit_blas_threads()
    def _compute_effect_std(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        variances = self._get_level_variances(experiment)
        for experiment_index, row_indices, features in self._iter_feature_chunks(x, experiment):
            gradient, feature_map_variance = self._linearize_effect(x[row_indices], features, experiment_index)
            variance = np.square(gradient @ self.covariance_factors_[experiment_index].T).sum(axis=1)
            variances[row_indices] += variance + feature_map_variance
        return np.sqrt(variances)

    def _linearize_effect(
        self, x: np.ndarray, features: np.ndarray, experiment_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient of the effect in its coefficients, and the variance due to the feature map."""
        feature_indices = self._get_effect_feature_indices()
        signed_loadings = self.loadings_[:, feature_indices] * [[-1], [1]]
        # The derivative of each arm's mean outcome with respect to its latent value.
        link_derivatives = np.full((2, len(x)), self.outcome_scale_)
        if self.is_binary_:
            probabilities = self._compute_means(features, experiment_index)
            link_derivatives = probabilities * (1 - probabilities)
        gradient = features[:, feature_indices] * (link_derivatives.T @ signed_loadings)
        return gradient, link_derivatives.mean(axis=0) ** 2 * self._compute_feature_map_variance(self._preprocess(x))


def _iter_row_chunks(experiment_rows: list[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    for experiment_index, row_indices in enumerate(experiment_rows):
        for start in range(0, len(row_indices), CHUNK_ROWS):
            yield experiment_index, row_indices[start : start + CHUNK_ROWS]
