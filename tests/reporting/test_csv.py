import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catebench.reporting.csv import write_csv


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtypes", [{}, {"=h": "category"}])
def test_write_csv_escapes_formulas_but_not_numbers(tmp_path, dtypes):
    frame = pd.DataFrame({"=h": ["=1+1", " @A1", "-2", None], "n": [-1.5, np.nan, 0, 1]}).astype(dtypes)
    expected = [["'=h", "n"], ["'=1+1", "-1.5"], ["' @A1", ""], ["-2", "0.0"], ["", "1.0"]]
    assert read_rows(write_csv(frame, tmp_path / "a.csv")) == expected
    assert frame.iloc[0, 0] == "=1+1"


def test_write_csv_adds_byte_order_mark_only_for_non_ascii_text(tmp_path):
    assert write_csv(pd.DataFrame({"a": ["b"]}), tmp_path / "a.csv").read_bytes() == b"a\r\nb\r\n"
    assert write_csv(pd.DataFrame({"a": ["東"]}), tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbfa")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text('=+-@\t\r\n", a(東', min_size=1, max_size=6))
def test_write_csv_keeps_any_text_in_one_non_formula_cell(tmp_path_factory, text):
    path = write_csv(pd.DataFrame({"a": [text], "b": [1]}), tmp_path_factory.mktemp("csv") / "a.csv")
    _, (cell, _) = read_rows(path)
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(tuple("=+-@"))
