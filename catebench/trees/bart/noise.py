"""Gibbs steps for the errors: the probit's latent outcomes, the variance, and the cluster-level errors.

An error of variance v is the sum of a cluster-level component of variance rho * v and an independent row-level
component. The probit fixes v at 1, so its forests give probabilities for a unit of a new cluster.
"""

import math

import numpy as np

from catebench.core.jit import jitable
from catebench.trees.bart.layout import SamplerInputs, SamplerState
from catebench.trees.bart.simd import VECTOR_WIDTH, broadcast_f32, load, store

MAX_CORRELATION = 0.99  # the upper bound of the uniform prior on rho


@jitable
def draw_truncated_normal(lower_bound: float, rng: np.random.Generator) -> float:
    """Draw a standard normal value above `lower_bound`. The tail uses Robert's (1995) exponential proposal."""
    if lower_bound < -0.25:
        while True:
            proposal = rng.standard_normal()
            if proposal > lower_bound:
                return proposal
    rate = 0.5 * (lower_bound + math.sqrt(lower_bound * lower_bound + 4))
    while True:
        proposal = lower_bound + rng.standard_exponential() / rate
        if not 2 * rng.standard_exponential() < (proposal - rate) ** 2:
            return proposal


@jitable
def reset_residual(inputs: SamplerInputs, state: SamplerState, rng: np.random.Generator) -> None:
    """Recompute the residual from the terms' fits, so that rounding errors do not accumulate across sweeps.

    A probit model draws new latent outcomes first.
    """
    mean = state.partial_residual  # unused between sweeps
    for i in range(len(mean)):
        mean[i] = state.offset[i]
    for i in range(len(inputs.cluster_index)):
        mean[i] += state.cluster_error[inputs.cluster_index[i]]
    for term_index in range(len(inputs.terms)):
        multipliers = inputs.multipliers[inputs.terms[term_index].multiplier_index]
        fit = state.fit[term_index]
        for vector_index in range(len(multipliers)):
            i = vector_index * VECTOR_WIDTH
            store(mean, i, load(mean, i) + broadcast_f32(multipliers[vector_index]) * load(fit, i))
    if not inputs.is_probit:
        for i in range(len(mean)):
            state.residual[i] = inputs.y[i] - mean[i]
        return
    for experiment_index in range(len(state.variance)):
        error_scale = math.sqrt(1 - state.correlation[experiment_index])
        for i in range(inputs.experiment_offsets[experiment_index], inputs.experiment_offsets[experiment_index + 1]):
            signed_scale = error_scale * (2 * inputs.y[i] - 1)
            state.residual[i] = signed_scale * draw_truncated_normal(-mean[i] / signed_scale, rng)


@jitable
def update_noise(inputs: SamplerInputs, state: SamplerState, experiment_index: int, rng: np.random.Generator) -> None:
    """Draw an experiment's correlation and variance with its cluster errors integrated out, then those errors."""
    start = inputs.experiment_offsets[experiment_index]
    stop = inputs.experiment_offsets[experiment_index + 1]
    cluster_start = inputs.cluster_offsets[experiment_index]
    cluster_stop = inputs.cluster_offsets[experiment_index + 1]
    if inputs.is_probit and cluster_start == cluster_stop:
        return
    residual = state.residual[start:stop]
    row_mask = inputs.row_mask[start:stop]
    cluster_index = inputs.cluster_index[start:stop]
    if cluster_start < cluster_stop:
        for i in range(len(cluster_index)):
            residual[i] += state.cluster_error[cluster_index[i]]
        # Until the last loop, `cluster_error` holds each cluster's sum of residuals.
        state.cluster_error[cluster_start:cluster_stop] = 0
        for i in range(len(cluster_index)):
            state.cluster_error[cluster_index[i]] += row_mask[i] * residual[i]
    row_count = square_sum = 0.0
    for i in range(len(residual)):
        row_count += row_mask[i]
        square_sum += row_mask[i] * np.float64(residual[i]) ** 2

    cluster_sums = state.cluster_error[cluster_start:cluster_stop]
    cluster_sizes = inputs.cluster_sizes[cluster_start:cluster_stop]
    rho = state.correlation[experiment_index]
    variance = state.variance[experiment_index]
    quadratic_form, log_determinant = compute_likelihood_terms(rho, row_count, square_sum, cluster_sums, cluster_sizes)
    if cluster_start < cluster_stop:
        new_rho = rho + rng.standard_normal() / math.sqrt(cluster_stop - cluster_start) * rng.random()
        if 0 < new_rho < MAX_CORRELATION:
            new_quadratic_form, new_log_determinant = compute_likelihood_terms(
                new_rho, row_count, square_sum, cluster_sums, cluster_sizes
            )
            deviance_increase = (new_quadratic_form - quadratic_form) / variance + new_log_determinant - log_determinant
            if 2 * rng.standard_exponential() > deviance_increase:
                rho = new_rho
                quadratic_form = new_quadratic_form
    if not inputs.is_probit:
        prior_square_sum = inputs.noise_df * inputs.noise_variance[experiment_index]
        variance = (prior_square_sum + quadratic_form) / (2 * rng.standard_gamma((inputs.noise_df + row_count) / 2))
    for i in range(len(cluster_sums)):
        shrinkage = rho / (1 + (cluster_sizes[i] - 1) * rho)
        posterior_scale = math.sqrt(variance * (1 - rho) * shrinkage)
        cluster_sums[i] = shrinkage * cluster_sums[i] + posterior_scale * rng.standard_normal()
    state.correlation[experiment_index] = rho
    state.variance[experiment_index] = variance


@jitable
def compute_likelihood_terms(
    rho: float, row_count: float, square_sum: float, cluster_sums: np.ndarray, cluster_sizes: np.ndarray
) -> tuple[float, float]:
    """Evaluate the normal likelihood of residuals r whose correlation matrix C has `rho` within clusters.

    Parameters
    ----------
    rho : float
        The correlation within a cluster.
    row_count, square_sum : float
        The length of r, and ``r' r``.
    cluster_sums, cluster_sizes : ndarray of shape (cluster_count,)
        The sum of r and the number of rows per cluster.

    Returns
    -------
    quadratic_form : float
        ``r' C^-1 r``.
    log_determinant : float
        ``log det C``.
    """
    log_determinant = (row_count - len(cluster_sums)) * math.log(1 - rho)
    for i in range(len(cluster_sums)):
        design_effect = 1 + (cluster_sizes[i] - 1) * rho
        square_sum -= rho * cluster_sums[i] ** 2 / design_effect
        log_determinant += math.log(design_effect)
    return square_sum / (1 - rho), log_determinant
