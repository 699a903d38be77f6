"""CSV files that a spreadsheet opens without evaluating or misdecoding their text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from catebench.core.files import write_atomically

_FORMULA_PATTERN = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?")
_NON_TEXT_DTYPE_KINDS = "biufmM"


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula. Other values are unchanged."""
    if isinstance(value, str) and _FORMULA_PATTERN.match(value) and not _NUMBER_PATTERN.fullmatch(value):
        return f"'{value}"
    return value


def write_csv(frame: pd.DataFrame, path: Path) -> Path:
    """Write `frame` atomically to `path` in UTF-8, without its index and with formulas escaped, and return `path`.

    A file with non-ASCII text starts with a byte order mark, without which Excel assumes another encoding.
    """
    escaped = frame.copy(deep=False)
    headers = [escape_formula(str(name)) for name in frame.columns]
    is_ascii = all(header.isascii() for header in headers)
    for column_index, dtype in enumerate(frame.dtypes):
        if dtype.kind in _NON_TEXT_DTYPE_KINDS:
            continue
        value_indices, values = pd.factorize(frame.iloc[:, column_index])
        is_ascii = is_ascii and all(str(value).isascii() for value in values)
        # A missing value has index -1, which selects the trailing None.
        escaped_values = pd.Series([*map(escape_formula, values), None], dtype=object).to_numpy()
        escaped.isetitem(column_index, escaped_values[value_indices])
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    with write_atomically(path) as temporary_path:
        # With this line terminator, the writer quotes every cell that contains either of its characters.
        escaped.to_csv(temporary_path, index=False, header=headers, encoding=encoding, lineterminator="\r\n")
    return path
