import gzip
import traceback

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catebench.core.errors import CatebenchError
from catebench.tabular import limits
from catebench.tabular.encoder import encode_table
from catebench.tabular.files import TableFiles
from catebench.tabular.formats import Dialect

COLUMN_NAMES = ["arm", "y", "income", "town", "member", "joined"]
TABLE = pd.DataFrame(
    {
        "arm": ["Old", "New"] * 3,
        "y": [1.5, -2.25, 3.0, 0.5, 7.125, 1.0],
        "income": [1200.5, np.nan, 80.0, 15000.25, 3.5, 999.0],
        "town": ["Köln", "Zürich, CH", "Köln", "NA", "Köln", "NA"],
        "member": [True, False, False, True, True, False],
        "joined": pd.date_range("2024-01-30", periods=6),
    }
)
CSV = TABLE.to_csv(index=False)
SEMICOLON_CSV = TABLE.to_csv(index=False, sep=";", decimal=",")


def encode_to_lists(table):
    encoded = encode_table(table["y"], table["arm"], table[COLUMN_NAMES[2:]], control="old")
    return encoded.x.tolist(), encoded.y.tolist(), encoded.arm.tolist(), encoded.encoder.outcome_scaler


def read_table(*paths, names=COLUMN_NAMES, **dialect):
    return TableFiles(paths, names, Dialect(**dialect)).read_columns(names, ["arm"])


EQUIVALENT_FILES = {
    "plain": CSV,
    "semicolons and decimal commas": SEMICOLON_CSV,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + CSV,
    "windows line endings": CSV.replace("\n", "\r\n"),
    "title": 'Spring test; all shops\n\n"Exported, on\nMonday"\n' + CSV,
    "title after a byte-order mark": "\ufeffSpring test;;;;;\r\n" + SEMICOLON_CSV,
    "empty rows": CSV.replace("\n", "\n\n,,,,,\n  \n"),
    "spaces and case": CSV.replace("Old,", " OLD ,", 1).replace(",Köln", ", KÖLN ", 1).replace("arm,", " Arm,"),
    "space after the delimiter": CSV.replace(",", ", ").replace("Zürich,  CH", "Zürich"),
    "trailing delimiter": CSV.replace("\n", ",\n").replace("joined,", "joined"),
    "thousands commas": CSV.replace("15000.25", '"15,000.25"'),
    "thousands points": SEMICOLON_CSV.replace("15000,25", "15.000,25").replace("1200,5", "1.200,5"),
    "missing markers": SEMICOLON_CSV.replace(";;", ";n/a;"),
    "spreadsheet error": SEMICOLON_CSV.replace(";;", ";#DIV/0!;"),
    "yes and no": CSV.replace("True", "Yes").replace("False", "no"),
    "minus sign": CSV.replace("-2.25", "\u22122.25"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
@pytest.mark.filterwarnings("ignore:.*letter case")
def test_text_variants_encode_identically(write_file, variant):
    assert encode_to_lists(read_table(write_file(EQUIVALENT_FILES[variant]))) == encode_to_lists(TABLE)


def test_file_formats_encode_identically(tmp_path, write_file):
    TABLE.to_parquet(tmp_path / "table.parquet")
    TABLE.astype({"arm": "category"}).to_stata(tmp_path / "table.dta", version=118, write_index=False)
    with pd.ExcelWriter(tmp_path / "table.XLSX", engine="openpyxl") as workbook:
        pd.DataFrame({"About": ["A test"]}).to_excel(workbook, sheet_name="Notes")
        TABLE.to_excel(workbook, sheet_name="Data", startrow=3, startcol=1, index=False)
    write_file(gzip.compress(CSV.encode()), "table.csv.gz")
    for name in ("table.parquet", "table.dta", "table.XLSX", "table.csv.gz"):
        assert encode_to_lists(read_table(tmp_path / name)) == encode_to_lists(TABLE), name


def test_read_concatenates_files_of_different_formats(tmp_path, write_file):
    TABLE[3:].iloc[:, ::-1].rename(columns=str.upper).to_parquet(tmp_path / "rest.parquet")
    table = read_table(write_file("".join(SEMICOLON_CSV.splitlines(True)[:4])), tmp_path / "rest.parquet")
    assert encode_to_lists(table) == encode_to_lists(TABLE)
    assert table.index[-1] == (str(tmp_path / "rest.parquet"), 3)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("ascii_row_count", [0, 2000])
def test_non_utf8_file_requires_encoding_option(write_file, encoding, ascii_row_count):
    header, rows = CSV.split("\n", 1)
    path = write_file((header + "\n" + "Old,1,1,Bonn,True,2024-01-01\n" * ascii_row_count + rows).encode(encoding))
    with pytest.raises(CatebenchError, match=r"not UTF-8 text .*dgp\.encoding"):
        read_table(path)
    assert read_table(path, encoding=encoding)["town"].tolist()[ascii_row_count:] == TABLE["town"].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("a;y\n1,5;1.234\n", 1234), ("a;y\n1.5;1.234\n", 1.234), ("a,y\n1,1.234\n", 1.234), ("a;y\n1;0,234\n", 0.234)],
)
def test_ambiguous_number_uses_inferred_decimal_mark(write_file, text, expected):
    assert read_table(write_file(text), names=["a", "y"])["y"].tolist() == [expected]


