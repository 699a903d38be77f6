"""The reader of Excel workbooks."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from catebench.core.errors import CatebenchError
from catebench.tabular.decimals import convert_numbers
from catebench.tabular.formats import HEADER_SEARCH_ROW_COUNT, ColumnRequest, FileReader, find_header
from catebench.tabular.totals import TOTAL_LABEL_COLUMN_COUNT, check_total_labels
from catebench.tabular.values import format_value, format_values


def _format_cell(value: Any) -> str:
    return "" if pd.isna(value) else str(value).strip()


def _read_sheet(workbook: pd.ExcelFile, sheet_name: Any, max_row_count: int | None = None) -> pd.DataFrame:
    return pd.read_excel(
        workbook, sheet_name, header=None, dtype=object, keep_default_na=False, na_values=[""], nrows=max_row_count
    )


def _restore_large_float(value: Any) -> Any:
    """Excel stores every number as a float. As an integer, which pandas returns, a rounded one would look exact."""
    return float(value) if isinstance(value, int) and abs(value) >= 2**53 else value


class ExcelReader(FileReader):
    """Reads one sheet of an ``.xlsx`` or ``.xls`` workbook."""

    format_name = "an Excel workbook"

    def read_header(self, expected_names: Collection[str]) -> None:
        """Choose the sheet with the best header, unless the dialect names one."""
        with pd.ExcelFile(self.path, engine="calamine") as workbook:
            sheet_names = [name for name in workbook.sheet_names if self.dialect.sheet in (None, name)]
            if not sheet_names:
                raise CatebenchError(
                    f"{self.path} has no sheet {format_value(self.dialect.sheet)}: "
                    f"choose from {format_values(workbook.sheet_names)}"
                )
            leading_rows = {
                name: _read_sheet(workbook, name, HEADER_SEARCH_ROW_COUNT).map(_format_cell).to_numpy().tolist()
                for name in sheet_names
            }
        headers = {name: find_header(rows, expected_names) for name, rows in leading_rows.items()}
        self.sheet_name = max(headers, key=lambda name: headers[name][0])
        best_score, self.header_index = headers[self.sheet_name]
        self.set_header(leading_rows[self.sheet_name][self.header_index :], best_score, expected_names)
        tied_sheets = [name for name, (score, _) in headers.items() if score.match_count == best_score.match_count]
        if best_score.match_count and len(tied_sheets) > 1:
            raise CatebenchError(
                f"{self.path} has these columns on the sheets {format_values(tied_sheets)}: "
                "choose with dgp.sheet (or --sheet)"
            )

    def read_columns(self, request: ColumnRequest) -> pd.DataFrame:
        """Read the columns with dtype object, without the empty rows."""
        with pd.ExcelFile(self.path, engine="calamine") as workbook:
            sheet = _read_sheet(workbook, self.sheet_name).iloc[self.header_index + 1 :]
        if len(sheet):
            sheet = sheet[[any(map(_format_cell, row)) for row in sheet.itertuples(index=False)]]
        for _, cells in sheet.dropna(axis=1, how="all").iloc[:, :TOTAL_LABEL_COLUMN_COUNT].items():
            check_total_labels(pa.array(map(_format_cell, cells), pa.string()), 0, str(self.path))
        columns = {
            name: np.array([_restore_large_float(cell) for cell in sheet.iloc[:, index]], object)
            for name, index in request.index_by_name.items()
        }
        self._convert_text_numbers({name: cells for name, cells in columns.items() if name not in request.label_names})
        return pd.DataFrame(columns, index=range(len(sheet)), dtype=object)

    def _convert_text_numbers(self, columns: dict[str, np.ndarray]) -> None:
        """Parse in place the numbers that are stored as text, as in a CSV file. Typed integers count as evidence."""
        masks = {
            name: np.array([type(cell) in (str, int) for cell in cells])
            for name, cells in columns.items()
            if any(isinstance(cell, str) for cell in cells)
        }
        texts = {name: pa.chunked_array([list(map(_format_cell, columns[name][mask]))]) for name, mask in masks.items()}
        convert_numbers(texts, self.dialect.decimal_mark, ".", str(self.path))
        for name, mask in masks.items():
            columns[name][mask] = texts[name].to_pylist()
