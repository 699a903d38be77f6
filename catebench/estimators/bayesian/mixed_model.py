"""The exact posterior of a linear mixed model, from each experiment's normal equations.

Experiment e has the coefficients ``theta + U u_e``, with shared coefficients ``theta ~ N(mean, F F')`` and random
effects ``u_e ~ N(0, diag(variances_e))``. F is called a covariance factor. Each ``u_e`` is integrated out separately,
so the cost is linear in the number of experiments.
"""

from typing import NamedTuple

import numpy as np

from catebench.estimators.bayesian.triangular import factorize_cholesky, solve_triangular


class SufficientStatistics(NamedTuple):
    """The normal equations of a design matrix X with row precisions P and target y.

    Attributes
    ----------
    gram : ndarray of shape (feature_count, feature_count)
        ``X' P X``.
    moment : ndarray of shape (feature_count,)
        ``X' P y``.
    """

    gram: np.ndarray
    moment: np.ndarray


class RandomEffectsBasis(NamedTuple):
    """The matrix U: unit vectors of single coefficients, followed by dense directions.

    Attributes
    ----------
    feature_indices : int ndarray of shape (unit_vector_count,)
        The features that have a random coefficient.
    directions : ndarray of shape (feature_count, direction_count)
        The dense columns.
    """

    feature_indices: np.ndarray
    directions: np.ndarray

    def project(self, values: np.ndarray) -> np.ndarray:
        """Compute ``U' values``."""
        return np.concatenate([values[self.feature_indices], self.directions.T @ values])

    def expand(self, random_effects: np.ndarray) -> np.ndarray:
        """Compute ``U random_effects``."""
        unit_vector_count = len(self.feature_indices)
        coefficients = self.directions @ random_effects[unit_vector_count:]
        coefficients[self.feature_indices] += random_effects[:unit_vector_count]
        return coefficients

    def compute_product_diagonal(self, matrix: np.ndarray) -> np.ndarray:
        """Compute the diagonal of ``matrix U``."""
        unit_vector_count = len(self.feature_indices)
        return np.append(
            matrix[np.arange(unit_vector_count), self.feature_indices],
            np.einsum("ij,ji->i", matrix[unit_vector_count:], self.directions),
        )


