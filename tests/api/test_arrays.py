import numpy as np
import pyarrow as pa
import pytest

from catebench.api.arrays import get_column_names, validate_prediction_data, validate_vector
from catebench.core.errors import CatebenchError


def test_arrow_table_is_compared_by_column_name():
    table = pa.table({"a": [1.0], "b": [2.0]})
    names = get_column_names(table)
    assert validate_prediction_data(table, 2, names, "BART").tolist() == [[1, 2]]
    with pytest.raises(CatebenchError, match=r"X has columns \['b', 'a'\]"):
        validate_prediction_data(table.select(["b", "a"]), 2, names, "BART")


def test_masked_entry_is_missing():
    with pytest.raises(CatebenchError, match=r"missing or infinite value at \[1\]"):
        validate_vector(np.ma.masked_equal([1, -999], -999), "y", 2)
