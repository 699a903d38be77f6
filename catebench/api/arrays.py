"""Validation of the arrays that users pass to `BART` and `CausalBART`.

Several messages contain phrases that scikit-learn's `check_estimator` requires.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from catebench.core.errors import CatebenchError
from catebench.tabular.values import convert_to_pandas


class InputTypeError(CatebenchError, TypeError):
    """An array whose elements are not real numbers. scikit-learn's convention requires a `TypeError`."""


def validate_matrix(X: Any) -> np.ndarray:
    """Convert `X` to a finite float array of shape (row_count, feature_count). A float32 array is not copied."""
    x = _convert_to_float(X, "X", keep_float32=True)
    if x.ndim != 2:
        raise CatebenchError(f"X has shape {x.shape}: expected [rows, columns]. Reshape your data to two dimensions")
    _require_finite(x, "X")
    return x


def validate_vector(values: Any, name: str, row_count: int) -> np.ndarray:
    """Convert the argument `name` to a finite float64 array of shape (row_count,). A single column is accepted."""
    if values is None:
        raise CatebenchError(f"{name} is None: {name} should be a 1d array")
    vector = _convert_to_float(values, name, keep_float32=False)
    if vector.shape[1:] == (1,):
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise CatebenchError(f"{name} has shape {vector.shape}: expected [rows]")
    if len(vector) != row_count:
        raise CatebenchError(f"{name} has {len(vector):,} rows, and X has {row_count:,}")
    _require_finite(vector, name)
    return vector


def validate_training_data(X: Any, y: Any, outcome_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `X` and `y` as float arrays that can be fitted. Error messages refer to `y` as `outcome_name`."""
    x = validate_matrix(X)
    y = validate_vector(y, outcome_name, len(x))
    if len(x) < 2:
        raise CatebenchError(f"X has {len(x)} sample(s) (shape={x.shape}): at least two rows are required")
    if x.shape[1] == 0:
        raise CatebenchError(f"X has 0 feature(s) (shape={x.shape}) while a minimum of 1 is required.")
    if np.abs(y).max() > 1e150:
        raise CatebenchError(f"{outcome_name} has values beyond 1e150, whose squares overflow: rescale it")
    return x, y


def validate_prediction_data(X: Any, feature_count: int, column_names: list[str] | None, model_name: str) -> np.ndarray:
    """Return `X` as a float array, after comparing its columns with the fitted ones.

    Parameters
    ----------
    X : array-like of shape (row_count, feature_count)
        Covariates.
    feature_count : int
        The number of fitted columns.
    column_names : list of str or None
        The result of `get_column_names` for the fitted covariates.
    model_name : str
        The model's name in error messages.
    """
    input_names = get_column_names(X)
    if column_names is not None and input_names not in (None, column_names):
        raise CatebenchError(f"X has columns {input_names}, and the model was fitted to {column_names}")
    x = validate_matrix(X)
    if x.shape[1] != feature_count:
        raise CatebenchError(
            f"X has {x.shape[1]} features, but {model_name} is expecting {feature_count} features as input"
        )
    return x


def get_column_names(X: Any) -> list[str] | None:
    """Return a data frame's column labels as strings, which a model file can store, or None for an array."""
    # The `columns` of an Arrow table are its arrays.
    labels = X.schema.names if isinstance(X, pa.Table | pa.RecordBatch) else getattr(X, "columns", None)
    return None if labels is None else [str(label) for label in labels]


def _convert_to_float(values: Any, name: str, keep_float32: bool) -> np.ndarray:
    if hasattr(type(values), "toarray"):
        raise InputTypeError(f"{name} is sparse, which is not supported: pass {name}.toarray()")
    try:
        array = np.asarray(convert_to_pandas(values))
        if array.dtype.kind == "c":
            raise TypeError("Complex data not supported")
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        if keep_float32 and array.dtype == np.float32:
            return array
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputTypeError(
            f"{name} must hold real numbers only ({error}): encode categories as indicators"
        ) from error


def _require_finite(array: np.ndarray, name: str) -> None:
    is_finite = np.isfinite(array)
    if not is_finite.all():
        raise CatebenchError(f"{name} has a missing or infinite value at {np.argwhere(~is_finite)[0].tolist()}")
