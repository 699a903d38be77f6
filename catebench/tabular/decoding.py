"""Encoded covariates in the user's own column names, labels and units."""

from typing import NamedTuple

import numpy as np

from catebench.core.errors import CatebenchError
from catebench.tabular.schema import CategoricalColumn, CovariateSchema, NumericColumn
from catebench.tabular.values import Labels, find_columns

QUANTILE_GROUP_COUNT = 4  # of a numeric covariate's subgroups
_MISSING_LABEL = "missing"


class DecodedColumn(NamedTuple):
    """One covariate's `encoding`, and its encoded `features` of shape (row_count, feature_count)."""

    encoding: NumericColumn | CategoricalColumn
    features: np.ndarray

    def get_missing_mask(self) -> np.ndarray:
        """Mark the rows in which a numeric covariate was imputed."""
        if isinstance(self.encoding, NumericColumn) and self.encoding.has_missing_indicator:
            return self.features[:, -1] == 1
        return np.zeros(len(self.features), bool)

    def get_values(self) -> np.ndarray:
        """Return a numeric covariate in its own units, with missing values imputed."""
        assert isinstance(self.encoding, NumericColumn)
        scaler = self.encoding.scaler
        if not scaler.scale:
            return np.full(len(self.features), scaler.center)
        return self.features[:, 0].astype(np.float64) * scaler.scale + scaler.center

    def get_groups(self, quantile_count: int) -> Labels:
        """Group the rows by label, by value if there are at most `quantile_count` + 1, or else by quantile range."""
        if isinstance(self.encoding, CategoricalColumn):
            levels = [level or _MISSING_LABEL for level in self.encoding.levels]
            indices = self.features.argmax(axis=1) if len(levels) > 2 else self.features.sum(axis=1).round()
            return Labels(indices.astype(np.int32), levels)
        values = self.get_values()
        is_present = ~self.get_missing_mask()
        edges = np.unique(values[is_present])
        if len(edges) > quantile_count + 1:
            edges = np.quantile(values[is_present], np.arange(1, quantile_count + 1) / quantile_count, method="lower")
            edges = np.unique(edges)
        indices = np.where(is_present, np.searchsorted(edges, values), len(edges))
        names = []
        for group_index in range(len(edges)):
            group_values = values[indices == group_index]
            ends = [format_number(self.encoding, end) for end in (group_values.min(), group_values.max())]
            names.append(" to ".join(dict.fromkeys(ends)))
        return Labels(indices.astype(np.int32), names if is_present.all() else [*names, _MISSING_LABEL])

    def get_regressors(self) -> dict[str, np.ndarray]:
        """Return regression terms by name: values in their units, or indicators of all labels but the first."""
        if isinstance(self.encoding, CategoricalColumn):
            first = 1 if len(self.encoding.levels) > 2 else 0
            return dict(zip(self.encoding.feature_names[first:], self.features.T[first:], strict=True))
        regressors = dict(zip(self.encoding.feature_names, self.features.T, strict=True))
        return regressors | {self.encoding.name: self.get_values()}


def decode_column(schema: CovariateSchema, x: np.ndarray, name: object) -> DecodedColumn:
    """Select the covariate `name` from the encoded matrix `x`, or raise `CatebenchError` if there is none."""
    if schema.image_shape:
        raise CatebenchError(f"the covariates are images, so there is no column {name!r}")
    (index,) = find_columns([str(name)], schema.names, "X")
    return DecodedColumn(schema.columns[index], x[:, schema.feature_slices[index]])


def format_number(column: NumericColumn, value: float) -> str:
    """Format `value` to the precision of `column`, which hides the rounding of float32."""
    value = round(value, 4 - int(np.floor(np.log10(column.scaler.scale or 1)))) + 0
    return str(np.datetime64(int(value), "D")) if column.is_date else f"{value:.10g}"


def describe_split(schema: CovariateSchema, feature_index: int, threshold: float) -> tuple[str, str]:
    """Return the conditions ``feature <= threshold`` and its negation, in the user's terms."""
    columns = zip(schema.columns, schema.feature_slices, strict=True)
    column, features = next(pair for pair in columns if feature_index < pair[1].stop)
    name = column.name
    if column.feature_names[feature_index - features.start] == f"{name} is missing":
        return f"{name} is not missing", f"{name} is missing"
    if isinstance(column, CategoricalColumn):
        level = column.levels[feature_index - features.stop]
        return f"{name} != {level}", f"{name} = {level}"
    scaler = column.scaler
    if scaler.is_binary:
        conditions = [
            f"{name} = {format_number(column, value)}" for value in (scaler.center, scaler.center + scaler.scale)
        ]
    else:
        value = format_number(column, threshold * scaler.scale + scaler.center)
        conditions = [f"{name} <= {value}", f"{name} > {value}"]
    if column.has_missing_indicator:  # a missing value is encoded as 0
        conditions[0 if threshold >= 0 else 1] += " or missing"
    return conditions[0], conditions[1]
