"""Properties of a design that weaken its estimates. Python, the terminal and the report give the same description."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from catebench.core.data import ExperimentData, center_within_groups
from catebench.inference.estimate import estimate_mean
from catebench.inference.overlap import count_smaller_arm_units, get_poor_overlap_mask

if TYPE_CHECKING:
    from catebench.inference.aipw import AIPWScores

_MAX_POOR_OVERLAP_FRACTION = 0.02
_PROPENSITY_MISMATCH_ALPHA = 1e-4
MAX_STANDARDIZED_DIFFERENCE = 0.1  # the customary limit
_NOISE_LIMIT_FACTOR = 6  # divided by the square root of the smaller arm's size, it bounds a difference due to sampling
_MAX_UNCONFOUNDED_PROPENSITY_STD = 0.05
_CONFOUNDING_ALPHA = 0.002
_BLOCK_ROW_COUNT = 16_384  # of covariates that are converted to float64 at a time


class DesignWarning(UserWarning):
    """A caution about the design behind an average effect, or the reason why there is no estimate."""


@dataclass(frozen=True)
class PoorOverlap:
    """A `fraction` of the rows has almost no counterpart in the other arm."""

    fraction: float

    kind: ClassVar[str] = "poor_overlap"

    def describe(self) -> str:
        """Return the message for the user."""
        return (
            f"{self.fraction:.0%} of rows have almost no counterpart in the other arm. Their effects are extrapolated."
        )


@dataclass(frozen=True)
class PropensityMismatch:
    """The `treated_fraction` contradicts the stated propensities, whose mean is `mean_propensity`."""

    treated_fraction: float
    mean_propensity: float

    kind: ClassVar[str] = "propensity_mismatch"

    def describe(self) -> str:
        """Return the message for the user."""
        return (
            f"{self.treated_fraction:.0%} of rows were treated, but the stated propensities average "
            f"{self.mean_propensity:.0%}. Check the propensity, and whether rows are missing from one arm."
        )


@dataclass(frozen=True)
class ResidualImbalance:
    """After weighting, the arms differ in some feature by `max_difference` standard deviations."""

    max_difference: float

    kind: ClassVar[str] = "residual_imbalance"

    def describe(self) -> str:
        """Return the message for the user."""
        return (
            f"Even after weighting, the arms differ in a covariate by {self.max_difference:.2f} standard deviations, "
            "which is more than sampling error."
        )


@dataclass(frozen=True)
class Confounding:
    """The estimated propensities vary within experiments, with the standard deviation `propensity_std`."""

    propensity_std: float

    kind: ClassVar[str] = "confounding"

    def describe(self) -> str:
        """Return the message for the user."""
        return (
            "Treatment depends on the covariates. The estimates hold only if nothing else affects both treatment "
            "and outcome."
        )


Caution = PoorOverlap | PropensityMismatch | ResidualImbalance | Confounding


def find_cautions(data: ExperimentData, aipw: "AIPWScores") -> list[Caution]:
    """Check the treatment assignment in `data`, which consists of whole experiments with the scores `aipw`."""
    cautions: list[Caution] = []
    poor_overlap_count = sum(
        int(get_poor_overlap_mask(aipw.propensity[rows], data.w[rows]).sum())
        for rows in data.experiment_rows
        if len(rows)
    )
    if poor_overlap_count / len(data) > _MAX_POOR_OVERLAP_FRACTION:
        cautions.append(PoorOverlap(poor_overlap_count / len(data)))

    if (
        data.propensity is not None
        and estimate_mean(data.w - data.propensity, data.cluster).p_value < _PROPENSITY_MISMATCH_ALPHA
    ):
        cautions.append(PropensityMismatch(float(data.w.mean()), float(data.propensity.mean())))

    if data.input_type == "table":
        max_difference = float(np.abs(compute_standardized_differences(data, aipw.weights)).max(initial=0))
        noise_limit = _NOISE_LIMIT_FACTOR / np.sqrt(count_smaller_arm_units(data))
        if max_difference > max(MAX_STANDARDIZED_DIFFERENCE, noise_limit):
            cautions.append(ResidualImbalance(max_difference))

    if data.propensity is None:
        deviations = center_within_groups(aipw.propensity, data.experiment)
        if deviations.std() > _MAX_UNCONFOUNDED_PROPENSITY_STD:
            # The propensities are out of fold, so that noise does not correlate with the treatment.
            covariance = estimate_mean(deviations * center_within_groups(data.w, data.experiment), data.cluster)
            if covariance.value > 0 and covariance.p_value < _CONFOUNDING_ALPHA:
                cautions.append(Confounding(float(deviations.std())))
    return cautions


def compute_standardized_differences(data: ExperimentData, weights: np.ndarray | None = None) -> np.ndarray:
    """Compute each feature's treated mean minus its control mean, within experiments and in standard deviations.

    Parameters
    ----------
    data : ExperimentData
        Whole experiments with tabular covariates. Each counts in proportion to its rows.
    weights : ndarray of shape (row_count,), optional
        The rows' weights within their experiment's arm. Equal by default.

    Returns
    -------
    ndarray of shape (feature_count,)
    """
    weights = np.ones(len(data)) if weights is None else weights
    cell = 2 * data.experiment + data.w
    experiment_fraction = np.bincount(data.experiment)[data.experiment] / len(data)
    contrast = (2 * data.w - 1) * experiment_fraction * weights / np.bincount(cell, weights)[cell]
    differences, sums, squares = np.zeros((3, data.x.shape[1]))
    for start in range(0, len(data), _BLOCK_ROW_COUNT):
        rows = slice(start, start + _BLOCK_ROW_COUNT)
        block = np.subtract(data.x[rows], data.x[0], dtype=np.float64)
        differences += contrast[rows] @ block
        sums += np.einsum("ij->j", block)
        squares += np.einsum("ij,ij->j", block, block)
    scale = np.sqrt((squares / len(data) - (sums / len(data)) ** 2).clip(0))
    return differences / np.where(scale, scale, 1)
