"""The encoding of covariates as the finite float32 matrix that estimators read. It is stored with the model.

Numbers are centered and scaled in float64 before they are rounded, so a change of units gives the same matrix.
"""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from catebench.core.errors import CatebenchError
from catebench.core.parallel import MIN_ROWS_FOR_THREADS, map_in_threads
from catebench.core.storage import StorageSchema
from catebench.tabular.column_types import ColumnType, has_values, infer_column_type
from catebench.tabular.limits import check_limit, get_memory_limit
from catebench.tabular.numeric import is_date_column, read_numbers
from catebench.tabular.text_formats import TextFormat
from catebench.tabular.values import (
    Labels,
    RowErrorContext,
    check_unique_names,
    convert_to_pandas,
    find_columns,
    format_value,
    format_values,
)

_NON_NUMERIC_ADVICE = (
    ": write plain numbers or dates such as 2024-12-31, or list the column under `categorical` if it holds labels"
)
_CATEGORY_LIMIT_ADVICE = ": remove the column if it is an identifier, or else group its rare labels"
_SIZE_ADVICE = ": use fewer rows, covariates or categories"
_LEADING_ROW_COUNT = 100
_MIN_IDENTIFIER_COUNT = 30
_IDENTIFIER_FRACTION = 0.9  # of distinct labels among the non-missing cells
_MIN_ROWS_PER_CATEGORY = 5  # on average; sparser categories get a notice
# Lower bounds on the simultaneous copies of the encoded matrix.
_ENCODING_COPY_COUNT = 2
_FIT_COPY_COUNT = 4
_MIN_CHECKED_BYTE_COUNT = 2**26


class UnseenCategoryWarning(UserWarning):
    """New rows contain a category that the model was not fitted on."""


