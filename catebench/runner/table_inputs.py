"""From the file and column names on the command line to the encoded table that `CATE` fits."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catebench.api.policy import read_costs, validate_budget
from catebench.config.options import Config
from catebench.core.data import get_content_order
from catebench.core.errors import CatebenchError
from catebench.tabular.arms import RANDOMIZED
from catebench.tabular.column_types import has_values
from catebench.tabular.encoder import EncodedTable, encode_table
from catebench.tabular.errors import InputWarning
from catebench.tabular.files import TableFiles, get_file_labels
from catebench.tabular.formats import Dialect
from catebench.tabular.limits import check_limit
from catebench.tabular.values import find_columns, find_label, format_value, format_values, get_name_key

_COLUMN_ROLES = ("outcome", "treatment", "experiment", "cluster", "weight", "received")
_LABEL_ROLES = ("treatment", "experiment", "cluster")
_OUTPUT_COLUMNS = ("file", "row", "experiment")
_MAX_LISTED_COLUMNS = 100  # in an error message


class TableInput(NamedTuple):
    """What the input files hold.

    Attributes
    ----------
    table : EncodedTable
    row_keys : DataFrame
        Identifies the rows of `table` in the files.
    paths : list of Path
        The files.
    cost : float, Series, or dict of these by treatment
        ``dgp.cost``, with the rows of `table` in place of column names.
    """

    table: EncodedTable
    row_keys: pd.DataFrame
    paths: list[Path]
    cost: Any


def read_table_input(dgp: Config) -> TableInput:
    """Read, validate and encode the files that the config section `dgp` describes.

    No warning is emitted: the caller reports the table's `notices` and `dropped_rows`.
    """
    columns_by_role = {role: str(dgp[role]) for role in _COLUMN_ROLES if dgp[role] is not None}
    id_columns = _to_name_list(dgp["id"])
    covariate_patterns = _to_name_list(dgp["covariates"])
    propensity = _convert_pairs(dgp, "propensity")
    cost = _convert_pairs(dgp, "cost")
    reserved_columns = [
        *columns_by_role.values(),
        *id_columns,
        *list_setting_columns(propensity),
        *list_setting_columns(cost),
    ]
    files = TableFiles(_to_name_list(dgp["path"]), reserved_columns + covariate_patterns, create_dialect(dgp))
    _validate_required_settings(dgp, files)
    covariates = files.match_columns(covariate_patterns, reserved_columns)
    check_limit("covariates", len(covariates))
    _validate_distinct_roles(columns_by_role, covariates)
    categorical = _select_categorical(
        files.match_columns(_to_name_list(dgp["categorical"]), reserved_columns), covariates
    )

    label_columns = list_label_columns(columns_by_role) + id_columns
    text_columns = [name for name in label_columns if name not in covariates] + categorical
    number_columns = list_number_columns(columns_by_role, dgp["success"])
    frame = files.read_columns(reserved_columns + covariates, text_columns, number_columns)
    _validate_named_covariates(frame, covariates, covariate_patterns)
    columns = {role: frame[name] for role, name in columns_by_role.items()}
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        table = encode_table(
            columns["outcome"],
            columns["treatment"],
            frame[covariates],
            experiment=columns.get("experiment", get_file_labels(frame) if len(files.paths) > 1 else None),
            control=dgp["control"],
            propensity=resolve_setting_columns(propensity, frame),
            cluster=columns.get("cluster"),
            categorical=categorical,
            success=dgp["success"],
            sample_weight=columns.get("weight"),
            received=columns.get("received"),
            missing=dgp["missing"],
            decimal_mark=files.dialect.decimal_mark,
        )
    _validate_target(dgp["target"], table.experiments)
    _validate_decision_settings(dgp, table)
    frame = frame if table.input_rows is None else frame.take(table.input_rows)
    cost = resolve_setting_columns(cost, frame)
    validate_budget(dgp["budget"], read_costs(cost, table.arms, len(table)))
    return TableInput(
        replace(table, notices=(*files.notices, *table.notices)), build_row_keys(frame, id_columns), files.paths, cost
    )


def sort_by_content(table: EncodedTable) -> EncodedTable:
    """Return the rows of `table` in a pseudo-random order that does not depend on their order in the files."""
    return table.take(get_table_order(table))


def get_table_order(table: EncodedTable) -> np.ndarray:
    """Return the permutation that `sort_by_content` applies."""
    probabilities = () if table.arm_probabilities is None else table.arm_probabilities.T
    columns = (table.experiment, table.arm, table.y, *probabilities, table.cluster, table.weight, table.received)
    return get_content_order(table.x, *columns)


def create_dialect(settings: Mapping[str, Any]) -> Dialect:
    """Create a `Dialect` from the entries of `settings` that name its fields and are not None."""
    names = [field.name for field in fields(Dialect)]
    return Dialect(**{name: str(settings[name]) for name in names if settings[name] is not None})


def list_label_columns(columns_by_role: Mapping[str, str]) -> list[str]:
    """List the columns whose role requires labels."""
    return [name for role, name in columns_by_role.items() if role in _LABEL_ROLES]


def list_number_columns(columns_by_role: Mapping[str, str], success: Any) -> list[str]:
    """List the columns whose role requires numbers. With a `success` label, the outcome may hold either."""
    other_roles = _LABEL_ROLES if success is None else (*_LABEL_ROLES, "outcome")
    return [name for role, name in columns_by_role.items() if role not in other_roles]


def list_setting_columns(setting: Any) -> list[str]:
    """List the column names in a propensity or a cost, which is one `setting` or a mapping of them by treatment."""
    values = setting.values() if isinstance(setting, Mapping) else [setting]
    return [value for value in values if isinstance(value, str) and value != RANDOMIZED]


def resolve_setting_columns(setting: Any, frame: pd.DataFrame) -> Any:
    """Replace the column names in `setting` with those columns of `frame`."""
    if isinstance(setting, Mapping):
        return {arm: resolve_setting_columns(value, frame) for arm, value in setting.items()}
    return frame[setting] if list_setting_columns(setting) else setting


def build_row_keys(frame: pd.DataFrame, id_columns: Sequence[str]) -> pd.DataFrame:
    """Build the columns that link a row of effects.csv to its row of `frame`, a result of `TableFiles.read_columns`."""
    key_names = ["file", "row"] if len(frame.index.levels[0]) > 1 else ["row"]
    keys = pd.DataFrame({name: frame.index.get_level_values(name) for name in key_names})
    conflicting_names = [name for name in id_columns if name in _OUTPUT_COLUMNS or name.startswith("effect")]
    ids = frame[list(id_columns)].reset_index(drop=True)
    return pd.concat([keys, ids.rename(columns={name: f"input_{name}" for name in conflicting_names})], axis=1)


def join_row_keys(keys: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Join `keys` from `build_row_keys` to `results`. A result whose name a key has gets the prefix ``catebench_``."""
    names = {name: f"catebench_{name}" for name in results if name in keys}
    return pd.concat([keys, results.rename(columns=names).reset_index(drop=True)], axis=1)


