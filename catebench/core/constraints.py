"""Constraints on parameter values.

A constraint is a string that doubles as its error message. It consists of alternatives joined by " or ", each of which
is ``null``, ``boolean``, ``text``, ``the path of a file``, ``one of a, b``, ``integer`` or ``number`` with optional
bounds (``number > 0 <= 1``), or ``list of``, ``non-empty list of`` or ``pair of`` any of these.
"""

import math
import numbers
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from catebench.core.errors import CatebenchError

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_SIMPLE_TYPES = {"null": type(None), "boolean": bool, "text": str}
_NUMERIC_TYPES = {"integer": numbers.Integral, "number": numbers.Real}


def satisfies_constraint(constraint: str, value: Any) -> bool:
    """Return whether `value` satisfies `constraint`."""
    if " or " in constraint:
        return any(satisfies_constraint(alternative, value) for alternative in constraint.split(" or "))
    if constraint in _SIMPLE_TYPES:
        return isinstance(value, _SIMPLE_TYPES[constraint])
    if constraint == "the path of a file":
        return isinstance(value, str) and Path(value).expanduser().is_file()
    if constraint.startswith("one of "):
        return isinstance(value, str) and value in constraint.removeprefix("one of ").split(", ")
    if constraint.startswith("pair of "):
        return satisfies_constraint(constraint.replace("pair of", "list of"), value) and len(value) == 2
    if "list of " in constraint:
        prefix, item_constraint = constraint.split("list of ", 1)
        if not isinstance(value, list | tuple) or (prefix and not value):
            return False
        return all(satisfies_constraint(item_constraint, item) for item in value)
    type_name, *bounds = constraint.split()
    if isinstance(value, bool) or not isinstance(value, _NUMERIC_TYPES[type_name]):
        return False
    comparisons = zip(bounds[::2], bounds[1::2], strict=True)
    return math.isfinite(value) and all(_COMPARISONS[symbol](value, float(bound)) for symbol, bound in comparisons)


def validate_constraints(values: Mapping[str, Any], constraints: Mapping[str, str], prefix: str = "") -> None:
    """Raise `CatebenchError` for the first value that violates its constraint.

    Parameters
    ----------
    values : mapping
        Values by parameter name. A missing value counts as None.
    constraints : mapping
        Constraints by parameter name.
    prefix : str
        Precedes the parameter name in the error message, such as ``"learner."``.
    """
    for name, constraint in constraints.items():
        if not satisfies_constraint(constraint, values.get(name)):
            raise CatebenchError(f"{prefix}{name}={values.get(name)} is not valid: expected {constraint}")
