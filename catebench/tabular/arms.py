"""Validation of the treatment column and of the arms' stated probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from catebench.core.errors import CatebenchError
from catebench.tabular.numeric import read_numbers
from catebench.tabular.values import (
    MISSING_MARKERS,
    Labels,
    RowErrorContext,
    convert_to_pandas,
    format_value,
    format_values,
    get_label_key,
    to_series,
)

RANDOMIZED = "randomized"  # as a propensity: the arm probabilities are constant within each experiment


def read_treatment_labels(column: pd.Series, control: Any) -> Labels:
    """Factorize the treatment `column`, with the code -1 for a missing treatment. `control` may be None."""
    labels = Labels.from_column(column, "arms", ": a treatment has a few labels, and doses are not supported")
    # "None" is a common label for an arm, and the control's label is never a missing marker.
    missing_markers = MISSING_MARKERS - {"none", _get_control_key(control)}
    return labels.select_names([name for name in labels.names if get_label_key(name) not in missing_markers])


def index_arms(column: pd.Series, labels: Labels, control: Any) -> tuple[str, list[str], np.ndarray]:
    """Return the control's label and the `arms` and `arm` of `EncodedTable`, given `labels` without missing values."""
    keys = [get_label_key(name) for name in labels.names]
    control_key = _get_control_key(control)
    names = format_values(labels.names)
    if control is None and not set(keys) <= {"0", "1"}:
        raise CatebenchError(
            f"column {format_value(column.name)} has the labels {names}: "
            "say which is the control (control= in Python, dgp.control= on the command line)"
        )
    if control_key not in keys:
        raise CatebenchError(
            f"column {format_value(column.name)} has an empty control arm: no row is "
            f"{format_value(control_key if control is None else control)}, and its labels are {names}"
        )
    control_index = keys.index(control_key)
    arms = [name for index, name in enumerate(labels.names) if index != control_index]
    arm_by_label = np.insert(np.arange(len(arms), dtype=np.int8), control_index, -1)
    return labels.names[control_index], arms, arm_by_label[labels.codes]


def get_strata(arms: list[str], arm: np.ndarray, experiments: Labels) -> np.ndarray:
    """Return the index of each row's pair of experiment and arm."""
    return experiments.codes * (len(arms) + 1) + arm + 1


def count_arm_rows(
    arms: list[str], arm: np.ndarray, experiments: Labels, weight: np.ndarray | None = None
) -> np.ndarray:
    """Return row counts, or sums of `weight`, of shape (experiment_count, 1 + len(arms)). Column 0 is the control."""
    arm_count = len(arms) + 1
    strata = get_strata(arms, arm, experiments)
    return np.bincount(strata, weight, minlength=len(experiments.names) * arm_count).reshape(-1, arm_count)


def read_arm_probabilities(
    propensity: Any,
    arms: list[str],
    arm: np.ndarray,
    experiments: Labels,
    error_context: RowErrorContext,
    input_row_count: int,
) -> np.ndarray:
    """Return the `arm_probabilities` of `EncodedTable`. A column in `propensity` has `input_row_count` rows."""
    counts = count_arm_rows(arms, arm, experiments)
    if isinstance(propensity, str) and propensity == RANDOMIZED:
        return (counts[:, 1:] / counts.sum(axis=1, keepdims=True))[experiments.codes]
    propensity = convert_to_pandas(propensity)
    propensity_by_key = {}
    if isinstance(propensity, Mapping) or (isinstance(propensity, pd.DataFrame) and len(arms) > 1):
        propensity_by_key = {get_label_key(name): values for name, values in propensity.items()}
    elif len(arms) == 1:
        propensity_by_key = {get_label_key(arms[0]): propensity}
    if not {get_label_key(name) for name in arms} <= set(propensity_by_key):
        names = format_values(arms)
        raise CatebenchError(f"propensity must map each of the treatments {names} to its probability")

    probabilities = np.zeros((len(arm), len(arms)))
    for arm_index, name in enumerate(arms):
        column = to_series(propensity_by_key[get_label_key(name)], "propensity", input_row_count)
        column = error_context.select_rows(column)
        eligible_mask = counts[experiments.codes, arm_index + 1] > 0  # the rows whose experiment includes this arm
        values = read_numbers(column, error_context, f": give probabilities, or the word {RANDOMIZED}")
        error_context.raise_for_invalid_rows(column, eligible_mask & np.isnan(values), "has a missing propensity")
        out_of_range_mask = eligible_mask & ((values < 0) | (values > 1))
        error_context.raise_for_invalid_rows(column, out_of_range_mask, "has a propensity outside 0 to 1")
        probabilities[:, arm_index] = np.where(eligible_mask, values, 0)
        no_overlap_mask = eligible_mask & ((values == 0) | (probabilities.sum(axis=1) > 1 - 1e-9))
        error_context.raise_for_invalid_rows(
            column,
            no_overlap_mask,
            "shows no overlap: an arm has probability 0",
            ": every row needs a positive probability of each arm",
        )
    return probabilities


def _get_control_key(control: Any) -> str:
    return "0" if control is None else get_label_key(control)
