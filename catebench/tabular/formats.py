"""What the readers of all file formats share: the dialect, header detection and the base class."""

import codecs
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from catebench.core.errors import CatebenchError
from catebench.tabular.limits import check_limit
from catebench.tabular.values import format_values, get_name_key, parse_number

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
DECIMAL_MARKS = {"point": ".", "comma": ","}
HEADER_SEARCH_ROW_COUNT = 50


@dataclass(frozen=True)
class Dialect:
    """Format options that a file may not declare. None infers an option from the file.

    Parameters
    ----------
    encoding : str, optional
        The text encoding. None is UTF-8.
    delimiter : str, optional
        A key of `DELIMITERS`.
    decimal : str, optional
        A key of `DECIMAL_MARKS`.
    sheet : str, optional
        The name of an Excel sheet.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise CatebenchError(
                f"encoding {self.encoding!r} is unknown: use a name such as cp1252 or utf-16"
            ) from None

    @property
    def decimal_mark(self) -> str | None:
        """The character that `decimal` names."""
        return DECIMAL_MARKS.get(self.decimal or "")


class ColumnRequest(NamedTuple):
    """The columns to read from one file.

    Attributes
    ----------
    index_by_name : dict of str to int
        Maps each column name of the result to its index in the file's header.
    label_names : collection of str
        The columns that are not converted to floats, even if they look numeric.
    number_names : collection of str
        The columns that are read as stored numbers, even if all their values have labels.
    """

    index_by_name: dict[str, int]
    label_names: Collection[str]
    number_names: Collection[str]


class HeaderScore(NamedTuple):
    """How well a row qualifies as the header. Scores compare lexicographically."""

    match_count: int  # the number of expected names in the row
    width: int  # the number of non-empty cells, capped at the most frequent such number


def find_header(rows: list[list[str]], expected_names: Collection[str]) -> tuple[HeaderScore, int]:
    """Return the score and the index of the header among `rows`.

    The header is the first row with the most `expected_names`. Ties go to a row of text, then to one that is as wide as
    most rows.
    """
    if not rows:
        return HeaderScore(0, 0), 0
    expected_keys = {get_name_key(name) for name in expected_names}
    widths = [sum(map(bool, row)) for row in rows]
    width_counts = Counter(filter(None, widths))
    modal_width = max(width_counts, key=lambda width: (width_counts[width], width), default=0)
    scores = [
        HeaderScore(len(expected_keys & set(map(get_name_key, row))), min(width, modal_width))
        for row, width in zip(rows, widths, strict=True)
    ]
    max_match_count = max(scores).match_count
    header_index = max(
        (index for index, score in enumerate(scores) if score.match_count == max_match_count),
        key=lambda index: (2 * widths[index] > modal_width and not any(map(_is_number, rows[index])), scores[index]),
    )
    return scores[header_index], header_index


def _is_number(cell: str) -> bool:
    return pd.notna(parse_number(cell.replace(",", ".")))


def _resembles_data(row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` has a number, repeats a cell of its column, or was not split by the delimiter."""
    cells = {(index, cell) for index, cell in enumerate(row) if cell}
    return (
        len(cells) == 1
        or any(map(_is_number, row))
        or any(not cells.isdisjoint(enumerate(later_row)) for later_row in later_rows)
    )


class FileReader(ABC):
    """Reads one file's header on construction, and its columns on demand.

    Parameters
    ----------
    path : Path
        The file.
    expected_names : collection of str
        Column names that identify the header row.
    dialect : Dialect
        The format options.

    Attributes
    ----------
    names : list of str
        The column names, stripped of surrounding whitespace. Empty if none was expected and no row resembles a header.
    notices : list of str
        Messages of `read_columns` about columns that may not have been read as intended.
    """

    format_name: str  # in error messages, with its article
    names: list[str]

    def __init__(self, path: Path, expected_names: Collection[str], dialect: Dialect) -> None:
        self.path = path
        self.dialect = dialect
        self.notices: list[str] = []
        self.read_header(expected_names)

    @abstractmethod
    def read_header(self, expected_names: Collection[str]) -> None:
        """Locate the header and set `names`."""

    @abstractmethod
    def read_columns(self, request: ColumnRequest) -> pd.DataFrame:
        """Read a subset of the columns."""

    def set_header(self, rows: list[list[str]], score: HeaderScore, expected_names: Collection[str]) -> None:
        """Set `names` to the first of `rows`, which `find_header` chose with `score`, unless it may be a data row.

        Error messages list `names`, so they must never be a row's cells. One matching name proves nothing, because a
        column named "treatment" may also hold that label.
        """
        if not score.width:
            raise CatebenchError(f"{self.path} is empty")
        is_identified = score.match_count >= (2 if len(set(expected_names)) > 1 else 1)
        self.names = rows[0] if is_identified or not _resembles_data(rows[0], rows[1:]) else []
        if expected_names and not self.names:
            raise CatebenchError(
                f"no row holds the named columns {format_values(dict.fromkeys(expected_names))} among the first "
                f"{HEADER_SEARCH_ROW_COUNT} of {self.path}: add a header row, or correct the names"
            )

    def check_size(self, row_count: int, column_count: int) -> None:
        """Raise `CatebenchError` if the table exceeds the row or cell limit."""
        check_limit("rows", row_count, str(self.path))
        check_limit("cells", row_count * column_count, str(self.path))
