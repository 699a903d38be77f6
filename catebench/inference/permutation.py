"""A permutation test of the sharp null hypothesis that the treatment changes no unit's outcome.

A uniform permutation would also remove the treatment's dependence on confounders, and so reject true null hypotheses.
The conditional permutation test (Berrett, Wang, Barber and Samworth 2020) preserves that dependence by weighting each
assignment by its probability.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from catebench.core.errors import CatebenchError
from catebench.core.parallel import get_thread_count, map_in_threads
from catebench.core.progress import report_progress

_SWAP_ROUND_COUNT = 30  # per shuffle; the test is valid for any count, but too few rounds reduce its power
_BATCH_SIZE_PER_THREAD = 4  # statistics computed between two progress reports
# The seed components that separate the shuffles' random streams from the statistics'.
_SHUFFLE_STREAM = 1
_STATISTIC_STREAM = 2


class PermutationTest(NamedTuple):
    """The result of a permutation test.

    Attributes
    ----------
    p_value : float
        The two-sided p-value.
    observed : float
        The statistic under the observed assignment.
    null : ndarray of shape (permutation_count,)
        The statistic under each permuted assignment.
    """

    p_value: float
    observed: float
    null: np.ndarray


class AssignmentMechanism:
    """Assigns treatment to a fixed number of units per stratum, with odds given by the propensities.

    A unit is a cluster, or a row if there are no clusters.

    Parameters
    ----------
    w : int ndarray of shape (row_count,)
        The observed treatments.
    propensity : ndarray of shape (row_count,)
        The probability of treatment, which is averaged within each cluster.
    strata : int ndarray of shape (row_count,) or None
        The index of the block within which each row was assigned.
    cluster : int ndarray of shape (row_count,) or None
        Labels of rows that were assigned together.

    Attributes
    ----------
    row_unit : int ndarray of shape (row_count,)
        The unit index of each row.
    unit_treatment : int ndarray of shape (unit_count,)
        The observed treatment of each unit.
    """

    def __init__(
        self, w: np.ndarray, propensity: np.ndarray, strata: np.ndarray | None, cluster: np.ndarray | None
    ) -> None:
        if strata is None:
            strata = np.zeros(len(w), int)
        if cluster is None:
            cluster = np.arange(len(w))
        _, first_rows, self.row_unit = np.unique(cluster, return_index=True, return_inverse=True)
        for name, values in (("treatment", w), ("stratum", strata)):
            if (values[first_rows][self.row_unit] != values).any():
                raise CatebenchError(f"rows of one cluster differ in {name}, so clusters cannot be shuffled")
        self.unit_treatment = w[first_rows]
        self._unit_stratum = strata[first_rows]
        unit_propensity = np.bincount(self.row_unit, propensity) / np.bincount(self.row_unit)
        self._log_odds = logit(unit_propensity.clip(1e-9, 1 - 1e-9))

        # With the units sorted by stratum, each of these indices and its successor form a pair within one stratum.
        sorted_strata = np.sort(self._unit_stratum)
        index_in_stratum = np.arange(len(sorted_strata)) - np.searchsorted(sorted_strata, sorted_strata)
        self._pair_starts = np.flatnonzero((index_in_stratum[:-1] % 2 == 0) & (sorted_strata[:-1] == sorted_strata[1:]))

    def shuffle(self, unit_treatment: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Take one step of a reversible Markov chain from `unit_treatment`, of shape (unit_count,)."""
        w = unit_treatment.copy()
        if np.ptp(self._log_odds) == 0:
            w[np.argsort(self._unit_stratum)] = w[self._draw_stratified_order(rng)]
            return w
        for _ in range(_SWAP_ROUND_COUNT):
            order = self._draw_stratified_order(rng)
            first = order[self._pair_starts]
            second = order[self._pair_starts + 1]
            swap_probability = expit((w[second] - w[first]) * (self._log_odds[first] - self._log_odds[second]))
            is_swapped = rng.random(len(first)) < swap_probability
            first = first[is_swapped]
            second = second[is_swapped]
            first_treatment = w[first]
            w[first] = w[second]
            w[second] = first_treatment
        return w

    def _draw_stratified_order(self, rng: np.random.Generator) -> np.ndarray:
        """Return the unit indices sorted by stratum, in random order within each stratum."""
        return np.argsort(self._unit_stratum + rng.random(len(self._unit_stratum)))


def run_permutation_test(
    compute_statistic: Callable[[np.ndarray, list[int]], float],
    mechanism: AssignmentMechanism,
    permutation_count: int,
    seed: list[int],
) -> PermutationTest:
    """Compare a statistic under the observed assignment with its values under permuted assignments.

    Parameters
    ----------
    compute_statistic : callable
        Takes treatments of shape (row_count,) and a seed. It is called from several threads.
    mechanism : AssignmentMechanism
        The observed assignment and its distribution.
    permutation_count : int
        The number of permuted assignments.
    seed : list of int
        The seed from which the seeds of all shuffles and statistics are derived.
    """
    # The observed and the permuted assignments are each one step from this common state, so they are exchangeable.
    common_state = mechanism.shuffle(mechanism.unit_treatment, np.random.default_rng(seed))

    def evaluate_assignment(index: int) -> float:
        if index == 0:
            unit_treatment = mechanism.unit_treatment
        else:
            unit_treatment = mechanism.shuffle(common_state, np.random.default_rng([*seed, _SHUFFLE_STREAM, index]))
        return compute_statistic(unit_treatment[mechanism.row_unit], [*seed, _STATISTIC_STREAM, index])

    indices = range(permutation_count + 1)
    batch_size = _BATCH_SIZE_PER_THREAD * get_thread_count()
    statistics: list[float] = []
    for start in indices[::batch_size]:
        statistics += map_in_threads(evaluate_assignment, indices[start : start + batch_size])
        report_progress("permutations", len(statistics), len(indices))
    # Under confounding the null distribution is not centered at zero.
    distances = np.abs(np.array(statistics) - np.mean(statistics))
    return PermutationTest(float(np.mean(distances >= distances[0])), statistics[0], np.array(statistics[1:]))
