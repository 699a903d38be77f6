"""A check that the covariates of a randomized experiment are as balanced as randomization leaves them."""

import numpy as np

from catebench.core.data import ExperimentData, center_within_groups
from catebench.core.errors import CatebenchError
from catebench.inference.cautions import MAX_STANDARDIZED_DIFFERENCE, compute_standardized_differences
from catebench.inference.overlap import count_smaller_arm_units, get_column_name
from catebench.tabular.schema import CovariateSchema
from catebench.tabular.values import format_value

_ALPHA = 1e-6  # bounds the probability of refusing a randomized table
_MIN_ARM_UNITS = 50


def check_randomization(data: ExperimentData, schema: CovariateSchema) -> None:
    """Raise `CatebenchError` if a covariate's imbalance is both large and impossible under the stated randomization.

    Adjusting for a covariate that the treatment changed removes part of the effect.

    Parameters
    ----------
    data : ExperimentData
        Any number of experiments, which are tested together. Nothing is checked unless each has a known and constant
        propensity.
    schema : CovariateSchema
        Names the column in the message.
    """
    if data.propensity is None or not schema.feature_names or count_smaller_arm_units(data) < _MIN_ARM_UNITS:
        return
    if not np.allclose(center_within_groups(data.propensity, data.experiment), 0):
        return
    differences = np.abs(compute_standardized_differences(data))
    for feature_index in np.argsort(-differences):
        if differences[feature_index] <= MAX_STANDARDIZED_DIFFERENCE:
            return
        if _bound_imbalance_p_value(data, data.x[:, feature_index]) * len(differences) < _ALPHA:
            raise CatebenchError(
                f"column {format_value(get_column_name(schema, feature_index))} differs between the arms by "
                f"{differences[feature_index]:.2f} standard deviations, which randomization cannot explain. If it was "
                "measured after assignment, remove it from the covariates. If rows were assigned in groups or with "
                "unequal probabilities, give their cluster or propensity. If they were not randomized, omit the "
                "propensity"
            )


def _bound_imbalance_p_value(data: ExperimentData, feature: np.ndarray) -> float:
    """Apply Bernstein's inequality. A normal approximation would understate the p-value of a rare category."""
    centered = center_within_groups(feature.astype(np.float64), data.experiment)
    centered_treatment = center_within_groups(data.w.astype(np.float64), data.experiment)
    treated_fraction = data.w - centered_treatment
    imbalance = abs(centered @ centered_treatment)
    deviations = centered * np.sqrt(treated_fraction * (1 - treated_fraction))
    if data.cluster is not None:
        unit = np.unique(2 * data.cluster.astype(np.int64) + data.w, return_inverse=True)[1]
        deviations = np.bincount(unit, deviations)
        centered = np.bincount(unit, centered)
    variance_bound = deviations @ deviations + np.abs(centered).max() * imbalance / 3
    return float(2 * np.exp(-(imbalance**2) / (2 * variance_bound))) if imbalance else 1.0
