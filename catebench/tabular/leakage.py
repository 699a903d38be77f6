"""Detection of the outcome among the covariates."""

import numpy as np

from catebench.core.errors import CatebenchError
from catebench.tabular.schema import CovariateSchema
from catebench.tabular.values import format_value

_SCREENING_ROW_COUNT = 200
_MIN_INFORMATIVE_ROW_COUNT = 10  # rows without the most frequent outcome; fewer may match by coincidence
_MAX_TIE_FRACTION = 0.2  # of the steps between distinct outcomes, which rounding to float32 may merge


def check_outcome_leakage(x: np.ndarray, y: np.ndarray, schema: CovariateSchema) -> None:
    """Reject a covariate that is the outcome, or a monotone one-to-one function of it such as its logarithm.

    Parameters
    ----------
    x : float32 ndarray of shape (row_count, feature_count)
        Encoded covariates.
    y : float64 ndarray of shape (row_count,)
        Outcomes.
    schema : CovariateSchema
        Names the column in the message.
    """
    if y.min() == y.max():
        return
    sample_rows = np.r_[y.argmin(), y.argmax(), 0 : len(y) : 1 + len(y) // _SCREENING_ROW_COUNT]
    for name, feature_slice in zip(schema.names, schema.feature_slices, strict=True):
        features = x[:, feature_slice]
        candidates = features[:, _find_monotone_features(features[sample_rows], y[sample_rows])]
        if not candidates.size or not _find_monotone_features(candidates, y).any():
            continue
        if len(y) - np.unique(y, return_counts=True)[1].max() >= _MIN_INFORMATIVE_ROW_COUNT:
            raise CatebenchError(
                f"covariate {format_value(name)} is the outcome or a transform of it, so it would explain the effect "
                "away: use only covariates that were known before the treatment"
            )


def _find_monotone_features(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `features` that are strictly monotone functions of `y`, up to rounding."""
    order = np.argsort(y)
    is_outcome_step = np.diff(y[order]) > 0
    differences = np.diff(features[order], axis=0)
    steps = differences[is_outcome_step]
    return (
        ~differences[~is_outcome_step].any(axis=0)
        & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
        & ((steps == 0).mean(axis=0) <= _MAX_TIE_FRACTION)
    )
