"""Reading one or more files into a single table, indexed by (file, row)."""

import filecmp
import glob
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from catebench.core.errors import CatebenchError
from catebench.tabular.binary_formats import ParquetReader, SPSSReader, StataReader
from catebench.tabular.delimited import DelimitedReader
from catebench.tabular.excel import ExcelReader
from catebench.tabular.formats import ColumnRequest, Dialect, FileReader
from catebench.tabular.limits import check_limit
from catebench.tabular.values import check_unique_names, find_columns, format_value, format_values, get_name_key

_READER_BY_SUFFIX: dict[str, type[FileReader]] = {
    ".parquet": ParquetReader,
    ".pq": ParquetReader,
    ".dta": StataReader,
    ".sav": SPSSReader,
    ".zsav": SPSSReader,
    ".xls": ExcelReader,
    ".xlsx": ExcelReader,
    ".xlsm": ExcelReader,
}
_UNSUPPORTED_SUFFIXES = (".xlsb", ".ods", ".zip", ".json", ".feather", ".pkl")


def _get_reader_class(path: Path) -> type[FileReader]:
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise CatebenchError(
            f"{path}: {suffix} files are not supported. Save it as CSV, TSV, Parquet, .xlsx, .dta or .sav"
        )
    return _READER_BY_SUFFIX.get(suffix, DelimitedReader)


@contextmanager
def _translate_read_errors(path: Path, dialect: Dialect) -> Iterator[None]:
    try:
        yield
    except (CatebenchError, MemoryError):
        raise
    except Exception as error:  # the formats' libraries share no exception type, and their messages may quote cells
        reader_class = _get_reader_class(path)
        if isinstance(error, UnicodeError) and reader_class is DelimitedReader:
            raise CatebenchError(
                f"{path} is not {dialect.encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}): set its "
                "encoding with dgp.encoding (or --encoding), such as cp1252 for Western Windows or utf-16"
            ) from None
        cause = f"it is damaged, or is not {reader_class.format_name} ({type(error).__name__})"
        if isinstance(error, OSError) and error.errno:
            cause = os.strerror(error.errno)
        raise CatebenchError(f"{path} cannot be read: {cause}") from None


def _expand_patterns(patterns: Sequence[str | Path]) -> list[Path]:
    paths = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        matches = [path] if path.exists() else [Path(match) for match in sorted(glob.glob(str(path)))]
        if not matches:
            raise CatebenchError(f"there is no file {path}")
        if not all(match.is_file() for match in matches):
            raise CatebenchError(f"{path} is not a file")
        paths += matches
    if len({path.resolve() for path in paths}) < len(paths):
        raise CatebenchError(f"a file is named twice, so its rows would count twice: {format_values(paths)}")
    paths_by_size: dict[int, list[Path]] = {}
    for path in paths:
        paths_by_size.setdefault(path.stat().st_size, []).append(path)
    for first, second in (pair for group in paths_by_size.values() for pair in combinations(group, 2)):
        if filecmp.cmp(first, second, shallow=False):
            raise CatebenchError(f"{second} is a duplicate of {first}, so its rows would count twice")
    return paths


def _build_row_index(paths: list[Path], row_counts: list[int]) -> pd.MultiIndex:
    return pd.MultiIndex(
        levels=[[str(path) for path in paths], np.arange(1, max(row_counts) + 1)],
        codes=[
            np.repeat(np.arange(len(row_counts)), row_counts),
            np.concatenate([np.arange(row_count) for row_count in row_counts]),
        ],
        names=["file", "row"],
        verify_integrity=False,
    )


def _concatenate_frames(frames: list[pd.DataFrame], label_names: Collection[str]) -> pd.DataFrame:
    """Concatenate the files' rows, without converting one file's integer labels to another file's floats."""
    for name in frames[0]:
        if name in label_names and len({frame[name].dtype for frame in frames}) > 1:
            for frame in frames:
                # Unlike `astype`, this keeps float32 scalars, whose precision `check_exact_identifiers` needs.
                frame[name] = pd.Series(list(frame[name].array), frame.index, dtype=object)
    return pd.concat(frames, ignore_index=True)


