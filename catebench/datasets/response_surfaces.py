"""Random nonlinear response surfaces: weighted sums of basis functions of one or two covariates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

INTERCEPT_SCALE = 0.5  # the standard deviation of a surface's intercept; that of its other terms together is 1
MIN_BASIS_SCALE = 0.1  # an even activation of a binary covariate can be nearly constant

Activation = Callable[[np.ndarray], np.ndarray]
SMOOTH_ACTIVATIONS: tuple[Activation, ...] = (
    lambda u: u,
    np.sin,
    np.tanh,
    np.square,
    np.abs,
    lambda u: np.exp(-u * u / 2),
)
STEP_ACTIVATIONS: tuple[Activation, ...] = (lambda u: (u > 0).astype(np.float64),)


@dataclass(frozen=True)
class RandomBasisFunction:
    """An activation of one covariate or of a linear combination of two, or a product of two covariates' activations.

    Parameters
    ----------
    directions : ndarray of shape (feature_count, factor_count)
        The projection of the covariates for each factor of the product.
    offsets : ndarray of shape (factor_count,)
        Subtracted from the projections.
    activations : tuple of callable
        One elementwise function per factor.
    """

    directions: np.ndarray
    offsets: np.ndarray
    activations: tuple[Activation, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the function at each row of `x`."""
        projections = (x @ self.directions - self.offsets).T
        factors = [activation(projection) for activation, projection in zip(self.activations, projections, strict=True)]
        return np.prod(factors, axis=0)

    @classmethod
    def draw(cls, rng: np.random.Generator, feature_count: int, piecewise_constant: bool) -> "RandomBasisFunction":
        """Draw a function of `feature_count` covariates, with step activations if `piecewise_constant`."""
        if piecewise_constant:
            activations = STEP_ACTIVATIONS
            form = rng.choice(["single", "product"])
        else:
            activations = SMOOTH_ACTIVATIONS
            form = rng.choice(["single", "single", "product", "combination"])
        factor_count = 2 if form == "product" else 1
        input_count = 1 if form == "single" else 2
        feature_indices = rng.choice(feature_count, input_count, replace=False)
        slopes = rng.choice([-1, 1], input_count) * rng.uniform(0.7, 1.5, input_count)
        directions = np.zeros((feature_count, factor_count))
        directions[feature_indices, np.arange(input_count) % factor_count] = slopes
        offsets = rng.uniform(-0.7, 0.7, factor_count) * np.linalg.norm(directions, axis=0)
        activation_indices = rng.integers(len(activations), size=factor_count)
        return cls(directions, offsets, tuple(activations[index] for index in activation_indices))


class ResponseSurface:
    """A random intercept plus a random weighted sum of standardized basis functions.

    Parameters
    ----------
    rng : Generator
        Draws the basis functions and the weights.
    x_reference : ndarray of shape (row_count, feature_count)
        The sample on which each basis function is standardized.
    term_count : int
        The number of basis functions.
    piecewise_constant : bool
        Whether the basis functions are steps.

    Attributes
    ----------
    weights : ndarray of shape (term_count + 1,)
        A unit vector of the basis functions' weights, then the intercept.
    """

    def __init__(
        self, rng: np.random.Generator, x_reference: np.ndarray, term_count: int, piecewise_constant: bool
    ) -> None:
        self.basis_functions: list[RandomBasisFunction] = []
        while len(self.basis_functions) < term_count:
            basis_function = RandomBasisFunction.draw(rng, x_reference.shape[1], piecewise_constant)
            if basis_function(x_reference).std() > MIN_BASIS_SCALE:
                self.basis_functions.append(basis_function)
        basis = self._evaluate_basis(x_reference)
        self.center = basis.mean(axis=0)
        self.scale = basis.std(axis=0)
        weights = rng.normal(size=term_count)
        self.weights = np.append(weights / np.linalg.norm(weights), rng.normal(0, INTERCEPT_SCALE))

    def __call__(self, x: np.ndarray, weight_multipliers: np.ndarray | float = 1.0) -> np.ndarray:
        """Evaluate the surface at each row of `x`, with `weights` multiplied elementwise by `weight_multipliers`."""
        weights = self.weights * weight_multipliers
        return (self._evaluate_basis(x) - self.center) / self.scale @ weights[:-1] + weights[-1]

    def _evaluate_basis(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([basis_function(x) for basis_function in self.basis_functions])
