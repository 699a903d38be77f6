"""Conversion of a column of numbers, booleans, dates or durations to float64."""

import numpy as np
import pandas as pd

from catebench.tabular.text_formats import TextFormat, accepts_plain_numbers, parse_formatted_cells
from catebench.tabular.values import (
    ISO_DATE_PATTERN,
    MISSING_MARKERS,
    SECONDS_PER_DAY,
    RowErrorContext,
    factorize_column,
    format_value,
    parse_number,
)

BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def is_date_column(column: pd.Series, text_format: TextFormat | None = None) -> bool:
    """Return whether the dtype of `column`, or else `text_format` or its first non-missing cell, is a date."""
    if column.dtype.kind in "biufmM":
        return column.dtype.kind == "M"
    if text_format and "date_order" in text_format:
        return cast_to_float(column) is None or column.infer_objects().dtype.kind == "M"
    cells = (str(cell).strip() for cell in factorize_column(column)[1])
    first_cell = next((cell for cell in cells if cell.casefold() not in MISSING_MARKERS), "")
    return bool(ISO_DATE_PATTERN.match(first_cell))


def cast_to_float(column: pd.Series) -> np.ndarray | None:
    """Cast a column with a numeric, datetime or timedelta dtype to float64, times in days. Return None for others."""
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / SECONDS_PER_DAY
    if column.dtype.kind not in "biuf":
        return None
    return column.to_numpy(np.float64, na_value=np.nan)


def read_numbers(
    column: pd.Series, error_context: RowErrorContext, advice: str = "", text_format: TextFormat | None = None
) -> np.ndarray:
    """Cast or parse `column`, rejecting text and infinite values.

    Parameters
    ----------
    column : Series
        Values of any dtype.
    error_context : RowErrorContext
        Locates a rejected cell.
    advice : str
        A suffix for the error message about text.
    text_format : TextFormat, optional
        The format of the cells, if they are amounts or local dates.

    Returns
    -------
    float64 ndarray of shape (row_count,)
        NaN where a value is missing.
    """
    values = cast_to_float(column)
    if values is None or (text_format and not accepts_plain_numbers(text_format)):
        codes, cells = factorize_column(column)
        if text_format:
            parsed_cells = parse_formatted_cells(cells, text_format)
        else:
            parsed_cells = [BOOLEAN_VALUES.get(str(cell).strip().casefold(), parse_number(cell)) for cell in cells]
        text_mask = np.array([*(value is None for value in parsed_cells), False])[codes]
        if text_mask.any():
            text = format_value(column[text_mask].iloc[0])
            expected = "numbers"
            if text_format and "unit" in text_format:
                expected = f"amounts in {format_value(text_format['unit'])}"
            elif text_format:
                expected = "dates in one format"
            cause = f"should hold {expected} but has the text {text}"
            error_context.raise_for_invalid_rows(column, text_mask, cause, advice)
        values = np.array([*parsed_cells, np.nan], np.float64)[codes]
    error_context.raise_for_invalid_rows(column, np.isinf(values), "has an infinite value")
    return values
