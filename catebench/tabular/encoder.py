"""Validation and encoding of a table's columns by their roles."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from catebench.core.data import ExperimentData, center_within_groups
from catebench.core.errors import CatebenchError
from catebench.core.storage import StorageSchema
from catebench.tabular.arms import (
    count_arm_rows,
    get_strata,
    index_arms,
    read_arm_probabilities,
    read_treatment_labels,
)
from catebench.tabular.column_types import infer_column_type
from catebench.tabular.dates import DATE_ORDERS, parse_date
from catebench.tabular.duplicates import check_duplicate_rows
from catebench.tabular.errors import InputWarning
from catebench.tabular.identifiers import check_exact_identifiers, read_clusters
from catebench.tabular.leakage import check_outcome_leakage
from catebench.tabular.limits import check_limit
from catebench.tabular.missing import (
    DROP_ADVICE,
    MISSING_POLICIES,
    DroppedRows,
    LostRows,
    count_dropped_rows,
    describe_dropped_rows,
)
from catebench.tabular.numeric import read_numbers
from catebench.tabular.schema import ColumnScaler, CovariateSchema, UnseenCategoryWarning, to_covariate_table
from catebench.tabular.text_formats import TextFormat
from catebench.tabular.totals import check_total_outcomes
from catebench.tabular.values import (
    ISO_DATE_PATTERN,
    MISSING_MARKERS,
    Labels,
    RowErrorContext,
    dictionary_encode_strings,
    find_label,
    format_label,
    format_value,
    format_values,
    get_label_key,
    normalize_timestamp,
    to_series,
)

_MIN_ARM_ROW_COUNT = 5  # among several treatments, a label on fewer rows is rejected as a typo
_MAX_ROUNDING_ERROR = 1e-6  # of the outcome, relative to its standard deviation in each arm of each experiment


@dataclass(frozen=True)
class TableEncoder:
    """The fitted state that encodes a table for an estimator, and converts its effects to the outcome's units.

    Parameters
    ----------
    schema : CovariateSchema
        The encoding of the covariates.
    outcome_scaler : ColumnScaler
        The encoding of the outcome.
    control_label : str
        The control arm's label.
    success_label : str or None
        The outcome label that is encoded as 1, if the outcome has labels.
    column_roles : dict of str to str
        The column name for each of ``outcome``, ``treatment``, ``experiment`` and ``cluster`` that was given.
    outcome_format : TextFormat, optional
        The format of the fitted outcomes, if they were amounts.
    """

    schema: CovariateSchema
    outcome_scaler: ColumnScaler
    control_label: str
    success_label: str | None
    column_roles: dict[str, str]
    outcome_format: TextFormat | None = None

    storage_schema = StorageSchema(
        "tabular/encoder",
        1,
        state={
            "control_label": "control_label",
            "success_label": "success_label",
            "column_roles": "column_roles",
            "outcome_format": "outcome_format",
        },
        children={"schema": "schema", "outcome_scaler": "outcome_scaler"},
    )


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """A validated table with one control and any number of treatments.

    Parameters
    ----------
    encoder : TableEncoder
        The encoder that produced `x` and `y`.
    arms : list of str
        The treatments' labels, without the control's.
    experiments : list of str
        The experiments' labels, or ``[""]`` if the table has none.
    x : float32 ndarray of shape (row_count, feature_count) or (row_count, channels, height, width)
        Encoded covariates.
    arm : int8 ndarray of shape (row_count,)
        Indices into `arms`, or -1 for the control.
    y : float64 ndarray of shape (row_count,)
        Scaled outcomes.
    experiment : int ndarray of shape (row_count,)
        Indices into `experiments`.
    arm_probabilities : float64 ndarray of shape (row_count, len(arms)) or None
        The probability of each treatment, if the design fixes it.
    cluster : int ndarray of shape (row_count,) or None
        Cluster indices.
    weight : float64 ndarray of shape (row_count,), optional
        Sampling weights.
    received : float64 ndarray of shape (row_count,), optional
        1 for the rows that took the treatment, and 0 for the others.
    is_blank : bool ndarray of shape (row_count,), optional
        Whether every covariate of the row is missing.
    input_rows : int ndarray of shape (row_count,), optional
        Each row's index in the input, if some rows were dropped.
    dropped_rows : tuple of DroppedRows
        The dropped rows of each arm. Empty if none was dropped.
    lost_rows : LostRows, optional
        The dropped rows from which attrition weights are estimated.
    notices : tuple of str
        One-line messages about input that may not have been read as intended. They quote no cell.
    """

    encoder: TableEncoder
    arms: list[str]
    experiments: list[str]
    x: np.ndarray
    arm: np.ndarray
    y: np.ndarray
    experiment: np.ndarray
    arm_probabilities: np.ndarray | None
    cluster: np.ndarray | None
    weight: np.ndarray | None = None
    received: np.ndarray | None = None
    is_blank: np.ndarray | None = None
    input_rows: np.ndarray | None = None
    dropped_rows: tuple[DroppedRows, ...] = ()
    lost_rows: LostRows | None = None
    notices: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.y)

    def take(self, row_indices: np.ndarray) -> "EncodedTable":
        """Return the rows at `row_indices`."""
        arrays = {name: value[row_indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def get_contrast_rows(self, arm_index: int) -> np.ndarray:
        """Return the ascending indices of the rows that `select_contrast` selects."""
        row_mask = self._get_experiment_mask(arm_index)[self.experiment] & ((self.arm == arm_index) | (self.arm < 0))
        return np.flatnonzero(row_mask)

    def select_contrast(self, arm_index: int) -> tuple[list[str], ExperimentData]:
        """Select the comparison of the treatment ``arms[arm_index]`` with the control.

        Returns
        -------
        experiments : list of str
            The labels of the experiments that include the treatment.
        data : ExperimentData
            Their rows in those two arms. The propensity is conditional on being in one of the two.
        """
        experiment_mask = self._get_experiment_mask(arm_index)
        row_indices = self.get_contrast_rows(arm_index)
        subset = self if len(row_indices) == len(self) else self.take(row_indices)
        propensity = None
        if subset.arm_probabilities is not None:
            probability = subset.arm_probabilities[:, arm_index]
            propensity = probability / (probability + 1 - subset.arm_probabilities.sum(axis=1))
        experiment = (np.cumsum(experiment_mask, dtype=np.int32) - 1)[subset.experiment]
        w = (subset.arm == arm_index).astype(np.int8)
        data = ExperimentData(subset.x, w, subset.y, experiment, propensity, subset.cluster, subset.weight)
        return [name for name, included in zip(self.experiments, experiment_mask, strict=True) if included], data

    def _get_experiment_mask(self, arm_index: int) -> np.ndarray:
        return np.bincount(self.experiment[self.arm == arm_index], minlength=len(self.experiments)) > 0


def describe_experiment(experiment: str) -> str:
    """Name an experiment in a message. The empty label stands for a table without experiment labels."""
    return f"experiment {format_value(experiment)}" if experiment else "the table"


def encode_table(
    outcome: Any,
    treatment: Any,
    covariates: Any,
    *,
    experiment: Any = None,
    control: Any = None,
    propensity: Any = None,
    cluster: Any = None,
    categorical: Collection[Any] = (),
    success: Any = None,
    sample_weight: Any = None,
    received: Any = None,
    missing: str = "error",
    decimal_mark: str | None = None,
    encoder: TableEncoder | None = None,
) -> EncodedTable:
    """Validate and encode a table's columns.

    Parameters
    ----------
    outcome : array-like of shape (row_count,)
        Numbers, or two labels if `success` is given.
    treatment : array-like of shape (row_count,)
        Arm labels.
    covariates : DataFrame, array-like or None
        Anything that `to_covariate_table` accepts.
    experiment : array-like of shape (row_count,) or scalar, optional
        Experiment labels.
    control : optional
        The control arm's label. Required unless `treatment` is 0/1 or boolean, or `encoder` is given.
    propensity : float, array-like, mapping, DataFrame or "randomized", optional
        The known probability of treatment. Several treatments require one entry per label.
    cluster : array-like of shape (row_count,), optional
        Labels of rows that were assigned together.
    categorical : collection
        The names of covariates whose numbers are labels.
    success : optional
        The outcome label to encode as 1.
    sample_weight : array-like of shape (row_count,), optional
        Non-negative sampling weights.
    received : array-like of shape (row_count,), optional
        Whether each row took the treatment.
    missing : {"error", "drop"}
        Whether rows without a treatment or an outcome are rejected or dropped.
    decimal_mark : {".", ","}, optional
        Of amounts such as 1.234 kg. By default it is inferred from each column.
    encoder : TableEncoder, optional
        A fitted model's encoder, which overrides `categorical` and `success`. By default a new one is fitted.

    Raises
    ------
    CatebenchError
        For invalid input, with the column, the row and the cause.

    Warns
    -----
    InputWarning
        For each of the result's `notices`, and for dropped rows.
    """
    if missing not in MISSING_POLICIES:
        raise CatebenchError(f"missing={missing!r} is not valid: choose from {format_values(MISSING_POLICIES)}")
    outcome = to_series(outcome, "Y")
    row_count = len(outcome)
    if not row_count:
        raise CatebenchError("the table has no rows")
    check_limit("rows", row_count)
    treatment = to_series(treatment, "T", row_count)
    experiment = None if experiment is None else to_series(experiment, "experiment", row_count)
    experiments = Labels(np.zeros(row_count, np.int32), [""])
    if experiment is not None:
        experiments = Labels.from_column(experiment, "experiments")
    error_context = RowErrorContext(experiments)

    if encoder is None:
        success = None if success is None else format_label(success)
        outcome_format = None if success else infer_column_type(outcome, error_context, decimal_mark).text_format
    else:
        control = encoder.control_label if control is None else control
        success = encoder.success_label
        outcome_format = encoder.outcome_format
    treatments = read_treatment_labels(treatment, control)
    y = _read_outcome(outcome, success, outcome_format, error_context)
    notices = treatments.describe_case_variants(treatment.name)

    if missing == "error":
        error_context.raise_for_invalid_rows(treatment, treatments.codes < 0, "has a missing treatment", DROP_ADVICE)
        error_context.raise_for_invalid_rows(outcome, np.isnan(y), "has a missing outcome", DROP_ADVICE)
    dropped_mask = (treatments.codes < 0) | np.isnan(y)
    dropped_rows: tuple[DroppedRows, ...] = ()
    if dropped_mask.all():
        raise CatebenchError("no row has both a treatment and an outcome")
    input_labels = treatments, experiments
    if dropped_mask.any():
        dropped_rows = count_dropped_rows(treatments, dropped_mask)
        input_rows = np.flatnonzero(~dropped_mask)
        treatments = treatments.take(input_rows)
        experiments = experiments.take(input_rows)
        error_context = RowErrorContext(experiments, input_rows)

    def select_column(values: Any, name: str) -> pd.Series:
        return error_context.select_rows(to_series(values, name, row_count))

    outcome = error_context.select_rows(outcome)
    treatment = error_context.select_rows(treatment)
    y = error_context.select_rows(y)
    covariates = to_covariate_table(covariates, row_count)
    x = error_context.select_rows(covariates)
    if isinstance(x, pd.DataFrame):
        x = dictionary_encode_strings(x)
    cluster = None if cluster is None else select_column(cluster, "cluster")
    if experiment is not None:
        experiments = _validate_experiments(error_context.select_rows(experiment), experiments, error_context)
        notices += experiments.describe_case_variants(experiment.name)
    control, arms, arm = index_arms(treatment, treatments, control)
    _check_arms(treatment, control, arms, arm, experiments, error_context)
    strata = get_strata(arms, arm, experiments)
    groupings = [arm + 1] if len(experiments.names) == 1 else [strata, arm + 1, experiments.codes]
    check_total_outcomes(outcome, y, [*groupings, np.zeros(len(y), np.intp)], error_context)

    if encoder is None:
        categorical = [categorical] if isinstance(categorical, str) else categorical
        columns = {"outcome": outcome, "treatment": treatment, "experiment": experiment, "cluster": cluster}
        column_roles = {role: str(column.name) for role, column in columns.items() if column is not None}
        schema, schema_notices = CovariateSchema.fit(x, error_context, categorical, decimal_mark)
        notices += schema_notices
        encoder = TableEncoder(schema, _fit_outcome_scaler(outcome, y), control, success, column_roles, outcome_format)
    y = _scale_outcome(outcome, y, encoder.outcome_scaler, strata, error_context)

    arm_probabilities = None
    if propensity is not None:
        arm_probabilities = read_arm_probabilities(propensity, arms, arm, experiments, error_context, row_count)
    weight = None
    if sample_weight is not None:
        weight = _read_weights(select_column(sample_weight, "sample_weight"), arms, arm, experiments, error_context)
    features = encoder.schema.encode(x, error_context)
    check_outcome_leakage(features, y, encoder.schema)
    if cluster is None:  # intervals by cluster remain valid when a cluster's rows repeat
        notices += check_duplicate_rows(features, y, strata)
    table = EncodedTable(
        encoder,
        arms,
        experiments.names,
        features,
        arm,
        y,
        experiments.codes,
        arm_probabilities,
        cluster=None if cluster is None else read_clusters(cluster, error_context),
        weight=weight,
        received=None if received is None else _read_received(select_column(received, "received"), error_context),
        is_blank=encoder.schema.get_blank_mask(x),
        input_rows=error_context.input_rows,
        dropped_rows=dropped_rows,
        notices=tuple(notices),
    )
    if dropped_rows:
        table = replace(table, lost_rows=_encode_lost_rows(table, covariates, *input_labels, dropped_mask))
    for message in [*notices, describe_dropped_rows(dropped_rows)] if dropped_rows else notices:
        warnings.warn(message, InputWarning, stacklevel=3)
    return table


def _encode_lost_rows(
    table: EncodedTable, covariates: Any, treatments: Labels, experiments: Labels, dropped_mask: np.ndarray
) -> LostRows | None:
    """Encode the dropped input rows that have covariates, and an arm and an experiment of `table`."""
    schema = table.encoder.schema
    arm = treatments.get_indices_in([table.encoder.control_label, *table.arms], -1)
    experiment = experiments.get_indices_in(table.experiments, -1)
    is_known = (treatments.codes >= 0) & (arm >= 0) & (experiments.codes >= 0) & (experiment >= 0)
    rows = np.flatnonzero(dropped_mask & is_known & ~schema.get_blank_mask(covariates))
    if not len(rows):
        return None
    error_context = RowErrorContext(input_rows=rows)
    with warnings.catch_warnings(action="ignore", category=UnseenCategoryWarning):
        x = schema.encode(error_context.select_rows(covariates), error_context)
    return LostRows(x, arm[rows] - 1, experiment[rows])


def read_experiment_labels(column: pd.Series) -> Labels:
    """Factorize an experiment column, rejecting missing labels."""
    labels = Labels.from_column(column, "experiments")
    _check_missing_experiments(column, labels, RowErrorContext())
    return labels


def _check_missing_experiments(column: pd.Series, labels: Labels, error_context: RowErrorContext) -> None:
    error_context.raise_for_invalid_rows(
        column, labels.codes < 0, "has a missing experiment label", ": fill in or remove those rows"
    )


def _validate_experiments(column: pd.Series, labels: Labels, error_context: RowErrorContext) -> Labels:
    """Reject labels that may merge or split experiments, and name those that are dates alike for all file formats."""
    _check_missing_experiments(column, labels, error_context)
    check_exact_identifiers(column, error_context)
    names = [normalize_timestamp(name) for name in labels.names]
    iso_name_by_date = {parse_date(name, None): name for name in names if ISO_DATE_PATTERN.fullmatch(name)}
    for name in names if iso_name_by_date else ():
        for date in filter(None, (parse_date(name, date_order) for date_order in DATE_ORDERS)):
            if iso_name_by_date.get(date, name) != name:
                examples = format_values([name, iso_name_by_date[date]])
                raise CatebenchError(
                    f"column {format_value(column.name)} has one date in two formats, {examples}: "
                    "write every date like 2024-12-31"
                )
    return replace(labels, names=names)


def _check_arms(
    column: pd.Series,
    control: str,
    arms: list[str],
    arm: np.ndarray,
    experiments: Labels,
    error_context: RowErrorContext,
) -> None:
    counts = count_arm_rows(arms, arm, experiments)
    for name, arm_counts in zip(experiments.names, counts, strict=True):
        control_count = arm_counts[0]
        row_count = arm_counts.sum()
        if control_count in (0, row_count):
            empty_arm = "treated" if control_count else "control"
            quantifier = "every" if control_count else "no"
            raise CatebenchError(
                f"{describe_experiment(name)} has an empty {empty_arm} arm: in column {format_value(column.name)}, "
                f"{quantifier} row of its {row_count:,} is {format_value(control)}"
            )
    for arm_index, row_count in enumerate(counts.sum(axis=0)[1:]):
        if len(arms) > 1 and row_count < _MIN_ARM_ROW_COUNT:
            other_labels = format_values([control, *arms[:arm_index], *arms[arm_index + 1 :]])
            cause = f"has the label {format_value(arms[arm_index])}, too rare to be an arm beside {other_labels},"
            error_context.raise_for_invalid_rows(column, arm == arm_index, cause)


def _read_outcome(
    column: pd.Series, success: str | None, text_format: TextFormat | None, error_context: RowErrorContext
) -> np.ndarray:
    """Return unscaled outcomes, with NaN for a missing one."""
    if success is None:
        advice = ": correct it, or if the outcome has two labels name one as `success`"
        return read_numbers(column, error_context, advice, text_format)
    labels = Labels.from_column(column, "categories")
    outcome_labels = [name for name in labels.names if get_label_key(name) not in MISSING_MARKERS - {"none"}]
    if len(outcome_labels) > 2:
        names = format_values(outcome_labels)
        raise CatebenchError(f"column {format_value(column.name)} should hold two labels, but has {names}")
    label_indices = labels.get_indices_in(outcome_labels, -1)
    success_index = find_label(success, outcome_labels, "the outcome label")
    return np.where(label_indices < 0, np.nan, label_indices == success_index)


def _fit_outcome_scaler(column: pd.Series, y: np.ndarray) -> ColumnScaler:
    scaler = ColumnScaler.fit(y)
    if not scaler.scale:
        raise CatebenchError(f"column {format_value(column.name)} is the same in every row: the outcome must vary")
    return scaler


def _scale_outcome(
    column: pd.Series, y: np.ndarray, scaler: ColumnScaler, strata: np.ndarray, error_context: RowErrorContext
) -> np.ndarray:
    """Scale `y` in float64, then drop the digits beyond float32 unless some stratum's variation lies in them.

    Without those digits, a change of units gives the same outcomes bit for bit, and so the same fit.
    """
    y = scaler.transform(y)
    rounded = y.astype(np.float32).astype(np.float64)
    if scaler.is_binary:
        cause = "has a third value, though the model's outcome has two,"
        error_context.raise_for_invalid_rows(column, (rounded != 0) & (rounded != 1), cause)
        return rounded
    squared_errors = np.bincount(strata, (y - rounded) ** 2)
    squared_deviations = np.bincount(strata, center_within_groups(y, strata) ** 2)
    is_lossy = (squared_errors > _MAX_ROUNDING_ERROR**2 * squared_deviations) & (squared_deviations > 0)
    return y if is_lossy.any() else rounded


def _read_weights(
    column: pd.Series, arms: list[str], arm: np.ndarray, experiments: Labels, error_context: RowErrorContext
) -> np.ndarray:
    weight = read_numbers(column, error_context)
    error_context.raise_for_invalid_rows(column, np.isnan(weight), "has a missing weight")
    error_context.raise_for_invalid_rows(column, weight < 0, "has a negative weight")
    totals = count_arm_rows(arms, arm, experiments, weight)
    invalid_mask = ((totals == 0) & (count_arm_rows(arms, arm, experiments) > 0)).any(axis=1)
    if invalid_mask.any():
        name = experiments.names[invalid_mask.argmax()]
        raise CatebenchError(
            f"column {format_value(column.name)} is 0 in every row of one arm of {describe_experiment(name)}"
        )
    return weight


def _read_received(column: pd.Series, error_context: RowErrorContext) -> np.ndarray:
    advice = ": say with 0/1, booleans or yes/no whether each row took the treatment"
    received = read_numbers(column, error_context, advice)
    error_context.raise_for_invalid_rows(column, np.isnan(received), "has a missing value", advice)
    error_context.raise_for_invalid_rows(column, (received != 0) & (received != 1), "is neither 0 nor 1", advice)
    return received
