"""Normalization of a table's labels, numbers and column names, and their form in error messages."""

import math
import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from catebench.core.errors import CatebenchError
from catebench.tabular.limits import LIMITS, check_limit

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
# In a numeric column. A label column may use some of these as labels.
MISSING_MARKERS = frozenset({"", ".", "na", "n/a", "<na>", "nan", "null", "none", *_SPREADSHEET_ERRORS})
ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
SECONDS_PER_DAY = 86_400
MAX_SPELLINGS_PER_LABEL = 20  # on average; bounds the distinct values that are normalized in Python

_INTEGER_WITH_DECIMALS_PATTERN = re.compile(r"(-?\d+)[.,]00?")
_TIMESTAMP_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d)(:\d\d)?(?:\.0+)?(?:[Zz]|\+00:00)?")
_CONTROL_CHARACTERS_TO_SPACE = dict.fromkeys([*range(32), *range(127, 160)], " ")  # a terminal would interpret them
_MAX_FORMATTED_LENGTH = 60


def format_label(value: Any) -> str:
    """Return the display form of a label: whitespace is normalized, and 3.0 becomes 3."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return " ".join(str(value).translate(_CONTROL_CHARACTERS_TO_SPACE).split())


def format_value(value: Any) -> str:
    """Quote and truncate `value` for a one-line message. Logs omit quoted text, so cells must pass through this."""
    text = format_label(value)
    if len(text) > _MAX_FORMATTED_LENGTH:
        text = text[: _MAX_FORMATTED_LENGTH - 3] + "..."
    return repr(text)


def format_values(values: Iterable[Any], max_count: int = 12) -> str:
    """Format at most `max_count` of `values` as a comma-separated list, with an ellipsis for the rest."""
    formatted = [format_value(value) for value in islice(values, max_count + 1)]
    if len(formatted) > max_count:
        formatted[-1] = "..."
    return ", ".join(formatted)


def normalize_timestamp(label: str) -> str:
    """Return an ISO timestamp in one form, which is the date alone at midnight. Return other labels unchanged."""
    if match := _TIMESTAMP_PATTERN.fullmatch(label):
        return f"{match[1]} {match[2]}{match[3] or ':00'}".removesuffix(" 00:00:00")
    return label


def get_label_key(value: Any) -> str:
    """Return a comparison key for a label that is invariant to case, whitespace and the file format."""
    text = unicodedata.normalize("NFKC", format_label(value)).casefold()
    if integer_match := _INTEGER_WITH_DECIMALS_PATTERN.fullmatch(text):
        return integer_match[1]
    return {"true": "1", "false": "0"}.get(text) or normalize_timestamp(text)


def _get_natural_sort_key(text: str) -> list:
    """Order site2 before site10."""
    return [(len(token), token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", text))]


def factorize_column(column: pd.Series) -> tuple[np.ndarray, list]:
    """Find the distinct values of `column`.

    Returns
    -------
    codes : int ndarray of shape (row_count,)
        Indices into `distinct_values`, or -1 for a null.
    distinct_values : list
        In order of first occurrence.
    """
    try:
        codes, distinct_values = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise CatebenchError(
            f"column {format_value(column.name)} holds lists or other values that cannot be labels"
        ) from error
    return codes, distinct_values.tolist()


def dictionary_encode_strings(frame: pd.DataFrame) -> pd.DataFrame:
    """Factorize the string columns of `frame` once, which makes each later `factorize_column` cheap."""
    frame = frame.copy(deep=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.StringDtype):
            frame[name] = pd.arrays.ArrowExtensionArray(pa.array(frame[name]).dictionary_encode())
    return frame


@dataclass(frozen=True)
class Labels:
    """A factorized label column, in which spellings with the same `get_label_key` are one label.

    Parameters
    ----------
    codes : int32 ndarray of shape (row_count,)
        Indices into `names`, or -1 for an empty cell.
    names : list of str
        Each label's most frequent spelling, in an order that is independent of the row order.
    case_variant_counts : tuple of int
        The row count of each spelling that was merged into a name from which it differs in letter case.
    """

    codes: np.ndarray
    names: list[str]
    case_variant_counts: tuple[int, ...] = ()

    @classmethod
    def from_column(cls, column: pd.Series, limit_name: str | None = None, advice: str = "") -> "Labels":
        """Factorize `column`. `limit_name` and `advice` are passed to `check_limit` with the label count."""
        codes, distinct_values = factorize_column(column)
        source_name = f"column {format_value(column.name)}"
        if limit_name and len(distinct_values) > MAX_SPELLINGS_PER_LABEL * LIMITS[limit_name]:
            check_limit(limit_name, len(distinct_values), source_name, advice)
        counts = np.bincount(codes + 1, minlength=len(distinct_values) + 1)[1:]
        keys = [get_label_key(value) for value in distinct_values]
        spellings = [format_label(value) for value in distinct_values]
        # In ascending order of count, so the most frequent spelling is assigned last.
        name_by_key = {key: spelling for _, spelling, key in sorted(zip(counts, spellings, keys, strict=True)) if key}
        if limit_name:
            check_limit(limit_name, len(name_by_key), source_name, advice)
        index_by_key = {key: index for index, key in enumerate(sorted(name_by_key, key=_get_natural_sort_key))}
        code_mapping = np.array([*(index_by_key.get(key, -1) for key in keys), -1], np.int32)
        case_variant_counts = Counter[str]()
        for count, spelling, key in zip(counts.tolist(), spellings, keys, strict=True):
            if key and spelling != name_by_key[key] and spelling.casefold() == name_by_key[key].casefold():
                case_variant_counts[spelling] += count
        return cls(code_mapping[codes], [name_by_key[key] for key in index_by_key], tuple(case_variant_counts.values()))

    def get_indices_in(self, known_labels: list[str], unknown_index: int) -> np.ndarray:
        """Return each row's index in `known_labels`, `unknown_index` for any other label, and -1 for an empty cell."""
        label_indices = [unknown_index if index < 0 else index for index in match_labels(self.names, known_labels)]
        return np.array([*label_indices, -1], np.int32)[self.codes]

    def select_names(self, names: list[str]) -> "Labels":
        """Keep only `names`, and give the rows with other labels the code -1."""
        return self if names == self.names else replace(self, codes=self.get_indices_in(names, -1), names=names)

    def take(self, row_indices: np.ndarray) -> "Labels":
        """Return the rows at `row_indices`, without the names that none of them has."""
        labels = replace(self, codes=self.codes[row_indices])
        return labels.select_names([self.names[code] for code in np.unique(labels.codes) if code >= 0])

    def describe_case_variants(self, column_name: Any) -> list[str]:
        """Return a notice that counts the merged spellings, or no notice if there are none."""
        if not self.case_variant_counts:
            return []
        return [
            f"column {format_value(column_name)} has labels that differ only in letter case, which were merged: "
            f"{len(self.case_variant_counts):,} other spelling(s) in {sum(self.case_variant_counts):,} row(s). "
            "Rename them if they are distinct"
        ]


