"""Parsing of numbers in a text file, which may use a decimal point or comma and may group thousands.

Most numbers have only one valid parse, which determines the file's decimal mark. An ambiguous number, such as 1,234,
is parsed with that mark, and is rejected if no other cell determines it.
"""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catebench.core.parallel import MIN_ROWS_FOR_THREADS, map_in_threads
from catebench.tabular.errors import AmbiguousFormatError
from catebench.tabular.values import MISSING_MARKERS, format_value

_THOUSANDS_SEPARATOR_BY_MARK = {".": ",", ",": "."}
_UNAMBIGUOUS_SEPARATORS = " '\u2019\u00a0\u202f"  # spaces and apostrophes, which are never decimal marks
# Matches a point that cannot be a thousands separator.
_DECIMAL_POINT_PATTERN = re.compile(r"[-+]?(?![1-9]\d{0,2}\.\d{3}(?!\d))\d*\.\d")
_PLAIN_INTEGER_PATTERN = re.compile(r"-?\d+")
_LEADING_ROW_COUNT = 100
_MIN_GROUPED_CELL_COUNT = 3
_CONCLUSIVE_GROUPED_CELL_COUNT = 50


class DecimalMarkEvidence(NamedTuple):
    """What one numeric column shows about its decimal mark."""

    example_by_mark: dict[str, str]  # a cell that is valid only with that decimal mark
    ambiguous_example: str | None  # a cell that is valid with either mark, with different values
    suggests_grouping: bool = False  # whether the ambiguous cells continue the column's integers past 999


