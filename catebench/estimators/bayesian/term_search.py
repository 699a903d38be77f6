"""The search of ``learner=terms``: screen all one-factor extensions of the current terms, then select exactly.

Gains are chi-squared statistics. A term's gain must exceed a penalty that grows with the choices made to find it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catebench.core.data import ExperimentData, sample_indices
from catebench.core.progress import report_progress
from catebench.estimators.bayesian.basis_functions import (
    POLYNOMIAL_TYPES,
    SIGMOID_TYPES,
    STEP_TYPES,
    BasisType,
    Factor,
    evaluate_product,
    get_max_factor_count,
    list_candidate_factors,
)
from catebench.estimators.bayesian.likelihood import Likelihood
from catebench.estimators.bayesian.stepwise import RIDGE_PENALTY, select_stepwise

# Limits on the matrix of all candidate factors' values.
MAX_SEARCH_CELLS = 40_000_000
MAX_SEARCH_ROWS = 400_000
KNOT_SAMPLE_ROWS = 20_000  # whose quantiles are the candidate knots
GRAM_CHUNK_ROWS = 16384
MAX_CANDIDATES = 96  # of each origin, that are scored exactly in one round
MAX_PARENTS = 64
LINEAR_PARENT_COLUMNS = 10  # the leading columns may start an interaction without having a main effect
CUT_POINT_COUNT = 256  # the positions to which a step's knot can move
TERM_PENALTY = 6.0
KNOT_PENALTY = 2.0
SINGLE_ARM_PENALTY = 6.0

Factors = tuple[Factor, ...]


class ProductTerm(NamedTuple):
    """A product of sorted `factors`, times the loading with index `loading_index`."""

    loading_index: int
    factors: Factors


def sample_search_data(data: ExperimentData, is_binary: np.ndarray, seed: int) -> ExperimentData:
    """Sample as many rows as the memory limit allows for the columns `is_binary`, sorted by arm and experiment."""
    max_row_count = min(MAX_SEARCH_CELLS // max(get_max_factor_count(is_binary), 1), MAX_SEARCH_ROWS)
    data = data[sample_indices(len(data), max_row_count, seed)]
    data = replace(data, experiment=np.unique(data.experiment, return_inverse=True)[1])
    return data[np.lexsort((data.experiment, data.w))]


class TermSearch:
    """A greedy search for product terms. Every stratum (an experiment's arm) has an intercept.

    Parameters
    ----------
    z : ndarray of shape (row_count, column_count)
        Standardized columns, by decreasing relevance.
    is_binary : bool ndarray of shape (column_count,)
        Whether each column has two values.
    likelihood : Likelihood
        Its data must be the result of `sample_search_data`.
    loadings : ndarray of shape (loading_count, 2)
        The loadings that a term may have.
    """

    def __init__(self, z: np.ndarray, is_binary: np.ndarray, likelihood: Likelihood, loadings: np.ndarray) -> None:
        data = likelihood.data
        self._z = np.asfortranarray(z)
        self._is_binary = is_binary
        self._likelihood = likelihood
        self._loadings = loadings.astype(np.float32)
        self._row_loadings = self._loadings[:, data.w]
        self._control_count = int((data.w == 0).sum())
        stratum_keys = data.w.astype(int) * data.experiment_count + data.experiment
        distinct_keys, self._stratum = np.unique(stratum_keys, return_inverse=True)
        self._stratum_count = len(distinct_keys)
        self._factors = list_candidate_factors(self._z[sample_indices(len(z), KNOT_SAMPLE_ROWS, 0)], is_binary)
        # Both have shape (factor_count, row_count).
        self._factor_values = np.array([factor(self._z) for factor in self._factors], np.float32)
        self._squared_factor_values = np.square(self._factor_values)
        self._factor_penalties = np.array([self._compute_factor_penalty(factor) for factor in self._factors])
        self._binned_columns: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def find_terms(self, max_term_count: int, max_order: int, max_rounds: int) -> list[ProductTerm]:
        """Alternate screening, stepwise selection and knot refinement until the terms converge.

        Parameters
        ----------
        max_term_count : int
            The limit on terms, which is lowered to one per eight rows.
        max_order : int
            The limit on factors per term.
        max_rounds : int
            The limit on iterations.
        """
        row_count = len(self._z)
        max_term_count = min(max_term_count, row_count // 8)
        terms: list[ProductTerm] = []
        latent = np.zeros(row_count)
        for round_index in range(max_rounds if self._factors else 0):
            model_df = len(terms) / self._likelihood.data.experiment_count
            target, precision = self._likelihood.update_working_response(latent, model_df)
            residuals = self._center_within_strata(target - latent, precision)
            candidates = list(dict.fromkeys(terms + self._propose_terms(terms, max_order, residuals, precision)))
            values = self._evaluate_terms(candidates)
            penalties = np.array([self._compute_term_penalty(term) for term in candidates])
            gram = self._compute_gram(values, target, precision)
            selected_indices, coefficients = select_stepwise(gram, penalties, len(terms), max_term_count)
            selected_terms = [candidates[index] for index in selected_indices]
            has_new_terms = not set(selected_terms) <= set(terms)

            fitted_values = coefficients.astype(np.float32) @ values[selected_indices]
            residuals = self._center_within_strata(target - fitted_values, precision)
            refined_terms = [
                self._refine_knots(term, coefficient, residuals, precision)
                for term, coefficient in zip(selected_terms, coefficients, strict=True)
            ]
            terms = list(dict.fromkeys(refined_terms))
            squared_update = precision @ (target - residuals - latent) ** 2
            latent = target - residuals
            report_progress("terms", round_index + 1, max_rounds)
            if round_index > 0 and not has_new_terms and squared_update < TERM_PENALTY:
                break
        report_progress("terms", max_rounds, max_rounds)
        return terms

    def _compute_factor_penalty(self, factor: Factor) -> float:
        penalty = 2 * np.log(max(len(self._is_binary), 10) + 1)
        if factor.basis_type not in POLYNOMIAL_TYPES and not self._is_binary[factor.column]:
            penalty += KNOT_PENALTY
        return penalty

    def _compute_term_penalty(self, term: ProductTerm) -> float:
        penalty = TERM_PENALTY
        if not self._loadings[term.loading_index].all():
            penalty += SINGLE_ARM_PENALTY
        return penalty + sum(map(self._compute_factor_penalty, term.factors))

    def _evaluate_terms(self, terms: list[ProductTerm]) -> np.ndarray:
        values = [evaluate_product(self._z, term.factors) * self._row_loadings[term.loading_index] for term in terms]
        return np.array(values, np.float32).reshape(len(terms), len(self._z))

    def _center_within_strata(self, values: np.ndarray, precision: np.ndarray) -> np.ndarray:
        means = np.bincount(self._stratum, values * precision) / np.bincount(self._stratum, precision)
        return values - means[self._stratum]

    def _compute_gram(self, values: np.ndarray, target: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Compute the weighted cross products of the terms' `values` and, last, `target`, centered within strata."""
        size = len(values) + 1
        gram = np.zeros((size, size))
        stratum_sums = np.zeros((size, self._stratum_count))
        for start in range(0, len(target), GRAM_CHUNK_ROWS):
            chunk = slice(start, start + GRAM_CHUNK_ROWS)
            sqrt_precision = np.sqrt(precision[chunk])
            weighted = np.vstack([values[:, chunk], target[chunk]]) * sqrt_precision
            gram += weighted @ weighted.T
            strata, first_rows = np.unique(self._stratum[chunk], return_index=True)
            stratum_sums[:, strata] += np.add.reduceat(weighted * sqrt_precision, first_rows, axis=1)
        return gram - stratum_sums / np.bincount(self._stratum, precision) @ stratum_sums.T

    def _propose_terms(
        self, terms: list[ProductTerm], max_order: int, residuals: np.ndarray, precision: np.ndarray
    ) -> list[ProductTerm]:
        """List the best extensions of `terms`, and their variants with another loading, order or basis type."""
        parents = self._list_parents(terms, max_order)
        extensions = self._select_extensions(parents, self._score_extensions(parents, residuals, precision))
        loading_variants = [
            ProductTerm(loading_index, term.factors)
            for term in terms[: MAX_CANDIDATES // 4]
            for loading_index in range(len(self._loadings))
        ]
        lower_order_variants = [
            ProductTerm(term.loading_index, factors)
            for term in terms
            for factors in _list_leave_one_out(term.factors)
            if factors
        ]
        basis_variants = self._list_basis_variants(terms)
        return extensions + loading_variants + lower_order_variants[:MAX_CANDIDATES] + basis_variants[:MAX_CANDIDATES]

    def _list_parents(self, terms: list[ProductTerm], max_order: int) -> list[Factors]:
        """List the products to which a factor may be added."""
        parents: list[Factors] = [()]
        for term in terms:
            parents += [*_list_leave_one_out(term.factors), term.factors]
        parents = list(dict.fromkeys(parent for parent in parents if len(parent) < max_order))[:MAX_PARENTS]
        if max_order > 1:
            column_count = min(len(self._is_binary), LINEAR_PARENT_COLUMNS)
            parents += [(Factor(column, BasisType.LINEAR, 0.0),) for column in range(column_count)]
        return list(dict.fromkeys(parents))

    def _score_extensions(self, parents: list[Factors], residuals: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Compute each extension's gain over its penalty, of shape (loading_count, parent_count, factor_count)."""
        parent_values = np.array([evaluate_product(self._z, parent) for parent in parents])
        weighted_products = parent_values * (residuals * precision).astype(np.float32)
        weighted_squares = parent_values**2 * precision.astype(np.float32)
        arm_slices = (slice(None, self._control_count), slice(self._control_count, None))

        def sum_products(left: np.ndarray, right: np.ndarray, loading_power: int) -> np.ndarray:
            """Sum ``left * right * loading ** loading_power`` over the rows."""
            arm_sums = [left[:, arm] @ right[:, arm].T for arm in arm_slices]
            return np.tensordot(self._loadings**loading_power, arm_sums, 1)

        # Each extension is scored as if its parent were in the model too.
        ones = np.ones((1, len(residuals)), np.float32)
        parent_information = sum_products(weighted_squares, ones, 2) + RIDGE_PENALTY
        cross_information = sum_products(weighted_squares, self._factor_values, 2)
        information = sum_products(weighted_squares, self._squared_factor_values, 2)
        parent_gradient = sum_products(weighted_products, ones, 1)
        gradient = sum_products(weighted_products, self._factor_values, 1)
        partial_gradient = gradient - cross_information * parent_gradient / parent_information
        partial_information = np.maximum(information - cross_information**2 / parent_information, 1e-4 * information)
        scores = partial_gradient**2 / (partial_information + RIDGE_PENALTY)
        parent_penalties = [
            [self._compute_term_penalty(ProductTerm(loading_index, parent)) for parent in parents]
            for loading_index in range(len(self._loadings))
        ]
        scores /= np.array(parent_penalties)[..., None] + self._factor_penalties
        return scores

    def _select_extensions(self, parents: list[Factors], scores: np.ndarray) -> list[ProductTerm]:
        extensions: dict[tuple, ProductTerm] = {}
        for flat_index in np.argsort(-scores, axis=None, kind="stable")[: 40 * MAX_CANDIDATES].tolist():
            outer_index, factor_index = divmod(flat_index, len(self._factors))
            loading_index, parent_index = divmod(outer_index, len(parents))
            added_factor = self._factors[factor_index]
            factors = tuple(sorted((*parents[parent_index], added_factor)))
            # One extension per key, since near duplicates of one good candidate would otherwise fill the list.
            key = (loading_index, tuple(factor.column for factor in factors), added_factor.basis_type in STEP_TYPES)
            if key not in extensions:
                extensions[key] = ProductTerm(loading_index, factors)
            if len(extensions) == MAX_CANDIDATES or scores[loading_index, parent_index, factor_index] < 0.1:
                break
        return list(extensions.values())

    def _list_basis_variants(self, terms: list[ProductTerm]) -> list[ProductTerm]:
        """List `terms`, the baseline's last, with one factor replaced by a step or a sigmoid at the same knot."""
        # Screening misses these, since the term that they would replace already explains most of their signal.
        variants = []
        for term in sorted(terms, key=lambda term: np.ptp(self._loadings[term.loading_index]) == 0):
            for factor, other_factors in zip(term.factors, _list_leave_one_out(term.factors), strict=True):
                if self._is_binary[factor.column]:
                    replacements = [candidate for candidate in self._factors if candidate.column == factor.column]
                else:
                    replacements = [factor._replace(basis_type=value) for value in (*STEP_TYPES, *SIGMOID_TYPES)]
                variants += [
                    ProductTerm(term.loading_index, tuple(sorted((*other_factors, replacement))))
                    for replacement in replacements
                    if replacement != factor
                ]
        return variants

    def _refine_knots(
        self, term: ProductTerm, coefficient: float, residuals: np.ndarray, precision: np.ndarray
    ) -> ProductTerm:
        """Move the knot of each step in `term` to its posterior median, and update `residuals` in place."""
        factors = list(term.factors)
        for index, factor in enumerate(factors):
            if factor.basis_type not in STEP_TYPES or self._is_binary[factor.column]:
                continue
            cut_points, bins = self._get_binned_column(factor.column)
            other_product = evaluate_product(self._z, factors[:index] + factors[index + 1 :])
            step_size = coefficient * self._row_loadings[term.loading_index] * other_product
            residuals += step_size * factor(self._z)
            row_gains = precision * step_size * (residuals - step_size / 2)
            log_likelihoods = np.cumsum(np.bincount(bins, row_gains, len(cut_points) + 1))[:-1]
            if factor.basis_type == BasisType.RIGHT_STEP:
                log_likelihoods = -log_likelihoods
            cumulative_mass = np.cumsum(np.exp(log_likelihoods - log_likelihoods.max()))
            median = cut_points[np.searchsorted(cumulative_mass, cumulative_mass[-1] / 2)]
            factors[index] = factor._replace(knot=float(median))
            residuals -= step_size * factors[index](self._z)
        return ProductTerm(term.loading_index, tuple(sorted(factors)))

    def _get_binned_column(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Return cut points between the values of `column`, and the number of cut points below each row's value."""
        if column not in self._binned_columns:
            levels = np.unique(self._z[:, column])
            upper_indices = np.unique(np.linspace(1, len(levels) - 1, CUT_POINT_COUNT).astype(int))
            cut_points = (levels[upper_indices - 1] + levels[upper_indices]) / 2
            self._binned_columns[column] = (cut_points, np.searchsorted(cut_points, self._z[:, column]))
        return self._binned_columns[column]


def _list_leave_one_out(factors: Factors) -> list[Factors]:
    return [factors[:index] + factors[index + 1 :] for index in range(len(factors))]
