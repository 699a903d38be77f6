"""Inference and application of the format of a column that holds amounts or dates as text."""

import math
from collections import Counter
from typing import Any, TypedDict

import pyarrow as pa

from catebench.tabular.amounts import implies_decimal_point, is_currency, is_multiplier, split_amount
from catebench.tabular.dates import DATE_ORDERS, parse_date
from catebench.tabular.decimals import choose_decimal_mark, collect_evidence, parse_with_mark
from catebench.tabular.errors import AmbiguousFormatError
from catebench.tabular.values import ISO_DATE_PATTERN, format_label, format_value, parse_number

MAX_FORMATTED_LABEL_COUNT = 12  # up to this count, values such as 18-24 or 10k are more likely labels than amounts


class TextFormat(TypedDict, total=False):
    """Either the `date_order` of `parse_date`, or the `unit` and `decimal_mark` of amounts. Stored with the model."""

    date_order: str | None
    unit: str
    decimal_mark: str


def infer_text_format(texts: list[str], column_name: Any, decimal_mark: str | None) -> TextFormat | None:
    """Find the format of most of `texts` or, if they are few, of all.

    Parameters
    ----------
    texts : list of str
        A column's distinct cells that are not plain numbers, ISO dates or missing, with normalized whitespace.
    column_name : str
        For error messages.
    decimal_mark : {".", ","} or None
        None infers the mark of amounts from the cells.

    Returns
    -------
    TextFormat or None
        None if the cells are neither dates nor amounts.

    Raises
    ------
    AmbiguousFormatError
        If two formats fit equally well.
    """
    min_count = max(len(texts), 1) if len(texts) <= MAX_FORMATTED_LABEL_COUNT else len(texts) // 2 + 1
    date_format = _infer_date_format(texts, min_count, column_name)
    return date_format or _infer_amount_format(texts, min_count, column_name, decimal_mark)


def parse_formatted_cells(cells: list, text_format: TextFormat) -> list[float | None]:
    """Parse `cells` like `parse_number`, but in `text_format`. A cell in any other format gives None."""
    values = [parse_number(cell) for cell in cells]
    if "date_order" not in text_format:
        return _parse_amounts(cells, values, text_format)
    for index, cell in enumerate(cells):
        if not _is_missing(values[index]) and not ISO_DATE_PATTERN.match(text := format_label(cell)):
            values[index] = parse_date(text, text_format["date_order"])
    return values


def accepts_plain_numbers(text_format: TextFormat) -> bool:
    """Return whether a column of numbers without a unit is certain to have the scale of `text_format`."""
    return not is_multiplier(text_format.get("unit", ""))


def _is_missing(value: float | None) -> bool:
    return value is not None and math.isnan(value)


def _infer_date_format(texts: list[str], min_count: int, column_name: Any) -> TextFormat | None:
    valid_counts = {
        date_order: sum(parse_date(text, date_order) is not None for text in texts)
        for date_order in (None, *DATE_ORDERS)
    }
    max_count = max(valid_counts.values())
    if max_count < min_count:
        return None
    best_orders = [date_order for date_order, count in valid_counts.items() if count == max_count]
    if best_orders == list(DATE_ORDERS):
        example = format_value(texts[0])
        raise AmbiguousFormatError(
            f"column {format_value(column_name)} has dates such as {example}, whose day may be first or second: "
            "write them like 2024-12-31"
        )
    return TextFormat(date_order=best_orders[0])


def _infer_amount_format(
    texts: list[str], min_count: int, column_name: Any, decimal_mark: str | None
) -> TextFormat | None:
    amounts = [amount for amount in map(split_amount, texts) if amount and amount.unit]
    if len(amounts) < min_count:
        return None
    unit, unit_count = Counter(amount.unit for amount in amounts).most_common(1)[0]
    if len(texts) <= MAX_FORMATTED_LABEL_COUNT and not is_currency(unit):
        return None
    # Amounts in several currencies are not labels: parsing then reports the first cell in another currency.
    if unit_count < min_count and not (is_currency(unit) and len(texts) > MAX_FORMATTED_LABEL_COUNT):
        return None
    evidence = collect_evidence(pa.chunked_array([[amount.number for amount in amounts]]))
    if evidence is None:
        return None
    known_marks = {"."} if implies_decimal_point(unit) else set()
    source_name = f"column {format_value(column_name)}"
    mark = decimal_mark or choose_decimal_mark(evidence, known_marks, source_name, default_mark=None)
    return TextFormat(unit=unit, decimal_mark=mark)


def _parse_amounts(cells: list, plain_values: list[float | None], text_format: TextFormat) -> list[float | None]:
    if None not in plain_values and accepts_plain_numbers(text_format):
        return plain_values
    # Among amounts, only a currency is commonly omitted.
    valid_units = (text_format["unit"], "") if is_currency(text_format["unit"]) else (text_format["unit"],)
    values: list[float | None] = []
    number_by_index = {}
    for index, (cell, plain_value) in enumerate(zip(cells, plain_values, strict=True)):
        is_typed_amount = not isinstance(cell, str) and "" in valid_units
        values.append(plain_value if is_typed_amount or plain_value == 0 or _is_missing(plain_value) else None)
        if values[-1] is None and (amount := split_amount(format_label(cell))) and amount.unit in valid_units:
            number_by_index[index] = amount.number
    numbers = pa.chunked_array([list(number_by_index.values())], pa.string())
    # New rows may come from a file with the other decimal mark.
    evidence = collect_evidence(numbers)
    marks = list(evidence.example_by_mark) if evidence else []
    mark = marks[0] if len(marks) == 1 else text_format["decimal_mark"]
    for index, number in zip(number_by_index, parse_with_mark(numbers, mark).to_pylist(), strict=True):
        values[index] = parse_number(number)
    return values
