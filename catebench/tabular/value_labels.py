"""The choice between the stored numbers and the value labels of a Stata or SPSS variable."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from catebench.tabular.formats import ColumnRequest
from catebench.tabular.numeric import BOOLEAN_VALUES
from catebench.tabular.values import format_value, parse_number


def apply_value_labels(
    column: pd.Series, label_by_value: Mapping[Any, str], request: ColumnRequest
) -> tuple[pd.Series, list[str]]:
    """Replace the values of `column` with their labels, if it holds categories rather than numbers.

    Parameters
    ----------
    column : Series
        The stored values, under a name of `request`.
    label_by_value : mapping
        The variable's value labels.
    request : ColumnRequest
        Says which columns must hold labels or numbers. Any other column holds labels if all its values have one.

    Returns
    -------
    column : Series
    notices : list of str
        One notice if labeled values are read as numbers, because such a value may stand for a missing one.
    """
    if not label_by_value:
        return column, []
    values = column.dropna().unique().tolist()
    labels = [label_by_value[value] for value in values if value in label_by_value]
    if not labels:
        return column, []
    are_distinct = len(set(labels)) == len(labels)
    if column.name in request.label_names:
        if not are_distinct:
            return column, []
        return column.astype(object).map(lambda value: label_by_value.get(value, value)), []
    may_hold_labels = column.name not in request.number_names or all(map(_is_number, labels))
    if are_distinct and len(labels) == len(values) and may_hold_labels:
        return column.map(label_by_value).astype("category"), []
    return column, [
        f"column {format_value(column.name)} is read as its stored numbers, though {len(labels):,} of its "
        f"{len(values):,} values have labels: recode any that stands for a missing value, or list the column under "
        "`categorical` if it holds categories"
    ]


def _is_number(label: str) -> bool:
    """Return whether `label` spells a boolean or a number, which then takes precedence over the stored code."""
    return label.strip().casefold() in BOOLEAN_VALUES or pd.notna(parse_number(label))