def test_inferred_decimal_mark_applies_to_every_ambiguous_column(write_file):
    table = read_table(write_file('a,b,c\n"1,5",1.234,1.234\n'), names=["a", "b", "c"])
    assert table.iloc[0].tolist() == [1.5, 1234, 1234]


@pytest.mark.parametrize("text", ["a;y\n1;1.234\n", "a;y\n1;1,234\n", 'a,y\n1,"1,234"\n'])
def test_unresolved_ambiguous_number_requires_decimal_option(write_file, text):
    with pytest.raises(CatebenchError, match=r"column 'y' .* '1.234'.*dgp\.decimal"):
        read_table(write_file(text), names=["a", "y"])
    parsed_values = {
        read_table(write_file(text), names=["a", "y"], decimal=mark)["y"].iloc[0] for mark in ("point", "comma")
    }
    assert parsed_values == {1.234, 1234}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(-(10**8), 10**8), min_size=1, max_size=4),
    st.integers(0, 3),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", " "), (".", "'")]),
)
def test_semicolon_file_numbers_are_never_misparsed(tmp_path_factory, integers, decimal_places, separators):
    decimal_mark, thousands_separator = separators
    values = [integer / 10**decimal_places for integer in integers]
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    translation = str.maketrans({".": decimal_mark, ",": thousands_separator})
    cells = [f"{value:,.{decimal_places}f}".translate(translation) for value in values]
    path.write_text("arm;y\n" + "".join(f"a;{cell}\n" for cell in cells))
    try:
        assert read_table(path, names=["arm", "y"])["y"].tolist() == values
    except CatebenchError as error:
        assert "may group thousands" in str(error)


INVALID_FILE_BY_MESSAGE = {
    "duplicate headers: more than one column is named 'y'": CSV.replace("member", "y "),
    "no column 'income'": CSV.replace("income", "wage"),
    "has 2 cells where the header has 6": CSV + "Old,1",
    "has 7 cells": CSV + "Old,1,5,1,Bonn,True,2024-01-01\n",
    "opens a quotation mark": CSV.replace("2024-02-02", '"2024-02-02'),
    "is empty": "",
    "has a header but no rows": CSV.splitlines()[0],
    "mixes decimal points and commas": SEMICOLON_CSV.replace("1,5", "1.5"),
    "column 'income' should hold numbers but has the text 'ask' at data row 3 of": SEMICOLON_CSV.replace("80,0", "ask"),
    "column 'y' has a missing outcome at data row 4": CSV.replace("New,0.5", "New,"),
    "column 'arm' has a missing treatment at data row 7": CSV + ",10.875,,,,\n",
}


@pytest.mark.parametrize("message", INVALID_FILE_BY_MESSAGE)
def test_invalid_file_error_names_cause(write_file, message):
    with pytest.raises(CatebenchError, match=message):
        encode_to_lists(read_table(write_file(INVALID_FILE_BY_MESSAGE[message])))


def test_read_keeps_row_with_only_unselected_cell(write_file):
    assert len(read_table(write_file("arm,y,note\na,1,\n,,lost\n"), names=["arm", "y"])) == 2


@pytest.mark.parametrize("name", ["table.parquet", "table.xlsx", "table.xls", "table.dta", "table.sav", "table.csv.gz"])
def test_corrupt_file_error_names_file(write_file, name):
    with pytest.raises(CatebenchError, match=f"{name} cannot be read"):
        read_table(write_file(CSV, name))