@dataclass(frozen=True)
class ColumnScaler:
    """An affine map that takes a two-valued column to 0 and 1, and any other to median 0 and standard deviation 1.

    Parameters
    ----------
    center : float
        The value that maps to 0.
    scale : float
        The divisor, or 0 for a constant column.
    is_binary : bool
        Whether the fitted column had at most two distinct values.
    """

    center: float
    scale: float
    is_binary: bool

    storage_schema = StorageSchema(
        "tabular/scaler", 1, state={"center": "center", "scale": "scale", "is_binary": "is_binary"}
    )

    @classmethod
    def fit(cls, values: np.ndarray) -> "ColumnScaler":
        """Fit a scaler to finite `values` of shape (row_count,)."""
        if not len(values):
            return cls(0.0, 0.0, is_binary=True)
        minimum = float(values.min())
        maximum = float(values.max())
        value_range = maximum - minimum
        # The leading values usually show a third one.
        if all(((part == minimum) | (part == maximum)).all() for part in (values[:_LEADING_ROW_COUNT], values)):
            return cls(minimum, value_range, is_binary=True)
        median_index = len(values) // 2
        center = float(np.partition(values, median_index)[median_index])
        # Dividing by the range first keeps the squares from overflowing.
        deviations = values - center
        deviations /= value_range
        return cls(center, float(deviations.std()) * value_range, is_binary=False)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Center and scale `values`, in float64."""
        scaled = values - self.center
        scaled /= self.scale or 1
        return scaled.clip(-1e12, 1e12, out=scaled)


@dataclass(frozen=True)
class NumericColumn:
    """The encoding of a numeric covariate. A missing value is imputed with the scaler's center.

    Parameters
    ----------
    name : str
        The column's name.
    scaler : ColumnScaler
        The fitted scaler. A constant column yields no value feature.
    has_missing_indicator : bool
        Whether an indicator of missing values follows, because some but not all fitted values were missing.
    is_date : bool
        Whether the values are dates, in days since 1970.
    text_format : TextFormat, optional
        The format of the fitted cells, if they were amounts or local dates.
    """

    name: str
    scaler: ColumnScaler
    has_missing_indicator: bool
    is_date: bool
    text_format: TextFormat | None = None

    storage_schema = StorageSchema(
        "tabular/numeric_column",
        1,
        state={
            "name": "name",
            "has_missing_indicator": "has_missing_indicator",
            "is_date": "is_date",
            "text_format": "text_format",
        },
        children={"scaler": "scaler"},
    )

    @classmethod
    def fit(cls, column: pd.Series, error_context: RowErrorContext, text_format: TextFormat | None) -> "NumericColumn":
        """Fit the scaler to the non-missing values of `column`."""
        values = read_numbers(column, error_context, _NON_NUMERIC_ADVICE, text_format)
        missing_mask = np.isnan(values)
        has_missing_indicator = bool(missing_mask.any() and not missing_mask.all())
        scaler = ColumnScaler.fit(values[~missing_mask] if missing_mask.any() else values)
        return cls(str(column.name), scaler, has_missing_indicator, is_date_column(column, text_format), text_format)

    @property
    def feature_names(self) -> list[str]:
        """The names of the encoded columns."""
        names = []
        if self.scaler.scale > 0:
            names.append(self.name)
        if self.has_missing_indicator:
            names.append(f"{self.name} is missing")
        return names

    def get_missing_mask(self, column: pd.Series) -> np.ndarray:
        """Mark the missing cells of `column`."""
        return np.isnan(read_numbers(column, RowErrorContext(), text_format=self.text_format))

    def encode_into(self, column: pd.Series, error_context: RowErrorContext, out: np.ndarray) -> None:
        """Write the features of `column` to `out`, of shape (row_count, len(feature_names))."""
        values = self.scaler.transform(read_numbers(column, error_context, text_format=self.text_format))
        missing_mask = np.isnan(values)
        if self.scaler.scale > 0:
            if is_date_column(column, self.text_format) != self.is_date:
                cause = "should hold dates but has a number" if self.is_date else "has a date"
                error_context.raise_for_invalid_rows(column, ~missing_mask, cause)
            values[missing_mask] = 0
            out[:, 0] = values
        if self.has_missing_indicator:
            out[:, -1] = missing_mask


@dataclass(frozen=True)
class CategoricalColumn:
    """The one-hot encoding of a categorical covariate. The first level is dropped if there are at most two.

    Parameters
    ----------
    name : str
        The column's name.
    levels : list of str
        The fitted labels. The level ``""`` represents a missing value, and is last.
    frequencies : list of float
        The fraction of the fitted rows at each level, which is also the encoding of an unseen label.
    """

    name: str
    levels: list[str]
    frequencies: list[float]

    storage_schema = StorageSchema(
        "tabular/categorical_column", 1, state={"name": "name", "levels": "levels", "frequencies": "frequencies"}
    )

    @classmethod
    def fit(cls, name: str, labels: Labels) -> "CategoricalColumn":
        """Find the levels of the column `name` and their frequencies."""
        levels = list(labels.names)
        missing_count, *counts = np.bincount(labels.codes + 1, minlength=len(levels) + 1).tolist()
        if missing_count:
            levels.append("")
            counts.append(missing_count)
        return cls(name, levels, [count / len(labels.codes) for count in counts])

    @property
    def _dropped_level_count(self) -> int:
        return 1 if len(self.levels) <= 2 else 0

    @property
    def feature_names(self) -> list[str]:
        """The names of the encoded columns."""
        encoded_levels = self.levels[self._dropped_level_count :]
        return [f"{self.name} = {level}" if level else f"{self.name} is missing" for level in encoded_levels]

    def get_missing_mask(self, column: pd.Series) -> np.ndarray:
        """Mark the missing cells of `column`."""
        return Labels.from_column(column).codes < 0

    def encode_into(self, column: pd.Series, error_context: RowErrorContext, out: np.ndarray) -> None:
        """Write the features of `column` to `out`, of shape (row_count, len(feature_names)), which holds zeros."""
        unseen_index = len(self.levels)
        level_indices = Labels.from_column(column).get_indices_in(self.levels, unseen_index)
        unseen_mask = level_indices == unseen_index
        if unseen_mask.any():
            warnings.warn(
                f"column {format_value(self.name)} has unseen categories in {unseen_mask.sum():,} rows: "
                f"{format_values(column[unseen_mask].unique(), 5)}",
                UnseenCategoryWarning,
                stacklevel=2,
            )
        level_indices[level_indices < 0] = len(self.levels) - 1 if "" in self.levels else unseen_index
        unseen_mask = level_indices == unseen_index
        row_indices = np.flatnonzero(~unseen_mask & (level_indices >= self._dropped_level_count))
        out[row_indices, level_indices[row_indices] - self._dropped_level_count] = 1
        out[unseen_mask] = self.frequencies[self._dropped_level_count :]


def _check_category_sizes(name: str, labels: Labels) -> list[str]:
    """Reject an identifier, and return a notice if the categories are so small that they may be misread numbers."""
    label_count = len(labels.names)
    cell_count = int((labels.codes >= 0).sum())
    if label_count < _MIN_IDENTIFIER_COUNT or len(labels.codes) >= _MIN_ROWS_PER_CATEGORY * label_count:
        return []
    description = f"column {format_value(name)} has {label_count:,} different labels in {len(labels.codes):,} rows"
    if label_count > max(_IDENTIFIER_FRACTION * cell_count, len(labels.codes) / 2):
        raise CatebenchError(
            f"{description}, like an identifier or free text: remove it from the covariates. If it holds numbers or "
            "dates, write them like 1500 or 2024-12-31, and if it holds categories, list it under `categorical`"
        )
    return [
        f"{description}, and is read as categories, which are too small to adjust for well. If it holds numbers or "
        "dates, write them like 1500 or 2024-12-31"
    ]


def to_covariate_table(x: Any, row_count: int | None = None) -> pd.DataFrame | np.ndarray:
    """Convert the `X` argument to a frame or to an array of images.

    Parameters
    ----------
    x : DataFrame, Series, dict, sparse matrix, array-like or None
        A frame may be from pandas, Polars or Arrow. None means no covariates. Arrays with 3 or 4 dimensions are images.
    row_count : int, optional
        The required length.

    Returns
    -------
    DataFrame or ndarray of shape (row_count, channels, height, width)
        A frame's column names are stripped, unique strings.
    """
    if x is None:
        x = pd.DataFrame(index=range(1 if row_count is None else row_count))
    x = {name: convert_to_pandas(column) for name, column in x.items()} if isinstance(x, dict) else convert_to_pandas(x)
    if isinstance(x, pd.Series | dict):
        x = pd.DataFrame(x)
    if hasattr(x, "toarray"):
        x = x.toarray()
    if not isinstance(x, pd.DataFrame):
        x = np.asarray(x, dtype=object if isinstance(x, list | tuple) else None)
        if not 1 <= x.ndim <= 4:
            raise CatebenchError(f"X must be a table or images [rows, channels, height, width], not of shape {x.shape}")
        if x.ndim <= 2:
            x = pd.DataFrame(x, copy=False)
        elif x.ndim == 3:
            x = x[:, None]
    if row_count is not None and len(x) != row_count:
        raise CatebenchError(f"X has {len(x):,} rows but Y has {row_count:,}")
    if isinstance(x, pd.DataFrame):
        x = x.set_axis([str(name).strip() for name in x.columns], axis=1)
        check_unique_names(list(x.columns), "X")
    return x


def _are_default_names(names: list[str]) -> bool:
    """Return whether `names` are 0, 1, ..., as pandas names the columns of an array."""
    return names == [str(index) for index in range(len(names))]


@dataclass(frozen=True)
class CovariateSchema:
    """The fitted encoding of all covariates.

    Parameters
    ----------
    columns : list of NumericColumn or CategoricalColumn
        The encoding of each covariate. Empty for images.
    image_shape : list of int, optional
        ``[channels, height, width]``, if the covariates are images.
    """

    columns: list[NumericColumn | CategoricalColumn]
    image_shape: list[int] | None = None

    storage_schema = StorageSchema(
        "tabular/schema", 1, state={"image_shape": "image_shape"}, children={"columns": "columns"}
    )

    @classmethod
    def fit(
        cls,
        x: pd.DataFrame | np.ndarray,
        error_context: RowErrorContext,
        categorical: Collection[Any] = (),
        decimal_mark: str | None = None,
    ) -> tuple["CovariateSchema", list[str]]:
        """Infer each column's type and fit its encoding.

        Parameters
        ----------
        x : DataFrame or ndarray
            A result of `to_covariate_table`.
        error_context : RowErrorContext
            Locates an invalid cell.
        categorical : collection
            The names of columns that are categorical whatever their values.
        decimal_mark : {".", ","}, optional
            Of amounts such as 1.234 kg. By default it is inferred from each column.

        Returns
        -------
        schema : CovariateSchema
        notices : list of str
            About columns that may not have been read as intended.
        """
        if isinstance(x, np.ndarray):
            return cls([], list(x.shape[1:])), []
        check_limit("covariates", x.shape[1])
        categorical_indices = find_columns([str(name) for name in categorical], list(x.columns), "X")
        columns = [x[name] for name in x.columns]

        def fit_column(index: int) -> tuple[NumericColumn | CategoricalColumn, list[str]]:
            column = columns[index]
            name = str(column.name)
            notices = [] if has_values(column) else [f"column {format_value(name)} has no values, and is ignored"]
            is_declared = index in categorical_indices
            column_type = ColumnType(True) if is_declared else infer_column_type(column, error_context, decimal_mark)
            if not column_type.is_categorical:
                return NumericColumn.fit(column, error_context, column_type.text_format), notices
            labels = Labels.from_column(column, "categories", _CATEGORY_LIMIT_ADVICE)
            notices += [*column_type.notices, *labels.describe_case_variants(name)]
            if not is_declared:
                notices += _check_category_sizes(name, labels)
            return CategoricalColumn.fit(name, labels), notices

        results = map_in_threads(fit_column, range(len(columns)), len(x) > MIN_ROWS_FOR_THREADS)
        schema = cls([column for column, _ in results])
        check_limit("encoded columns", len(schema.feature_names), advice=": each category is a column")
        schema._check_size(len(x), _FIT_COPY_COUNT)
        return schema, [notice for _, notices in results for notice in notices]

    @property
    def names(self) -> list[str]:
        """The names of the covariates."""
        return [column.name for column in self.columns]

    @property
    def categorical_names(self) -> list[str]:
        """The names of the categorical covariates."""
        return [column.name for column in self.columns if isinstance(column, CategoricalColumn)]

    @property
    def feature_names(self) -> list[str]:
        """The names of the encoded matrix's columns."""
        return [feature_name for column in self.columns for feature_name in column.feature_names]

    @property
    def feature_slices(self) -> list[slice]:
        """The columns of the encoded matrix that belong to each covariate."""
        offsets = np.cumsum([0, *(len(column.feature_names) for column in self.columns)]).tolist()
        return [slice(offsets[index], offsets[index + 1]) for index in range(len(self.columns))]

    def encode(self, x: pd.DataFrame | np.ndarray, error_context: RowErrorContext) -> np.ndarray:
        """Encode covariates.

        Parameters
        ----------
        x : DataFrame or ndarray
            A result of `to_covariate_table`. Columns are matched by name, or by position if they have no names.
        error_context : RowErrorContext
            Locates an invalid cell.

        Returns
        -------
        float32 ndarray of shape (row_count, feature_count) or (row_count, channels, height, width)
            If no covariate varied in fitting, a single column of zeros.
        """
        if self.image_shape or isinstance(x, np.ndarray):
            return self._encode_images(x)
        self._check_size(len(x), _ENCODING_COPY_COUNT)
        column_indices = self._find_column_indices(list(x.columns))
        features = np.zeros((len(x), max(len(self.feature_names), 1)), np.float32, order="F")
        for column, feature_slice, column_index in zip(self.columns, self.feature_slices, column_indices, strict=True):
            column.encode_into(x.iloc[:, column_index], error_context, features[:, feature_slice])
        return np.ascontiguousarray(features)

    def get_blank_mask(self, x: pd.DataFrame | np.ndarray) -> np.ndarray:
        """Mark the rows of `x`, which `encode` has accepted, in which every covariate is missing.

        Returns
        -------
        bool ndarray of shape (row_count,)
            All False for images, and if there are no covariates.
        """
        blank_mask = np.full(len(x), bool(self.columns))
        if isinstance(x, np.ndarray):
            return blank_mask
        for column, column_index in zip(self.columns, self._find_column_indices(list(x.columns)), strict=True):
            if not blank_mask.any():
                break
            cells = x.iloc[:, column_index]
            blank_mask[blank_mask] = column.get_missing_mask(cells if blank_mask.all() else cells[blank_mask])
        return blank_mask

    def _check_size(self, row_count: int, copy_count: int) -> None:
        """Reject a matrix that exceeds the cell limit, or of which `copy_count` copies exceed the memory limit."""
        feature_count = len(self.feature_names)
        check_limit("cells", row_count * feature_count, advice=_SIZE_ADVICE)
        byte_count = copy_count * row_count * feature_count * np.dtype(np.float32).itemsize
        if byte_count > _MIN_CHECKED_BYTE_COUNT and byte_count > (memory_limit := get_memory_limit()):
            widest_column = max(self.columns, key=lambda column: len(column.feature_names))
            raise CatebenchError(
                f"{row_count:,} rows of {feature_count:,} encoded columns ({len(widest_column.feature_names):,} for "
                f"{format_value(widest_column.name)}) need at least {byte_count / 1e9:.1f} GB, over the memory limit "
                f"of {memory_limit / 1e9:.1f} GB{_SIZE_ADVICE}"
            )

    def _find_column_indices(self, input_names: list[str]) -> list[int]:
        if not self.names:
            return []
        is_positional = _are_default_names(input_names) or (
            _are_default_names(self.names) and not set(self.names) <= set(input_names)
        )
        if not is_positional:
            return find_columns(self.names, input_names, "X")
        if len(input_names) != len(self.names):
            raise CatebenchError(
                f"X has {len(input_names)} columns, but the model has {len(self.names)}: {format_values(self.names)}"
            )
        return list(range(len(input_names)))

    def _encode_images(self, x: pd.DataFrame | np.ndarray) -> np.ndarray:
        if list(x.shape[1:]) != self.image_shape:
            expected = f"images of shape {self.image_shape}" if self.image_shape else "a table"
            raise CatebenchError(f"X has the shape {list(x.shape)}, but the model was fitted on {expected}")
        try:
            images = np.array(x, np.float32, order="C")
        except (TypeError, ValueError) as error:
            raise CatebenchError("the images in X must hold numbers") from error
        if not np.isfinite(images).all():
            raise CatebenchError("the images in X hold a missing or infinite value")
        return images
