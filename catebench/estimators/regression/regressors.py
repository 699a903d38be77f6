"""The handling of a user's scikit-learn regressor: its name, its seed and its row weights."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from catebench.core.errors import CatebenchError


def get_regressor_name(regressor: Any) -> str:
    """Return the class name of `regressor`, followed for a pipeline by the name of its final step."""
    name = type(regressor).__name__
    return f"{name}({get_regressor_name(regressor[-1])})" if isinstance(regressor, Pipeline) else name


def validate_regressor(regressor: Any) -> None:
    """Raise `CatebenchError` unless `regressor` is an instance with scikit-learn's regressor interface."""
    has_interface = all(hasattr(regressor, name) for name in ("fit", "predict", "get_params", "set_params"))
    if isinstance(regressor, type) or not has_interface:
        description = " ".join(repr(regressor).split())
        raise CatebenchError(f"regressor={description} is not valid: expected an instance of a scikit-learn regressor")
    if hasattr(regressor, "__sklearn_tags__") and is_classifier(regressor):
        raise CatebenchError(
            f"regressor={get_regressor_name(regressor)} is a classifier: choose a regressor, also for a binary outcome"
        )


def find_weight_parameter(regressor: Any) -> str | None:
    """Return the keyword under which ``regressor.fit`` accepts row weights, or None if it accepts none."""
    if isinstance(regressor, Pipeline):
        step_name, final_step = regressor.steps[-1]
        parameter = find_weight_parameter(final_step)
        return parameter and f"{step_name}__{parameter}"
    if has_fit_parameter(regressor, "sample_weight"):
        return "sample_weight"
    # A search or a target transformer forwards its keywords to the regressor that it wraps.
    wrapped = getattr(regressor, "estimator", getattr(regressor, "regressor", None))
    forwards_keywords = inspect.getfullargspec(inspect.unwrap(regressor.fit)).varkw is not None
    return find_weight_parameter(wrapped) if wrapped is not None and forwards_keywords else None


def fit_regressor(regressor: Any, x: np.ndarray, target: np.ndarray, row_weights: np.ndarray | None, seed: int) -> Any:
    """Fit a clone of `regressor`, and return it.

    Parameters
    ----------
    regressor : scikit-learn regressor
        It is not modified.
    x : ndarray of shape (row_count, feature_count)
        The inputs.
    target : ndarray of shape (row_count,)
        The regression target.
    row_weights : ndarray of shape (row_count,) or None
        They are scaled to a mean of 1, so that the regressor's penalties have the same strength as without weights.
    seed : int
        Replaces every ``random_state`` that is None, including those of nested estimators.
    """
    model = clone(regressor)
    unset_names = [name for name, value in model.get_params().items() if value is None]
    model.set_params(**{name: seed for name in unset_names if name.split("__")[-1] == "random_state"})
    keywords = {} if row_weights is None else {str(find_weight_parameter(model)): row_weights / row_weights.mean()}
    model.fit(x, target, **keywords)
    return model
