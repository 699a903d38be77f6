"""Stacking weights: the posterior mean of a convex combination, with the R-loss as its log likelihood.

A few hundred rows carry little information about the weights, so their maximum-likelihood estimate would be mostly
noise. Each experiment's prior is therefore the other experiments' posterior, mixed with the original prior in case the
experiment is an outlier. The prior is represented by a finite set of particles.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.special import softmax

from catebench.estimators.stacking.losses import BASELINE_COUNT, BASELINE_SLICE, MEMBER_SLICE, HeldOutLosses

PARTICLES_PER_COMPONENT = 2048
# The prior is a mixture of Dirichlet distributions over the transferred members, the target-only members, and both.
COMPONENT_PROBABILITIES = (0.5, 0.2, 0.3)
MEMBER_CONCENTRATION = 0.2
BASELINE_CONCENTRATION = 0.5
BASELINE_PROBABILITIES = (0.03, 0.35)  # the prior probabilities that the effect is exactly constant, and exactly zero
OUTLIER_PROBABILITY = 0.05  # that an experiment's best weights are unrelated to the other experiments'
PRECISION_GROWTH_EXPONENT = 0.75  # a target-only member's relative precision grows as this power of the row count
MAX_BORROWED_ROWS = 100_000  # the limit on the effective number of held-out rows of the other experiments
LIKELIHOOD_POWER = 0.7  # below 1, since the fits of different folds share outcomes


def compute_stacking_weights(
    losses: HeldOutLosses, is_target_only: np.ndarray, source_losses: HeldOutLosses | None
) -> np.ndarray:
    """Compute the posterior mean of each experiment's candidate weights.

    Parameters
    ----------
    losses : HeldOutLosses
        The losses of the experiments to weight.
    is_target_only : bool ndarray of shape (member_count,)
        Whether each member ignores the other experiments.
    source_losses : HeldOutLosses or None
        The losses of earlier experiments, which set the prior. If None, the other experiments of `losses` set it.

    Returns
    -------
    ndarray of shape (experiment_count, candidate_count)
    """
    particles, log_prior = _sample_prior_particles(tuple(is_target_only))
    prior_losses = losses if source_losses is None else source_losses
    reference_row_count = np.exp(np.average(np.log(prior_losses.row_counts), weights=prior_losses.row_counts))
    prior_evaluations = _evaluate_particles(particles, prior_losses, is_target_only, reference_row_count)
    total_log_likelihood = sum(log_likelihood for _, log_likelihood in prior_evaluations)

    weights = []
    evaluations = _evaluate_particles(particles, losses, is_target_only, reference_row_count)
    for (local_particles, log_likelihood), held_out_count in zip(evaluations, losses.held_out_counts, strict=True):
        borrowed_log_likelihood = total_log_likelihood
        borrowed_row_count = prior_losses.held_out_counts.sum()
        if source_losses is None:
            borrowed_log_likelihood = borrowed_log_likelihood - log_likelihood
            borrowed_row_count = borrowed_row_count - held_out_count
        discount = min(1, MAX_BORROWED_ROWS / max(borrowed_row_count, 1))
        borrowed_posterior = softmax(log_prior + borrowed_log_likelihood * discount)
        prior = (1 - OUTLIER_PROBABILITY) * borrowed_posterior + OUTLIER_PROBABILITY * np.exp(log_prior)
        weights.append(softmax(np.log(prior) + log_likelihood) @ local_particles)
    return np.array(weights)


def _evaluate_particles(
    particles: np.ndarray, losses: HeldOutLosses, is_target_only: np.ndarray, reference_row_count: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `particles` adjusted to each experiment's size and evaluated members, and their log likelihoods."""
    experiments = zip(losses.quadratic_forms, losses.is_evaluated, losses.row_counts, strict=True)
    for quadratic_form, is_evaluated, row_count in experiments:
        relative_precision = (row_count / reference_row_count) ** PRECISION_GROWTH_EXPONENT
        member_weights = particles[:, MEMBER_SLICE] * np.where(is_target_only, relative_precision, 1)
        normalizer = particles[:, MEMBER_SLICE].sum(axis=1) / np.maximum(member_weights.sum(axis=1), 1e-300)
        member_weights *= normalizer[:, None]
        redistribution = _build_redistribution_matrix(is_evaluated, is_target_only)
        local_particles = np.hstack([member_weights, particles[:, BASELINE_SLICE]]) @ redistribution
        squared_errors = ((local_particles @ quadratic_form) * local_particles).sum(axis=1)
        yield local_particles, -LIKELIHOOD_POWER * squared_errors / 2


def _build_redistribution_matrix(is_evaluated: np.ndarray, is_target_only: np.ndarray) -> np.ndarray:
    """Map an unevaluated member's weight to the evaluated members of its group, or else to all evaluated members."""
    matrix = np.eye(len(is_evaluated))
    evaluated_mask = is_evaluated[MEMBER_SLICE]
    for member_index in np.flatnonzero(~evaluated_mask):
        same_group_mask = evaluated_mask & (is_target_only == is_target_only[member_index])
        recipient_mask = same_group_mask if same_group_mask.any() else evaluated_mask
        matrix[member_index, MEMBER_SLICE] = recipient_mask / recipient_mask.sum()
    return matrix


@cache
def _sample_prior_particles(is_target_only: tuple[bool, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return weight vectors, of shape (particle_count, candidate_count), and their log prior probabilities."""
    rng = np.random.default_rng(0)
    vertices = np.eye(len(is_target_only) + BASELINE_COUNT)
    target_only_mask = np.array(is_target_only)
    all_members_mask = np.ones_like(target_only_mask)
    component_masks = (~target_only_mask, target_only_mask, all_members_mask)
    particles = []
    probabilities = []
    for member_mask, component_probability in zip(component_masks, COMPONENT_PROBABILITIES, strict=True):
        if not member_mask.any():
            member_mask = all_members_mask
        component_vertices = vertices[np.append(member_mask, [True] * BASELINE_COUNT)]
        concentrations = np.repeat([MEMBER_CONCENTRATION, BASELINE_CONCENTRATION], [member_mask.sum(), BASELINE_COUNT])
        draws = rng.dirichlet(concentrations, PARTICLES_PER_COMPONENT) @ component_vertices
        # The vertices are particles too, so that decisive data can select a single member.
        particles.append(np.vstack([draws, component_vertices]))
        particle_count = len(particles[-1])
        component_mass = (1 - sum(BASELINE_PROBABILITIES)) * component_probability
        probabilities.append(np.full(particle_count, component_mass / particle_count))
    all_particles = np.vstack([*particles, vertices[BASELINE_SLICE]])
    return all_particles, np.log(np.concatenate([*probabilities, BASELINE_PROBABILITIES]))
