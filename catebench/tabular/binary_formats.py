"""The readers of Parquet, Stata and SPSS files."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from catebench.tabular.formats import ColumnRequest, FileReader
from catebench.tabular.value_labels import apply_value_labels


class ParquetReader(FileReader):
    """Reads a Parquet file."""

    format_name = "a Parquet file"

    def read_header(self, expected_names: Collection[str]) -> None:
        """Read the column names from the file's schema."""
        import pyarrow.parquet

        self.file = pyarrow.parquet.ParquetFile(self.path)
        self.names = [name.strip() for name in self.file.schema_arrow.names]

    def read_columns(self, request: ColumnRequest) -> pd.DataFrame:
        """Read the columns with their stored types."""
        self.check_size(self.file.metadata.num_rows, len(request.index_by_name))
        stored_names = {name: self.file.schema_arrow.names[index] for name, index in request.index_by_name.items()}
        with self.file:
            table = self.file.read(list(set(stored_names.values())))
        # With dtype object, long integer identifiers are not rounded to floats when some are missing.
        columns = {
            name: table[stored_name].to_pandas(integer_object_nulls=name in request.label_names)
            for name, stored_name in stored_names.items()
        }
        return pd.DataFrame(columns, index=range(self.file.metadata.num_rows), copy=False)


class LabeledFileReader(FileReader):
    """The base of the readers of formats whose variables may have value labels."""

    def read_columns(self, request: ColumnRequest) -> pd.DataFrame:
        """Read each column as its stored numbers or as its value labels."""
        stored_names = {name: self.names[index] for name, index in request.index_by_name.items()}
        # Without any variable, the libraries would not give the row count.
        frame, value_labels = self.read_variables(list(dict.fromkeys(stored_names.values())) or self.names[:1])
        columns = {}
        for name, stored_name in stored_names.items():
            label_by_value = value_labels.get(stored_name, {})
            columns[name], notices = apply_value_labels(frame[stored_name].rename(name), label_by_value, request)
            self.notices += notices
        return pd.DataFrame(columns, index=frame.index)

    @abstractmethod
    def read_variables(self, names: list[str]) -> tuple[pd.DataFrame, Mapping[str, Mapping[Any, str]]]:
        """Return the stored values of the variables `names`, and the value labels by variable."""


class StataReader(LabeledFileReader):
    """Reads a Stata ``.dta`` file."""

    format_name = "a Stata file"

    def read_header(self, expected_names: Collection[str]) -> None:
        """Read the variable names."""
        with pd.read_stata(self.path, iterator=True) as reader:
            self.names = list(reader.variable_labels())

    def read_variables(self, names: list[str]) -> tuple[pd.DataFrame, Mapping[str, Mapping[Any, str]]]:
        """Read with pandas."""
        with pd.read_stata(self.path, iterator=True, convert_categoricals=False) as reader:
            # No public attribute says which set of labels a variable uses.
            set_names = dict(zip(reader.variable_labels(), reader._lbllist, strict=True))
            frame = reader.read(columns=names)
            label_sets = reader.value_labels()
        return frame, {name: label_sets.get(set_names[name], {}) for name in names}


class SPSSReader(LabeledFileReader):
    """Reads an SPSS ``.sav`` file. The values that it declares missing are missing."""

    format_name = "an SPSS file"

    def read_header(self, expected_names: Collection[str]) -> None:
        """Read the variable names."""
        import pyreadstat

        self.names = pyreadstat.read_sav(self.path, metadataonly=True)[1].column_names

    def read_variables(self, names: list[str]) -> tuple[pd.DataFrame, Mapping[str, Mapping[Any, str]]]:
        """Read with pyreadstat."""
        import pyreadstat

        frame, metadata = pyreadstat.read_sav(self.path, usecols=names, dates_as_pandas_datetime=True)
        return frame, metadata.variable_value_labels