def match_labels(labels: Iterable[Any], known_labels: list[str]) -> list[int]:
    """Return the index of each of `labels` in `known_labels`, or -1. An exact spelling precedes an equal key."""
    index_by_name = {name: index for index, name in enumerate(known_labels)}
    index_by_key = {get_label_key(name): index for name, index in index_by_name.items()}
    return [index_by_name.get(format_label(label), index_by_key.get(get_label_key(label), -1)) for label in labels]


def find_label(label: Any, known_labels: list[str], description: str) -> int:
    """Return the index of `label` in `known_labels`, or raise an error that starts with `description`."""
    (index,) = match_labels([label], known_labels)
    if index < 0:
        choices = format_values(known_labels)
        raise CatebenchError(f"{description} {format_value(label)} is unknown: choose from {choices}")
    return index


def parse_number(value: Any) -> float | None:
    """Parse a cell as a number, or an ISO date as days since 1970. Return NaN if it is missing and None for text."""
    if isinstance(value, numbers.Real | np.bool_):
        return float(value)
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    if text.casefold() in MISSING_MARKERS:
        return math.nan
    with suppress(ValueError):
        if ISO_DATE_PATTERN.match(text):
            parsed_datetime = datetime.fromisoformat(text)
            return parsed_datetime.replace(tzinfo=parsed_datetime.tzinfo or UTC).timestamp() / SECONDS_PER_DAY
        if "_" not in text:  # float() would parse the label 1_2 as 12
            return float(text)
    return None


