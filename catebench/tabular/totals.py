"""Detection of total rows, which a spreadsheet holds beside the rows of individual units."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from catebench.core.errors import CatebenchError
from catebench.tabular.decimals import get_data_buffer
from catebench.tabular.values import RowErrorContext, format_value

TOTAL_LABEL_COLUMN_COUNT = 3  # the leading columns of a file, in which such a row is labeled

_TOTAL_LABEL_PATTERN = r"(?i)^\s*((grand |sub-?)?totals?\b\D*|\D* total|sum|mean|average):?\s*$"
_ADVICE = ": remove total rows, so that each row is one unit"
_MAX_LISTED_ROW_COUNT = 10
_MIN_UNIT_ROW_COUNT = 10
_MIN_GROUP_TERM_COUNT = 3  # of non-zero outcomes that a total adds up
_MIN_TERM_COUNT = 10  # the same over all groups, if several have a total; a single group needs twice as many
_SUM_TOLERANCE = 1e-4  # relative, for a total that was rounded


def check_total_labels(cells: pa.Array, row_offset: int, source_name: str) -> None:
    """Reject a label such as "Total" in a column that otherwise holds identifiers or nothing.

    Parameters
    ----------
    cells : string Array
        Consecutive cells of one column, which the user need not have named.
    row_offset : int
        The number of data rows before `cells`.
    source_name : str
        The file's name in the message.
    """
    if not _may_contain_total_label(cells):
        return
    total_mask = pc.match_substring_regex(cells, _TOTAL_LABEL_PATTERN)
    if not total_mask.true_count:
        return
    other_cells = cells.filter(pc.invert(total_mask))
    if len(other_cells) < max(_MIN_UNIT_ROW_COUNT, 4 * total_mask.true_count):
        return
    other_cells = other_cells.filter(pc.not_equal(other_cells, ""))
    # Beside other categories, as in "Partial" and "Total", the label is a category too.
    identifiers = pc.unique(other_cells.filter(pc.match_substring_regex(other_cells, r"[\d@]")))
    if 2 * len(identifiers) >= len(other_cells):
        row_numbers = (np.flatnonzero(total_mask) + row_offset + 1).tolist()
        rows = _format_list([str(number) for number in row_numbers])
        noun = "data rows" if len(row_numbers) > 1 else "data row"
        raise CatebenchError(f"{source_name} has the label of a total row at {noun} {rows}{_ADVICE}")


def check_total_outcomes(
    column: pd.Series, y: np.ndarray, groupings: list[np.ndarray], error_context: RowErrorContext
) -> None:
    """Reject the first or last rows of groups, if their outcomes are the sums of their groups' other rows.

    Parameters
    ----------
    column : Series
        The outcome column, for the message.
    y : float64 ndarray of shape (row_count,)
        Its unscaled values.
    groupings : list of int ndarray of shape (row_count,)
        Each row's non-negative group index, for each grouping that may have totals.
    error_context : RowErrorContext
        Locates the rows.
    """
    magnitudes = np.abs(y)
    for group in groupings:
        sums = np.bincount(group, y)
        candidate_rows = np.flatnonzero(magnitudes >= np.abs(sums[sums != 0]).min(initial=np.inf) / 2.1)
        residuals = 2 * y[candidate_rows] - sums[group[candidate_rows]]
        candidate_rows = candidate_rows[np.abs(residuals) < _SUM_TOLERANCE * magnitudes[candidate_rows]]
        # In a few of many groups, the equality is a coincidence.
        min_total_count = np.count_nonzero(sums) / 2
        if len(candidate_rows) < max(min_total_count, 1):
            continue
        term_counts = _count_total_terms(magnitudes, group, candidate_rows)
        total_rows = candidate_rows[term_counts > 0]
        min_term_count = _MIN_TERM_COUNT if len(total_rows) > 1 else 2 * _MIN_TERM_COUNT
        if len(total_rows) >= min_total_count and term_counts.sum() >= min_term_count:
            rows = _format_list([error_context.describe_row(column, row_index) for row_index in total_rows])
            raise CatebenchError(f"column {format_value(column.name)} holds the total of other rows at {rows}{_ADVICE}")


def _may_contain_total_label(cells: pa.Array) -> bool:
    """Search the array's bytes, which is much faster than matching each cell."""
    buffer = get_data_buffer(cells)
    if buffer.max(initial=0) < ord("A"):
        return False
    text = (buffer | 0x20).tobytes()  # ASCII lowercase
    # The search for a word's last letter is the fastest, and usually fails in a column of identifiers.
    return any(word[-1] in text and word in text for word in (b"total", b"sum", b"mean", b"average"))


def _count_total_terms(magnitudes: np.ndarray, group: np.ndarray, candidate_rows: np.ndarray) -> np.ndarray:
    """Count the non-zero terms of each candidate's sum, or give 0 unless it is a strict maximum at its group's end."""
    is_candidate = np.zeros(len(group), bool)
    is_candidate[candidate_rows] = True
    other_magnitudes = np.where(is_candidate, 0, magnitudes)
    other_maxima = np.zeros(group.max() + 1)
    np.maximum.at(other_maxima, group, other_magnitudes)
    group_labels = pd.Series(group)
    is_boundary = ~(group_labels.duplicated(keep="first") & group_labels.duplicated(keep="last")).to_numpy()
    candidate_groups = group[candidate_rows]
    term_counts = np.bincount(group, other_magnitudes > 0)[candidate_groups]
    is_total = (
        is_boundary[candidate_rows]
        & (np.bincount(candidate_groups)[candidate_groups] == 1)
        & (magnitudes[candidate_rows] > other_maxima[candidate_groups])
        & (term_counts >= _MIN_GROUP_TERM_COUNT)
    )
    return np.where(is_total, term_counts, 0)


def _format_list(items: list[str]) -> str:
    text = ", ".join(items[:_MAX_LISTED_ROW_COUNT])
    return text if len(items) <= _MAX_LISTED_ROW_COUNT else f"{text} and {len(items) - _MAX_LISTED_ROW_COUNT:,} more"
