"""The univariate basis functions whose products are the terms of ``learner=terms``."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

import numpy as np


class BasisType(StrEnum):
    """A function of a standardized column minus a knot.

    The values are stored, and they order a term's factors, so changing one changes seeded results.
    """

    LINEAR = "line"
    QUADRATIC = "square"
    RIGHT_STEP = "above"
    LEFT_STEP = "below"
    RIGHT_HINGE = "rise"
    LEFT_HINGE = "fall"
    RIGHT_SIGMOID = "up"
    LEFT_SIGMOID = "down"
    GAUSSIAN = "bump"


_FUNCTIONS: dict[BasisType, Callable[[np.ndarray], np.ndarray]] = {
    BasisType.LINEAR: lambda offset: offset,
    BasisType.QUADRATIC: lambda offset: offset * offset,
    BasisType.RIGHT_STEP: lambda offset: offset > 0,
    BasisType.LEFT_STEP: lambda offset: offset <= 0,
    BasisType.RIGHT_HINGE: lambda offset: np.maximum(offset, 0),
    BasisType.LEFT_HINGE: lambda offset: np.maximum(-offset, 0),
    BasisType.RIGHT_SIGMOID: lambda offset: (1 + np.tanh(1.25 * offset)) / 2,
    BasisType.LEFT_SIGMOID: lambda offset: (1 - np.tanh(1.25 * offset)) / 2,
    BasisType.GAUSSIAN: lambda offset: np.exp(-0.7 * offset * offset),
}
POLYNOMIAL_TYPES = (BasisType.LINEAR, BasisType.QUADRATIC)
STEP_TYPES = (BasisType.RIGHT_STEP, BasisType.LEFT_STEP)
SIGMOID_TYPES = (BasisType.RIGHT_SIGMOID, BasisType.LEFT_SIGMOID)
CURVE_TYPES = (BasisType.RIGHT_HINGE, BasisType.LEFT_HINGE, *SIGMOID_TYPES, BasisType.GAUSSIAN)
STEP_KNOT_QUANTILES = np.linspace(0.05, 0.95, 10)
CURVE_KNOT_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
MAX_CURVE_COLUMNS = 25  # the leading continuous columns get curves; the others get only linear and step functions


class Factor(NamedTuple):
    """One basis function of one column."""

    column: int
    basis_type: BasisType
    knot: float

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Evaluate the function on standardized columns `z`, of shape (row_count, column_count)."""
        return _FUNCTIONS[self.basis_type](z[:, self.column] - self.knot)


def evaluate_product(z: np.ndarray, factors: Iterable[Factor]) -> np.ndarray:
    """Evaluate the product of `factors` on standardized columns `z`, as float32 of shape (row_count,)."""
    product = np.ones(len(z), np.float32)
    for factor in factors:
        product *= factor(z)
    return product


def list_candidate_factors(z: np.ndarray, is_binary: np.ndarray) -> list[Factor]:
    """List the factors that the search may use, by column, with knots at quantiles of `z`."""
    factors = []
    for column, values in enumerate(z.T):
        factors.append(Factor(column, BasisType.LINEAR, 0.0))
        levels = np.unique(values)
        if len(levels) > 1:
            upper_indices = np.searchsorted(levels, np.quantile(values, STEP_KNOT_QUANTILES), side="right")
            for index in np.unique(np.clip(upper_indices, 1, len(levels) - 1)):
                midpoint = float(levels[index - 1] + levels[index]) / 2
                factors += [Factor(column, basis_type, midpoint) for basis_type in STEP_TYPES]
        if len(levels) > 3 and (~is_binary[:column]).sum() < MAX_CURVE_COLUMNS:
            factors.append(Factor(column, BasisType.QUADRATIC, 0.0))
            for knot in np.unique(np.quantile(values, CURVE_KNOT_QUANTILES)).tolist():
                factors += [Factor(column, basis_type, knot) for basis_type in CURVE_TYPES]
    return factors


def get_max_factor_count(is_binary: np.ndarray) -> int:
    """Return an upper bound on the length of `list_candidate_factors`."""
    continuous_count = int((~is_binary).sum())
    step_count = continuous_count * len(STEP_TYPES) * len(STEP_KNOT_QUANTILES)
    curve_count = min(continuous_count, MAX_CURVE_COLUMNS) * (1 + len(CURVE_TYPES) * len(CURVE_KNOT_QUANTILES))
    return 3 * len(is_binary) + step_count + curve_count