def _match_numbers(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Return a mask of the cells that are valid numbers with the decimal mark `mark`."""
    separator = _THOUSANDS_SEPARATOR_BY_MARK[mark]
    integer = rf"\d+|[1-9]\d{{0,2}}([{separator}]\d{{3}})+|[1-9]\d{{0,2}}([{_UNAMBIGUOUS_SEPARATORS}]\d{{3}})+"
    return pc.match_substring_regex(cells, rf"^[-+\x{{2212}}]?(({integer})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$")


def _match_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_MARKERS))


def get_data_buffer(cells: pa.Array) -> np.ndarray:
    """Return the bytes of the string array `cells` as a uint8 array, without a copy."""
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)


def _try_cast_to_float(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    # A failing cast is several times slower than a successful one, so the leading cells select the first attempt.
    if not pc.any(_match_missing(cells[:_LEADING_ROW_COUNT])).as_py():
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        return pc.if_else(_match_missing(cells), None, cells).cast(pa.float64())
    return None


def collect_evidence(column: pa.ChunkedArray) -> DecimalMarkEvidence | None:
    """Inspect the strings in `column`. Return None for labels, where at most half of the distinct cells are numbers."""
    cells = pc.unique(column)
    cells = cells.filter(pc.invert(_match_missing(cells)))
    point_mask = _match_numbers(cells, ".")
    comma_mask = _match_numbers(cells, ",")
    if 2 * len(cells.filter(pc.or_(point_mask, comma_mask))) <= len(cells):
        return None
    cells_by_mark = {
        ".": cells.filter(pc.and_not(point_mask, comma_mask)),
        ",": cells.filter(pc.and_not(comma_mask, point_mask)),
    }
    example_by_mark = {mark: examples[0].as_py() for mark, examples in cells_by_mark.items() if len(examples)}
    ambiguous_cells = cells.filter(pc.and_(pc.and_(point_mask, comma_mask), pc.match_substring_regex(cells, "[.,]")))
    return DecimalMarkEvidence(
        example_by_mark,
        ambiguous_cells[0].as_py() if len(ambiguous_cells) else None,
        not example_by_mark and _suggests_grouping(cells, ambiguous_cells),
    )


def _suggests_grouping(cells: pa.Array, ambiguous_cells: pa.Array) -> bool:
    """Return whether a column looks like 870, 950, 1.020, 1.130 rather than like decimals.

    Decimals with three places rarely accompany integers, except as imputed means, which lie among those integers.
    """
    if len(ambiguous_cells) < _MIN_GROUPED_CELL_COUNT:
        return False
    integers = cells.filter(pc.match_substring_regex(cells, r"^-?[1-9]\d*$")).cast(pa.float64()).to_numpy()
    if not len(integers) or np.abs(integers).max() >= 1000:
        return False
    leading_groups = pc.replace_substring_regex(ambiguous_cells, r"^\D*(\d+).*", r"\1").cast(pa.float64()).to_numpy()
    return len(ambiguous_cells) >= _CONCLUSIVE_GROUPED_CELL_COUNT or bool(
        np.median(np.abs(integers)) > 2 * (np.median(leading_groups) + 1)
    )


def choose_decimal_mark(
    evidence: DecimalMarkEvidence, known_marks: set[str], source_name: str, default_mark: str | None
) -> str:
    """Return a column's decimal mark, or raise `AmbiguousFormatError` if it is undetermined.

    Parameters
    ----------
    evidence : DecimalMarkEvidence
        From the column's own cells, which take precedence.
    known_marks : set of str
        The decimal marks of its context, such as the file's other columns.
    source_name : str
        The column's name in the message.
    default_mark : {"."} or None
        Applies if there is no other evidence, and the ambiguous cells contain this mark.
    """
    advice = "set dgp.decimal (or --decimal) to point or comma, or write plain numbers"
    if len(evidence.example_by_mark) > 1:
        examples = " and ".join(map(format_value, evidence.example_by_mark.values()))
        raise AmbiguousFormatError(f"{source_name} mixes decimal points and commas, as in {examples}: {advice}")
    if evidence.example_by_mark or evidence.ambiguous_example is None:
        return next(iter(evidence.example_by_mark), ".")
    used_mark = "," if "," in evidence.ambiguous_example else "."
    candidate_marks = known_marks or {used_mark} & {default_mark}
    if len(candidate_marks) == 1 and not (evidence.suggests_grouping and used_mark in candidate_marks):
        return min(candidate_marks)
    example = format_value(evidence.ambiguous_example)
    raise AmbiguousFormatError(
        f"{source_name} has {example}, whose mark may be a decimal mark or may group thousands: {advice}"
    )


def parse_with_mark(column: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Return floats or, if a cell is not a number, normalized strings so that the schema can report that cell."""
    separators = _THOUSANDS_SEPARATOR_BY_MARK[mark] + _UNAMBIGUOUS_SEPARATORS
    normalized = pc.replace_substring_regex(column, f"[{separators}]", "")
    normalized = pc.replace_substring(normalized, mark, ".")
    normalized = pc.replace_substring(normalized, "\N{MINUS SIGN}", "-")
    column = pc.if_else(_match_numbers(column, mark), normalized, column)
    floats = _try_cast_to_float(column)
    return column if floats is None else floats


def _contains_point(column: pa.ChunkedArray) -> bool:
    return any((get_data_buffer(chunk) == ord(".")).any() for chunk in column.chunks)


def convert_numbers(
    columns: dict[str, pa.ChunkedArray], decimal_mark: str | None, default_mark: str | None, source_name: str
) -> None:
    """Convert the numeric columns among `columns` to float64.

    Parameters
    ----------
    columns : dict of str to ChunkedArray
        String columns by name. Modified in place, so that each column's text is freed as soon as it is converted.
    decimal_mark : {".", ","} or None
        None infers the mark from the cells.
    default_mark : {"."} or None
        As in `choose_decimal_mark`.
    source_name : str
        The file's name in error messages.
    """

    def inspect_column(name: str) -> DecimalMarkEvidence | None:
        # Fast paths for plain numbers with a decimal point and for integers, which Arrow casts directly.
        leading_cells = columns[name][:_LEADING_ROW_COUNT].to_pylist()
        point_example = next(filter(_DECIMAL_POINT_PATTERN.match, leading_cells), None)
        if point_example:
            is_plain = decimal_mark != ","
        else:
            is_plain = all(map(_PLAIN_INTEGER_PATTERN.fullmatch, filter(None, leading_cells)))
            is_plain = is_plain and any(leading_cells) and not _contains_point(columns[name])
        if is_plain and (floats := _try_cast_to_float(columns[name])) is not None:
            columns[name] = floats
            return DecimalMarkEvidence({".": point_example} if point_example else {}, None)
        return collect_evidence(columns[name])

    def convert_column(name: str) -> None:
        evidence = evidence_by_name[name]
        if evidence is None or columns[name].type == pa.float64():
            return
        column_name = f"column {format_value(name)} of {source_name}"
        mark = decimal_mark or choose_decimal_mark(evidence, file_marks, column_name, default_mark)
        has_marks = evidence.example_by_mark or evidence.ambiguous_example
        floats = None if has_marks else _try_cast_to_float(columns[name])
        columns[name] = parse_with_mark(columns[name], mark) if floats is None else floats

    names = list(columns)
    parallel = any(len(column) > MIN_ROWS_FOR_THREADS for column in columns.values())
    evidence_by_name = dict(zip(names, map_in_threads(inspect_column, names, parallel), strict=True))
    file_marks = {mark for evidence in evidence_by_name.values() if evidence for mark in evidence.example_by_mark}
    map_in_threads(convert_column, names, parallel)
