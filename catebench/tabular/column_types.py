"""Inference of whether a column holds labels or numbers."""

import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from catebench.tabular.errors import AmbiguousFormatError
from catebench.tabular.limits import LIMITS
from catebench.tabular.numeric import BOOLEAN_VALUES, cast_to_float
from catebench.tabular.text_formats import MAX_FORMATTED_LABEL_COUNT, TextFormat, infer_text_format
from catebench.tabular.values import (
    ISO_DATE_PATTERN,
    MAX_SPELLINGS_PER_LABEL,
    MISSING_MARKERS,
    RowErrorContext,
    factorize_column,
    format_label,
    format_value,
    parse_number,
)

# Amounts and dates that have no single `TextFormat`, such as 12 kg beside 30 lb, (35) and 03/04/24.
_FORMATTED_NUMBER_PATTERN = re.compile(
    r"[^\w\s]{0,2}\s?\d[\d\s.,/:'-]*\D{0,8}|\d{1,2}\.?[ -][^\W\d]{3,9}\.?[ -]\d{2,4}|[^\W\d]{3,9}\.? \d{1,2}, \d{2,4}"
)
_DECIMAL_COMMA_PATTERN = re.compile(r"-?\d+,\d+")
_LEADING_ROW_COUNT = 20


class ColumnType(NamedTuple):
    """Whether a column `is_categorical`, the `text_format` of its amounts or dates, and `notices` about the choice."""

    is_categorical: bool
    text_format: TextFormat | None = None
    notices: tuple[str, ...] = ()


def infer_column_type(column: pd.Series, error_context: RowErrorContext, decimal_mark: str | None) -> ColumnType:
    """Infer the type of `column`. Mostly numeric text is numeric, so that its other cells are reported.

    Parameters
    ----------
    column : Series
        Values of any dtype.
    error_context : RowErrorContext
        Locates a number among dates, which is rejected.
    decimal_mark : {".", ","} or None
        Of amounts. None infers it from the cells.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return ColumnType(is_categorical=True)
    if cast_to_float(column) is not None:
        return ColumnType(is_categorical=False)
    codes, cells = factorize_column(column)
    cells = cells[: MAX_SPELLINGS_PER_LABEL * LIMITS["categories"]]  # a sufficient sample
    counts = np.bincount(codes + 1, minlength=len(cells) + 1)[1 : len(cells) + 1]
    parsed_cells = [parse_number(cell) for cell in cells]
    number_mask = np.array([value is not None and not math.isnan(value) for value in parsed_cells], bool)
    text_mask = np.array([value is None for value in parsed_cells], bool)
    texts = [format_label(cell) for cell, value in zip(cells, parsed_cells, strict=True) if value is None]
    try:
        if text_format := infer_text_format(texts, column.name, decimal_mark):
            return ColumnType(is_categorical=False, text_format=text_format)
    except AmbiguousFormatError:
        if len(texts) > MAX_FORMATTED_LABEL_COUNT or number_mask.sum() > len(texts):
            raise
        notice = (
            f"column {format_value(column.name)} is read as categories, because its dates or amounts can be parsed in "
            "two ways. To read it as numbers, write them like 1500 or 2024-12-31"
        )
        return ColumnType(is_categorical=True, notices=(notice,))
    if not texts:
        date_mask = np.array([bool(ISO_DATE_PATTERN.match(str(cell).strip())) for cell in cells], bool)
        if date_mask.any():
            invalid_mask = np.isin(codes, np.flatnonzero(number_mask & ~date_mask))
            error_context.raise_for_invalid_rows(
                column, invalid_mask, "has a number among dates", ": write every date like 2024-12-31"
            )
    if _are_numeric_texts(texts):
        return ColumnType(is_categorical=False)
    return ColumnType(
        bool(number_mask.sum() <= text_mask.sum() and counts[number_mask].sum() <= counts[text_mask].sum())
    )


def _are_numeric_texts(texts: list[str]) -> bool:
    formatted_number_count = sum(1 for text in texts if _FORMATTED_NUMBER_PATTERN.fullmatch(text))
    return (
        all(text.casefold() in BOOLEAN_VALUES for text in texts)
        or all(map(_DECIMAL_COMMA_PATTERN.fullmatch, texts))
        or formatted_number_count > max(MAX_FORMATTED_LABEL_COUNT, len(texts) / 2)
    )


def has_values(column: pd.Series) -> bool:
    """Return whether any cell of `column` is not missing. The label "None" is a value."""
    if (values := cast_to_float(column)) is not None:
        return not np.isnan(values).all()
    missing_markers = MISSING_MARKERS - {"none"}
    return any(
        str(cell).strip().casefold() not in missing_markers
        for cells in (column.iloc[:_LEADING_ROW_COUNT], column)  # the leading rows usually suffice
        for cell in factorize_column(cells)[1]
    )