@dataclass(frozen=True)
class RowErrorContext:
    """Locates invalid cells in error messages.

    Parameters
    ----------
    experiments : Labels, optional
        Each row's experiment, which the messages then name.
    input_rows : int ndarray of shape (row_count,), optional
        Each row's index in the input, if some rows were dropped.
    """

    experiments: Labels | None = None
    input_rows: np.ndarray | None = None

    def select_rows(self, values: Any) -> Any:
        """Return the rows of an input Series, DataFrame or array that were not dropped."""
        return values if self.input_rows is None else values.take(self.input_rows, axis=0)

    def describe_row(self, column: pd.Series, row_index: int) -> str:
        """Locate a row of `column` in its file, or else in the input."""
        if list(column.index.names) == ["file", "row"]:
            file_name, row_number = column.index[row_index]
            return f"data row {row_number} of {file_name}"
        return f"position {row_index if self.input_rows is None else self.input_rows[row_index]}"

    def raise_for_invalid_rows(
        self,
        column: pd.Series,
        invalid_mask: np.ndarray,
        cause: str,
        advice: str = "",
    ) -> None:
        """Raise `CatebenchError` with the location of the first invalid row, if there is one.

        Parameters
        ----------
        column : Series
            Supplies the name and, if it was read from files, the (file, row) index.
        invalid_mask : bool ndarray of shape (row_count,)
            True for the invalid rows.
        cause : str
            The predicate of the message, such as ``"has a missing outcome"``.
        advice : str
            A suffix for the message, with its leading punctuation.
        """
        if not invalid_mask.any():
            return
        first_index = int(invalid_mask.argmax())
        invalid_count = int(invalid_mask.sum())
        location = self.describe_row(column, first_index)
        if self.experiments and self.experiments.names != [""] and self.experiments.codes[first_index] >= 0:
            experiment = format_value(self.experiments.names[self.experiments.codes[first_index]])
            location += f" (experiment {experiment})"
        if invalid_count > 1:
            location += f" and {invalid_count - 1:,} more"
        raise CatebenchError(f"column {format_value(column.name)} {cause} at {location}{advice}")


def convert_to_pandas(values: Any) -> Any:
    """Convert the containers whose names or masks `numpy.asarray` would lose, and return others unchanged.

    Polars and Arrow objects and structured arrays become pandas objects, and masked entries become missing values.
    """
    if not isinstance(values, pd.DataFrame | pd.Series) and hasattr(values, "to_pandas"):
        return values.to_pandas()
    if isinstance(values, np.ndarray) and values.dtype.names:
        return pd.DataFrame({name: convert_to_pandas(values[name]) for name in values.dtype.names})
    if np.ma.is_masked(values) and isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(values.dtype if values.dtype.kind == "f" else object), np.nan)
    return values


def to_series(values: Any, name: str, row_count: int | None = None) -> pd.Series:
    """Convert an array-like to a named Series.

    Parameters
    ----------
    values : array-like of shape (row_count,) or (row_count, 1), or scalar
        A scalar is broadcast, which requires `row_count`.
    name : str
        The argument's name in error messages, and the name of the result if `values` has none.
    row_count : int, optional
        The required length.
    """
    values = convert_to_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if row_count is not None and not pd.api.types.is_list_like(values):
        values = pd.Series([values]).repeat(row_count).reset_index(drop=True)
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        if values.ndim != 1 and values.shape[1:] != (1,):
            raise CatebenchError(f"{name} must hold one value per row, but its shape is {values.shape}")
        values = values.reshape(-1)
    column = pd.Series(values, copy=False)
    if row_count is not None and len(column) != row_count:
        raise CatebenchError(f"{name} has {len(column):,} values for {row_count:,} rows")
    return column.rename(name) if column.name in (None, "") else column


def get_name_key(name: Any) -> str:
    """Return a comparison key for a column name that ignores case, whitespace and underscores."""
    return "".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").split()).casefold()


def check_unique_names(names: list[str], source_name: str) -> None:
    """Raise `CatebenchError` if a non-empty column name occurs twice in `names`, the header of `source_name`."""
    name_index = pd.Index([name for name in names if name])
    if name_index.has_duplicates:
        duplicate = name_index[name_index.duplicated()][0]
        raise CatebenchError(
            f"{source_name} has duplicate headers: more than one column is named {format_value(duplicate)}"
        )


def find_columns(required_names: Iterable[str], names: list[str], source_name: str) -> list[int]:
    """Find the index of each of `required_names` in `names`, the header of `source_name`.

    An exact match takes precedence. Otherwise exactly one name must have the same `get_name_key`.
    """
    index_by_name = {name: index for index, name in enumerate(names)}
    indices_by_key: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices_by_key.setdefault(get_name_key(name), []).append(index)
    matches_by_name = {
        name: [index_by_name[name]] if name in index_by_name else indices_by_key.get(get_name_key(name), [])
        for name in required_names
    }
    if missing_names := [name for name, matches in matches_by_name.items() if len(matches) != 1]:
        raise CatebenchError(
            f"{source_name} has no column {format_values(missing_names)}: "
            f"its columns are {format_values(filter(None, names), 100)}"
        )
    return [matches_by_name[name][0] for name in required_names]