class MixedModelPosterior:
    """The joint posterior of the shared coefficients and of every experiment's random effects.

    Parameters
    ----------
    statistics : list of SufficientStatistics
        The normal equations of each experiment.
    prior_mean : ndarray of shape (feature_count,)
        The prior mean of the shared coefficients.
    prior_factor : ndarray of shape (feature_count, feature_count) or (feature_count,)
        Their prior covariance factor, or its diagonal.
    basis : RandomEffectsBasis
        The map from random effects to coefficients.
    random_effect_variances : ndarray of shape (experiment_count, random_effect_count)
        The prior variances of the random effects.

    Attributes
    ----------
    mean : ndarray of shape (feature_count,)
        The posterior mean of the shared coefficients.
    covariance_factor : ndarray of shape (feature_count, feature_count)
        Their posterior covariance factor.
    random_effects : ndarray of shape (experiment_count, random_effect_count)
        The posterior means of the random effects.
    """

    def __init__(
        self,
        statistics: list[SufficientStatistics],
        prior_mean: np.ndarray,
        prior_factor: np.ndarray,
        basis: RandomEffectsBasis,
        random_effect_variances: np.ndarray,
    ) -> None:
        self.statistics = statistics
        self.basis = basis
        self.random_effect_variances = random_effect_variances

        total_gram = np.zeros_like(statistics[0].gram)
        total_moment = np.zeros_like(prior_mean)
        self._projected_grams = []
        projected_moments = []
        for experiment_index, (gram, moment) in enumerate(statistics):
            _, whitened_gram, whitened_moment = self._whiten_statistics(experiment_index)
            marginal_gram = gram - whitened_gram.T @ whitened_gram
            marginal_moment = moment - whitened_gram.T @ whitened_moment
            total_gram += marginal_gram
            total_moment += marginal_moment
            self._projected_grams.append(basis.project(marginal_gram))
            projected_moments.append(basis.project(marginal_moment))

        if prior_factor.ndim == 1:
            scaled_gram = prior_factor[:, None] * total_gram * prior_factor
            transposed_factor = np.diag(prior_factor)
        else:
            scaled_gram = prior_factor.T @ total_gram @ prior_factor
            transposed_factor = prior_factor.T
        self.covariance_factor = solve_triangular(_factorize_precision(scaled_gram), transposed_factor).T
        gradient = total_moment - total_gram @ prior_mean
        self.mean = prior_mean + self.covariance_factor @ (self.covariance_factor.T @ gradient)
        random_effect_gradients = [
            moment - gram @ self.mean for gram, moment in zip(self._projected_grams, projected_moments, strict=True)
        ]
        self.random_effects = random_effect_variances * np.array(random_effect_gradients)

    def compute_coefficients(self, experiment_index: int) -> np.ndarray:
        """Compute the posterior mean of one experiment's coefficients, of shape (feature_count,)."""
        return self.mean + self.basis.expand(self.random_effects[experiment_index])

    def compute_random_effect_df(self) -> np.ndarray:
        """Compute each random effect's effective degrees of freedom: ``1 - posterior variance / prior variance``.

        Returns
        -------
        ndarray of shape (experiment_count, random_effect_count)
        """
        information = [
            self.basis.compute_product_diagonal(gram) - np.square(gram @ self.covariance_factor).sum(axis=1)
            for gram in self._projected_grams
        ]
        return np.clip(self.random_effect_variances * np.array(information), 0, 1)

    def factorize_covariance(self, experiment_index: int, feature_indices: np.ndarray) -> np.ndarray:
        """Compute a triangular R, where ``R' R`` is the covariance of one experiment's selected coefficients."""
        parts = self._split_covariance_factor(experiment_index, feature_indices)
        return np.asarray(np.linalg.qr(np.hstack(parts).T, mode="r"))

    def sample_errors(self, feature_indices: np.ndarray, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw all experiments' selected coefficients jointly, minus their means.

        Returns
        -------
        float32 ndarray of shape (experiment_count, draw_count, len(feature_indices))
        """
        shared_noise = rng.standard_normal((draw_count, len(self.mean)))
        errors = np.empty((len(self.statistics), draw_count, len(feature_indices)), np.float32)
        for experiment_index in range(len(errors)):
            random_part, shared_part = self._split_covariance_factor(experiment_index, feature_indices)
            random_noise = rng.standard_normal((draw_count, random_part.shape[1]))
            errors[experiment_index] = random_noise @ random_part.T + shared_noise @ shared_part.T
        return errors

    def _split_covariance_factor(
        self, experiment_index: int, feature_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loadings of the selected coefficients on the experiment's own noise and on the shared noise."""
        precision_factor, whitened_gram, _ = self._whiten_statistics(experiment_index)
        prior_factor = np.diag(np.sqrt(self.random_effect_variances[experiment_index]))
        random_part = self.basis.expand(solve_triangular(precision_factor, prior_factor).T)[feature_indices]
        shared_part = self.covariance_factor[feature_indices] - random_part @ (whitened_gram @ self.covariance_factor)
        return random_part, shared_part

    def _whiten_statistics(self, experiment_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the Cholesky factor of u's precision in prior units, and the gram and moment whitened by it."""
        gram, moment = self.statistics[experiment_index]
        prior_std = np.sqrt(self.random_effect_variances[experiment_index])
        cross_gram = self.basis.project(gram) * prior_std[:, None]
        factor = _factorize_precision(self.basis.project(cross_gram.T) * prior_std[:, None])
        whitened_gram = solve_triangular(factor, cross_gram)
        whitened_moment = solve_triangular(factor, self.basis.project(moment) * prior_std)
        return factor, whitened_gram, whitened_moment


def solve_ridge(statistics: SufficientStatistics, prior_variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the posterior mean and covariance factor of a regression with independent zero-mean normal priors."""
    prior_std = np.sqrt(prior_variances)
    precision_factor = _factorize_precision(prior_std[:, None] * statistics.gram * prior_std)
    covariance_factor = solve_triangular(precision_factor, np.diag(prior_std)).T
    return covariance_factor @ (covariance_factor.T @ statistics.moment), covariance_factor


def compute_sufficient_statistics(
    design: np.ndarray, target: np.ndarray, precision: np.ndarray
) -> SufficientStatistics:
    """Compute the normal equations of `design`, of shape (row_count, feature_count), with row weights `precision`."""
    sqrt_precision = np.sqrt(precision)
    weighted_design = design * sqrt_precision[:, None]
    return SufficientStatistics(weighted_design.T @ weighted_design, weighted_design.T @ (target * sqrt_precision))


def _factorize_precision(gram: np.ndarray) -> np.ndarray:
    """Overwrite `gram` with the Cholesky factor of ``I + gram``."""
    # The relative jitter exceeds the rounding error when the data are precise.
    np.fill_diagonal(gram, np.diagonal(gram) + 1 + 1e-11 * np.abs(np.diagonal(gram)))
    return factorize_cholesky(gram)
