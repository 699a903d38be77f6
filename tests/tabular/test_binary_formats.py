from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from catebench.core.errors import CatebenchError
from catebench.tabular.encoder import encode_table
from catebench.tabular.files import TableFiles
from catebench.tabular.formats import Dialect

CODES = [0, 1, 2, 1]
FULL_LABELS = {0: "Low", 1: "Middle", 2: "High"}


def read_columns(paths, names, label_names=(), number_names=()):
    files = TableFiles(paths, names, Dialect())
    return files.read_columns(names, label_names, number_names), files.notices


@pytest.fixture(params=["dta", "sav"])
def write_labeled_file(request, tmp_path):
    def write_codes(labels):
        path = tmp_path / f"table.{request.param}"
        frame = pd.DataFrame({"other": 1, "x": CODES})
        if request.param == "dta":
            frame.to_stata(path, write_index=False, value_labels={"x": labels})
        else:
            pyreadstat.write_sav(frame, path, variable_value_labels={"x": labels})
        return path

    return write_codes


@pytest.mark.parametrize(
    ("labels", "request_names", "expected"),
    [
        ({0: "None"}, {}, CODES),
        ({0: "Low", 1: "Low", 2: "High"}, {}, CODES),
        (FULL_LABELS, {}, ["Low", "Middle", "High", "Middle"]),
        (FULL_LABELS, {"number_names": ["x"]}, CODES),
        ({0: "10", 1: "2.5", 2: "yes"}, {"number_names": ["x"]}, ["10", "2.5", "yes", "2.5"]),
        ({0: "None"}, {"label_names": ["x"]}, ["None", 1, 2, 1]),
        ({0: "Control", 1: "Mail", 2: "Mail"}, {"label_names": ["x"]}, CODES),
    ],
)
def test_value_labels_apply_only_to_categories(write_labeled_file, labels, request_names, expected):
    frame, notices = read_columns([write_labeled_file(labels)], ["x"], **request_names)
    assert frame["x"].tolist() == expected
    assert bool(notices) == (expected == CODES and "label_names" not in request_names)


def test_spss_declared_missing_value_is_missing(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"age": [30, 99]}), tmp_path / "table.sav", missing_ranges={"age": [99]})
    np.testing.assert_array_equal(read_columns([tmp_path / "table.sav"], ["age"])[0]["age"], [30, np.nan])


def test_xls_workbook_is_read():
    frame, _ = read_columns([Path(__file__).with_name("trial.xls")], ["arm", "y", "joined"])
    assert frame.to_numpy().tolist() == [
        ["Old", 1.5, pd.Timestamp(2024, 1, 30)],
        ["New", -2, pd.Timestamp(2024, 1, 31)],
    ]


def test_excel_text_numbers_follow_decimal_comma(tmp_path):
    pd.DataFrame({"a": ["1,5", 2.25], "b": ["1.234", 900]}).to_excel(tmp_path / "table.xlsx", index=False)
    assert read_columns([tmp_path / "table.xlsx"], ["a", "b"])[0].to_numpy().tolist() == [[1.5, 1234], [2.25, 900]]


def test_excel_rounded_identifiers_are_rejected(tmp_path):
    pd.DataFrame({"id": [1.5e17, 7]}).to_excel(tmp_path / "table.xlsx", index=False)
    frame, _ = read_columns([tmp_path / "table.xlsx"], ["id"], ["id"])
    with pytest.raises(CatebenchError, match="last digits are lost at data row 1"):
        encode_table([1, 2], [0, 1], None, cluster=frame["id"])


def test_long_integer_identifiers_stay_exact_beside_float_file(tmp_path):
    pd.DataFrame({"id": 10**17 + np.arange(4)}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"id": np.arange(4.0)}).to_parquet(tmp_path / "b.parquet")
    frame, _ = read_columns([tmp_path / "*.parquet"], ["id"], ["id"])
    table = encode_table(np.arange(8), [0, 1] * 4, None, cluster=frame["id"])
    assert table.cluster.tolist() == [4, 5, 6, 7, 0, 1, 2, 3]