def test_two_matching_sheets_require_sheet_option(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        TABLE.to_excel(workbook, sheet_name="May")
        TABLE[:2].to_excel(workbook, sheet_name="June")
    with pytest.raises(CatebenchError, match="sheets 'May', 'June'"):
        read_table(tmp_path / "table.xlsx")
    assert len(read_table(tmp_path / "table.xlsx", sheet="June")) == 2


def test_read_rejects_duplicate_path(write_file):
    with pytest.raises(CatebenchError, match="named twice"):
        read_table(write_file(CSV), write_file(CSV).with_name("*.csv"))


def test_read_rejects_file_over_row_limit(write_file, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "rows", 5)
    with pytest.raises(CatebenchError, match="6 rows, over the limit of 5"):
        read_table(write_file(CSV))


def test_read_rejects_copy_of_file(write_file):
    with pytest.raises(CatebenchError, match=r"copy\.csv is a duplicate of"):
        read_table(write_file(CSV), write_file(CSV, "copy.csv"))


def test_unknown_encoding_is_rejected():
    with pytest.raises(CatebenchError, match="encoding 'ansi2' is unknown"):
        Dialect(encoding="ansi2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arm,y,name\na,1,x\nb,2,CANARY,more\n", "row 3 of .* has 4 cells"),
        ('arm,y,name\na,1,"CANARY\nb,2,CANARY\n', "opens a quotation mark"),
        ("0,0,CANARY\n1,2,x\n", "no row holds the named columns 'arm', 'y'"),
        ("arm;1,5;CANARY\ncontrol;2;x\n", "no row holds the named columns"),
        ("a 1 CANARY\nb 2 x\n", "no row holds the named columns"),
        ("a,won,CANARY\nb,won,x\n", "no row holds the named columns"),
        (",group,result,name\n0,a,1,CANARY\n1,b,2,x\n", "its columns are 'group', 'result', 'name'"),
    ],
)
def test_error_quotes_no_unnamed_cell(write_file, text, message):
    with pytest.raises(CatebenchError, match=message) as error:
        read_table(write_file(text), names=["arm", "y"])
    assert "CANARY" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("other_cell", ["7", "0.5"])
def test_points_that_continue_integers_require_decimal_option(write_file, other_cell):
    cells = ["870", "950", "1.020", "1.135", "1.301"]
    path = write_file("a\ty\n" + "".join(f"{other_cell}\t{cell}\n" for cell in cells))
    with pytest.raises(CatebenchError, match=r"column 'y' .*dgp\.decimal"):
        read_table(path, names=["a", "y"])
    assert read_table(path, names=["y"], decimal="comma")["y"].tolist() == [870, 950, 1020, 1135, 1301]


@pytest.mark.parametrize("cells", ["25 40 61 38.125 41.333 44.667", "0 1.020 1.135 1.301", "2 1.125"])
def test_three_decimals_beside_integers_are_read(write_file, cells):
    path = write_file("a,y\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
    assert read_table(path, names=["a", "y"])["y"].tolist() == list(map(float, cells.split()))


def test_grouped_number_after_leading_integers_uses_file_mark(write_file):
    path = write_file("a;y\n" + "0,5;7\n" * 150 + "0,5;1.234\n")
    assert read_table(path, names=["a", "y"])["y"].iloc[-1] == 1234


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_total_label_in_unnamed_column_is_rejected(trial, tmp_path, suffix):
    means = trial.groupby("w", as_index=False).mean().assign(id="Total")
    table = pd.concat([trial[:30].assign(id=[f"C{index}" for index in range(30)]), means])[["id", "w", "y"]]
    (table.to_csv if suffix == "csv" else table.to_excel)(tmp_path / f"table.{suffix}", index=False)
    with pytest.raises(CatebenchError, match="label of a total row at data rows 31, 32:"):
        read_table(tmp_path / f"table.{suffix}", names=["w", "y"])


@pytest.mark.parametrize("other_labels", [["Partial"], ["25%", "50%"]])
def test_category_named_total_is_accepted(trial, write_file, other_labels):
    trial.insert(0, "extent", np.resize([*other_labels * 20, "Total"], 200))
    assert len(read_table(write_file(trial.to_csv(index=False)), names=["w", "y"])) == 200