def _to_name_list(value: Any) -> list[str]:
    """Hydra parses a header such as 2020 as a number, and a single name as a scalar."""
    if value is None:
        return []
    return [str(name) for name in value] if isinstance(value, list) else [str(value)]


def _convert_pairs(dgp: Config, key: str) -> Any:
    """Convert a list of [label, setting] pairs, in which Hydra accepts any label, to a mapping."""
    pairs = dgp[key]
    if not isinstance(pairs, list):
        return pairs
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        name = "probability" if key == "propensity" else key
        raise CatebenchError(f"a list in dgp.{key} must hold pairs of a treatment and its {name}: [[A,0.2],[B,p_b]]")
    return {str(label): setting for label, setting in pairs}


def _validate_decision_settings(dgp: Config, table: EncodedTable) -> None:
    """Reject before the fit what `CATE.analyze` could reject only after it."""
    find_columns(_to_name_list(dgp["subgroups"]), table.encoder.schema.names, "dgp.covariates")
    if dgp["estimand"] == "late" and table.received is None:
        raise CatebenchError("dgp.estimand=late needs dgp.received, the column that says who took the treatment")


def _validate_required_settings(dgp: Config, files: TableFiles) -> None:
    column_names = format_values(files.names, _MAX_LISTED_COLUMNS)
    for key in ("outcome", "treatment", "covariates"):
        if dgp[key] is None:
            message = f"dgp.{key} is required: "
            message += f"the columns are {column_names}" if column_names else "no row resembles a header"
            if key == "covariates":
                message += ". Name only what was known before the treatment, and no identifier"
            raise CatebenchError(message)


def _validate_distinct_roles(columns_by_role: dict[str, str], covariates: list[str]) -> None:
    other_columns_by_role = {"outcome": [columns_by_role["treatment"], *covariates], "treatment": covariates}
    for role, other_columns in other_columns_by_role.items():
        column = columns_by_role[role]
        if get_name_key(column) in map(get_name_key, other_columns):
            raise CatebenchError(f"column {format_value(column)} is the {role}, so it can have no other role")


def _validate_named_covariates(frame: pd.DataFrame, covariates: list[str], patterns: list[str]) -> None:
    """Reject an empty covariate that the user named. One that only a wildcard matches gets a notice instead."""
    named_keys = set(map(get_name_key, patterns))
    for name in covariates:
        if get_name_key(name) in named_keys and not has_values(frame[name]):
            raise CatebenchError(
                f"column {format_value(name)} has no values: remove it from dgp.covariates or, if it holds "
                "spreadsheet formulas, recalculate and save the workbook"
            )


def _select_categorical(requested_columns: list[str], covariates: list[str]) -> list[str]:
    """Return `requested_columns` in the spelling and order of `covariates`."""
    requested_keys = {get_name_key(name) for name in requested_columns}
    categorical = [name for name in covariates if get_name_key(name) in requested_keys]
    if len(categorical) < len(requested_keys):
        raise CatebenchError(
            f"dgp.categorical must be among the covariates, which are {format_values(covariates, _MAX_LISTED_COLUMNS)}"
        )
    return categorical


def _validate_target(target: Any, experiments: list[str]) -> None:
    """Reject an unknown target before the fit, which `CATE.analyze` could do only after it."""
    if target is None:
        return
    if experiments == [""]:
        raise CatebenchError("dgp.target needs dgp.experiment, the column that labels the experiments")
    find_label(target, experiments, "dgp.target")