class TableFiles:
    """The files of one table. Headers are read on construction, and rows by `read_columns`.

    Parameters
    ----------
    patterns : sequence of str or Path
        Paths or glob patterns.
    expected_names : collection of str
        Column names that identify each file's header row.
    dialect : Dialect
        The format options of all files.

    Attributes
    ----------
    paths : list of Path
        The files that `patterns` match.
    """

    def __init__(self, patterns: Sequence[str | Path], expected_names: Collection[str], dialect: Dialect) -> None:
        self.paths = _expand_patterns(patterns)
        self.dialect = dialect
        self.readers: list[FileReader] = []
        for path in self.paths:
            with _translate_read_errors(path, dialect):
                reader = _get_reader_class(path)(path, expected_names, dialect)
            check_unique_names(reader.names, str(path))
            self.readers.append(reader)

    @property
    def names(self) -> list[str]:
        """The column names of all files, each spelled as in the first file that has it."""
        names = list(filter(None, self.readers[0].names))
        for reader in self.readers[1:]:
            known_keys = set(map(get_name_key, names))
            names += [name for name in reader.names if name and get_name_key(name) not in known_keys]
        return names

    @property
    def notices(self) -> list[str]:
        """Messages of `read_columns` about columns that may not have been read as intended."""
        return list(dict.fromkeys(notice for reader in self.readers for notice in reader.notices))

    def has_column(self, name: str) -> bool:
        """Return whether any file has a column with the same `get_name_key` as `name`."""
        return get_name_key(name) in map(get_name_key, self.names)

    def match_columns(self, patterns: Sequence[str], reserved_names: Collection[str]) -> list[str]:
        """Expand `patterns` to distinct column names. A wildcard such as ``x_*`` does not match `reserved_names`."""
        selected_names: dict[str, str] = {}
        reserved_keys = set(map(get_name_key, reserved_names))
        available_names = sorted(
            (name for name in self.names if get_name_key(name) not in reserved_keys), key=get_name_key
        )
        for pattern in patterns:
            matches = [pattern]
            if not self.has_column(pattern) and set(pattern) & set("*?["):
                matches = [name for name in available_names if fnmatchcase(name.casefold(), pattern.casefold())]
            if not matches:
                raise CatebenchError(
                    f"no column matches {format_value(pattern)}: the columns are {format_values(self.names, 100)}"
                )
            for name in matches:
                selected_names.setdefault(name if name in self.names else get_name_key(name), name)
        return list(selected_names.values())

    def read_columns(
        self, names: Sequence[str], label_names: Collection[str], number_names: Collection[str] = ()
    ) -> pd.DataFrame:
        """Read and concatenate the files, skipping rows in which every cell is empty.

        Parameters
        ----------
        names : sequence of str
            The columns to read, which every file must have.
        label_names, number_names : collection of str
            As in `ColumnRequest`.

        Returns
        -------
        DataFrame
            Indexed by ``file`` and ``row``, the 1-based data row in that file.
        """
        names = list(dict.fromkeys(names))
        indices_per_file = [find_columns(names, reader.names, str(reader.path)) for reader in self.readers]
        frames = []
        for reader, column_indices in zip(self.readers, indices_per_file, strict=True):
            request = ColumnRequest(dict(zip(names, column_indices, strict=True)), label_names, number_names)
            with _translate_read_errors(reader.path, self.dialect):
                frames.append(reader.read_columns(request))
            if not len(frames[-1]):
                raise CatebenchError(f"{reader.path} has a header but no rows")
            check_limit("rows", sum(map(len, frames)))
        pa.default_memory_pool().release_unused()
        index = _build_row_index(self.paths, [len(frame) for frame in frames])
        table = _concatenate_frames(frames, label_names) if len(frames) > 1 else frames[0]
        table.index = index
        return table


def get_file_labels(table: pd.DataFrame) -> pd.Series:
    """Label each row from `TableFiles.read_columns` with its file's stem, or its path if two stems collide."""
    paths = list(table.index.levels[0])
    stems = [Path(path.removesuffix(".gz")).stem for path in paths]
    labels = stems if len(set(map(get_name_key, stems))) == len(stems) else paths
    return pd.Series(pd.Categorical.from_codes(table.index.codes[0], labels), table.index, name="experiment")
