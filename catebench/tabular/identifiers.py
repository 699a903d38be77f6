"""Exact reading of identifiers. Vectorized, unlike `Labels`, because there may be millions of them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from catebench.tabular.values import MISSING_MARKERS, RowErrorContext, format_label

# Only in their usual letter cases, because a case-sensitive identifier may be "nA".
_MISSING_IDENTIFIERS = sorted({*MISSING_MARKERS, *map(str.upper, MISSING_MARKERS), "NaN", "None", "Null"})
# A spreadsheet's form of a long number, such as 1.23457E+17. R's form of a round one, such as 1.5e+07, is exact.
_SCIENTIFIC_NOTATION_PATTERN = r"^\d[.,]\d{4,}[eE]\+[1-9]\d$"
_INTEGER_PATTERN = r"^(0|-?[1-9]\d{0,17})$"
_ROUNDING_ADVICE = ": export the identifiers as text or as integers"


def check_exact_identifiers(column: pd.Series, error_context: RowErrorContext) -> None:
    """Reject floats so large that their type cannot hold every integer, because distinct ones may have been merged."""
    if column.dtype.kind == "f":
        rounded_mask = np.abs(column.to_numpy(np.float64, na_value=np.nan)) >= _get_exact_limit(column.dtype.type)
    elif column.dtype == object:
        limit_by_type = {float_type: _get_exact_limit(float_type) for float_type in (float, np.float64, np.float32)}
        rounded_mask = np.array(
            [type(cell) in limit_by_type and abs(cell) >= limit_by_type[type(cell)] for cell in column], bool
        )
    else:
        return
    cause = "has a floating-point identifier whose last digits are lost"
    error_context.raise_for_invalid_rows(column, rounded_mask, cause, _ROUNDING_ADVICE)


def read_clusters(column: pd.Series, error_context: RowErrorContext) -> np.ndarray:
    """Return cluster indices of shape (row_count,), in label order. Letter case and leading zeros are significant."""
    check_exact_identifiers(column, error_context)
    if column.dtype.kind in "biufmM":
        cluster_indices = pd.factorize(column, sort=True)[0]
    elif isinstance(column.dtype, pd.StringDtype) and (integers := _try_cast_to_integer(pa.array(column))) is not None:
        cluster_indices = np.unique(integers, return_inverse=True)[1]
    else:
        cluster_indices = _rank_texts(column, error_context)
    error_context.raise_for_invalid_rows(
        column, cluster_indices < 0, "has a missing cluster", ": give each unclustered row a unique label"
    )
    return cluster_indices


def _get_exact_limit(float_type: type) -> float:
    """Return the magnitude below which `float_type` holds every integer."""
    return 2.0 ** (np.finfo(float_type).nmant + 1)


def _try_cast_to_integer(texts: pa.Array) -> np.ndarray | None:
    """Return None unless every text is the only spelling of an integer, which "007" is not."""
    if texts.null_count or not pc.all(pc.ascii_is_decimal(texts)).as_py():
        return None
    lengths = pc.binary_length(texts)
    has_leading_zero = pc.any(pc.and_(pc.starts_with(texts, "0"), pc.greater(lengths, 1))).as_py()
    return None if has_leading_zero or pc.max(lengths).as_py() > 18 else np.asarray(texts.cast(pa.int64()))


def _format_identifier(value: Any) -> str:
    return value if isinstance(value, str) else format_label(value)


def _rank_texts(column: pd.Series, error_context: RowErrorContext) -> np.ndarray:
    """Rank the identifiers so that integers get the same order whether or not a file stores them as text."""
    codes, distinct_values = pd.factorize(column)
    if not isinstance(column.dtype, pd.StringDtype):
        distinct_values = [_format_identifier(value) for value in distinct_values]
    texts = pc.utf8_trim_whitespace(pa.array(distinct_values, pa.large_string()))
    missing_mask = np.append(pc.is_in(texts, pa.array(_MISSING_IDENTIFIERS, pa.large_string())), True)
    if not pc.all(pc.ascii_is_alnum(texts)).as_py():
        rounded_mask = np.append(pc.match_substring_regex(texts, _SCIENTIFIC_NOTATION_PATTERN), False)[codes]
        cause = "has an identifier in scientific notation, whose last digits are lost,"
        error_context.raise_for_invalid_rows(column, rounded_mask, cause, _ROUNDING_ADVICE)
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFC"), r"^(-?\d+)[.,]0$", r"\1")
    if pc.all(pc.match_substring_regex(texts, _INTEGER_PATTERN)).as_py():
        sort_keys = texts.cast(pa.int64())
    else:
        sort_keys = pc.binary_join_element_wise(pc.utf8_lower(texts), texts, pa.scalar("\0", pa.large_string()))
    ranks = np.append(np.asarray(pc.rank(sort_keys, tiebreaker="dense"), np.int64) - 1, -1)
    return np.where(missing_mask, -1, ranks)[codes]
