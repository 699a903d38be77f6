"""The reader of delimited text files, such as CSV and TSV."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from catebench.core.errors import CatebenchError
from catebench.tabular.decimals import convert_numbers, get_data_buffer
from catebench.tabular.formats import (
    DELIMITERS,
    HEADER_SEARCH_ROW_COUNT,
    ColumnRequest,
    FileReader,
    HeaderScore,
    find_header,
)
from catebench.tabular.totals import TOTAL_LABEL_COLUMN_COUNT, check_total_labels


class _HeaderCandidate(NamedTuple):
    """The header that one delimiter yields."""

    score: HeaderScore
    delimiter: str
    rows: list[list[str]]  # the header, then the rows after it
    line_count: int  # the lines up to the end of the header; a quoted cell can span several


def _parse_header(lines: list[str], delimiter: str, expected_names: Collection[str]) -> _HeaderCandidate:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    line_counts = []
    for row in reader:
        rows.append([cell.strip() for cell in row])
        line_counts.append(reader.line_num)
    score, header_index = find_header(rows, expected_names)
    return _HeaderCandidate(score, delimiter, rows[header_index:], line_counts[header_index] if rows else 0)


def _strip_whitespace(cells: pa.Array) -> pa.Array:
    # Most columns need no copy. Non-ASCII bytes, which may be whitespace, are negative as int8.
    if get_data_buffer(cells).view(np.int8).min(initial=127) > ord(" "):
        return cells
    return pc.utf8_trim_whitespace(cells)


def _drop_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty_mask = pa.repeat(True, len(batch))
    for cells in batch.columns:
        empty_mask = pc.and_(empty_mask, pc.equal(_strip_whitespace(cells), ""))
        if not empty_mask.true_count:
            return batch
    return batch.filter(pc.invert(empty_mask))


class DelimitedReader(FileReader):
    """Reads delimited text, which may be compressed and may have title lines before the header."""

    format_name = "delimited text"

    def read_header(self, expected_names: Collection[str]) -> None:
        """Choose the delimiter that yields the best header."""
        self.encoding = self.dialect.encoding or "utf-8-sig"
        with io.TextIOWrapper(pa.input_stream(self.path), self.encoding, newline="") as file:
            lines = [line.removeprefix("\ufeff") for line in islice(file, HEADER_SEARCH_ROW_COUNT)]
        if any("\0" in line for line in lines):
            raise UnicodeError("it contains NUL characters")
        # The comma is always a candidate, for a file with a single column.
        delimiter_names = [name for name, text in DELIMITERS.items() if name == "comma" or text in "".join(lines)]
        if self.dialect.delimiter:
            delimiter_names = [self.dialect.delimiter]
        candidates = [_parse_header(lines, DELIMITERS[name], expected_names) for name in delimiter_names]
        header = max(candidates, key=lambda candidate: candidate.score)
        self.set_header(header.rows, header.score, expected_names)
        self.delimiter = header.delimiter
        self.header_line_count = header.line_count
        first_row = next((row for row in header.rows[1:] if any(row)), [])
        self.has_rows = bool(first_row) or len(lines) == HEADER_SEARCH_ROW_COUNT
        self.column_count = len(header.rows[0])
        if not any(first_row[self.column_count :]):  # some programs end every row but the header with a delimiter
            self.column_count = max(self.column_count, len(first_row))
        self.has_space_before_quotes = any(f'{self.delimiter} "' in line for line in lines[self.header_line_count :])

    def read_columns(self, request: ColumnRequest) -> pd.DataFrame:
        """Read the columns as strings, then convert the numeric ones."""
        index_by_name = request.index_by_name
        chunks: dict[str, list[pa.Array]] = {name: [] for name in index_by_name}
        row_count = 0
        for batch in self._iter_batches():
            self._check_quotes(batch, row_count)
            batch = _drop_empty_rows(batch)
            for cells in batch.columns[:TOTAL_LABEL_COLUMN_COUNT]:
                check_total_labels(cells, row_count, str(self.path))
            row_count += len(batch)
            self.check_size(row_count, len(index_by_name))
            for name, column_index in index_by_name.items():
                cells = _strip_whitespace(batch[column_index])
                if self.has_space_before_quotes:
                    cells = pc.replace_substring_regex(cells, '^"(.*)"$', r"\1")
                chunks[name].append(cells)
        if not index_by_name:
            return pd.DataFrame(index=range(row_count))
        # `pop` leaves one reference per column, so that `convert_numbers` frees its text.
        label_columns = {name: pa.chunked_array(chunks.pop(name), pa.string()) for name in index_by_name}
        other_columns = {name: label_columns.pop(name) for name in index_by_name if name not in request.label_names}
        default_mark = None if self.delimiter == ";" else "."  # semicolons usually accompany decimal commas
        convert_numbers(other_columns, self.dialect.decimal_mark, default_mark, str(self.path))
        return pa.table(label_columns | other_columns).to_pandas(split_blocks=True)

    def _iter_batches(self) -> Iterator[pa.RecordBatch]:
        if not self.has_rows:
            return
        invalid_rows = []

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.delimiter, "").strip():
                return "skip"
            invalid_rows.append(row)
            return "error"

        column_names = [str(index) for index in range(self.column_count)]
        try:
            yield from pyarrow.csv.open_csv(
                self.path,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=2**23,
                    skip_rows=self.header_line_count,
                    column_names=column_names,
                    encoding=self.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if invalid_rows:
                row = invalid_rows[0]
                raise CatebenchError(
                    f"row {row.number} of {self.path} has {row.actual_columns} cells where the header has "
                    f"{len(self.names)}"
                ) from None  # Arrow's message quotes the row
            if "UTF8" in str(error):
                raise UnicodeError("it contains invalid bytes") from None
            raise

    def _check_quotes(self, batch: pa.RecordBatch, row_offset: int) -> None:
        """Reject an unbalanced quotation mark, after which the parser silently reads whole rows as one cell."""
        row_pattern = rf"[\r\n]([^\r\n]*[{self.delimiter}]){{{min(self.column_count - 1, 100)}}}"
        for cells in batch.columns:
            buffer = get_data_buffer(cells)
            if buffer.size and buffer.min() <= ord("\r"):
                row_index = pc.index(pc.match_substring_regex(cells, row_pattern), True).as_py()
                if row_index >= 0:
                    raise CatebenchError(
                        f"data row {row_offset + row_index + 1} of {self.path} opens a quotation mark that encloses "
                        "the rows after it"
                    )
