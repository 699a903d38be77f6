import numpy as np
import pandas as pd
import pytest

from catebench.core.errors import CatebenchError
from catebench.persistence.nodes import decode_node, encode_node
from catebench.tabular.encoder import encode_table
from catebench.tabular.errors import InputWarning
from catebench.tabular.schema import to_covariate_table
from catebench.tabular.values import RowErrorContext

SWAP_MARKS = str.maketrans(",.", ".,")
AMOUNT_FORMATTERS = {
    "currency code": "USD {}".format,
    "symbol after letters": "R$ {}".format,
    "grouped dollars": "${:,}".format,
    "accounting negatives": lambda value: f"(${-value:,.2f})" if value < 0 else f"${value:,.2f}",
    "leading minus": lambda value: f"-£{-value}" if value < 0 else f"£{value}",
    "decimal comma": lambda value: f"{value:,.2f}\u00a0€".translate(SWAP_MARKS),
    "abbreviation with a period": "Rs.{}".format,
    "omitted currency": lambda value: f"${value}" if value % 5 else value,
    "unit": "{} kg".format,
    "percent": "{}%".format,
}
DATE_FORMATS = ["%b %d, %Y", "%d %B %Y", "%d%b%Y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%a, %d-%b-%Y"]


def encode_covariate(trial, values, **options):
    return encode_table(trial.y, trial.w, {"x": values}, **options)


def encode_new_rows(table, values):
    schema = decode_node(encode_node(table.encoder.schema))
    return schema.encode(to_covariate_table({"x": values}), RowErrorContext())


@pytest.fixture
def dates(trial):
    return pd.Timestamp("2010-01-01") + pd.to_timedelta(trial.income, "D")


@pytest.mark.parametrize("name", AMOUNT_FORMATTERS)
def test_amounts_encode_like_plain_numbers(trial, name):
    values = trial.income - 900
    cells = values.map(AMOUNT_FORMATTERS[name]).mask(trial.age < 20, "n/a")
    expected = encode_covariate(trial, values.mask(trial.age < 20)).x
    np.testing.assert_array_equal(encode_covariate(trial, cells).x, expected)


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_local_dates_encode_like_typed_dates(trial, dates, date_format):
    table = encode_covariate(trial, dates.dt.strftime(date_format))
    np.testing.assert_array_equal(table.x, encode_covariate(trial, dates).x)
    np.testing.assert_array_equal(encode_new_rows(table, dates), table.x)


def test_local_dates_keep_twelve_hour_times(trial, dates):
    times = dates + pd.to_timedelta(trial.age * 36, "min")
    cells = times.dt.strftime("%m/%d/%Y %I:%M %p")
    np.testing.assert_allclose(encode_covariate(trial, cells).x, encode_covariate(trial, times).x, atol=1e-6)


def test_new_rows_use_fitted_date_order(trial, dates):
    table = encode_covariate(trial, dates.dt.strftime("%d/%m/%Y"))
    np.testing.assert_array_equal(encode_new_rows(table, ["01/02/2015"]), encode_new_rows(table, ["2015-02-01"]))


@pytest.mark.parametrize("cell", ["1.500 €", "1,500.00 €", 1500])
def test_new_rows_use_fitted_decimal_mark_only_if_ambiguous(trial, cell):
    table = encode_covariate(trial, trial.income.map(AMOUNT_FORMATTERS["decimal comma"]))
    expected = encode_new_rows(encode_covariate(trial, trial.income), [1500])
    np.testing.assert_array_equal(encode_new_rows(table, [cell]), expected)


@pytest.mark.parametrize(("template", "cell"), [("USD {}", "EUR 5"), ("{}%", 0.12), ("{}k", "12000")])
def test_new_rows_reject_another_unit(trial, template, cell):
    table = encode_covariate(trial, trial.income.map(template.format))
    with pytest.raises(CatebenchError, match="'x' should hold amounts in"):
        encode_new_rows(table, [cell])


def test_outcome_in_currency_keeps_its_scale(trial):
    encoder = encode_table(trial.y.map("${:,.2f}".format), trial.w, None).encoder
    assert encoder.outcome_scaler.scale == pytest.approx(trial.y.std(ddof=0))
    with pytest.raises(CatebenchError, match=r"should hold amounts in '\$'"):
        encode_table(trial.y.map("€{:.2f}".format), trial.w, None, encoder=encoder)


@pytest.mark.parametrize(
    ("format_cell", "message"),
    [
        (lambda value: f"{'USD' if value % 2 else 'EUR'} {value}", "should hold amounts in"),
        (lambda value: f"{value:,} €", "may group thousands"),
        (lambda value: f"{value % 12 + 1}/{value % 11 + 1}/2020", "day may be first or second"),
        (lambda value: f"{value % 28 + 1}/{value % 11 + 1}/55", "should hold numbers"),
        (lambda value: f"2020-01-{value % 9 + 10}" if value % 7 else "43840", "a number among dates"),
    ],
)
def test_ambiguous_format_is_rejected(trial, format_cell, message):
    with pytest.raises(CatebenchError, match=message):
        encode_covariate(trial, trial.income.map(format_cell))


def test_decimal_mark_option_resolves_amounts(trial):
    table = encode_covariate(trial, trial.income.map("{:,} €".format), decimal_mark=".")
    np.testing.assert_array_equal(table.x, encode_covariate(trial, trial.income).x)


@pytest.mark.parametrize(
    "labels",
    [
        [f"Store {index}" for index in range(25)],
        [f"SKU {index}" for index in range(1001, 1026)],
        ["$10", "$20", "$50+"],
        ["3G", "4G", "5G"],
        ["18-24", "25-34", "65+"],
    ],
)
def test_labels_with_digits_remain_categories(trial, labels):
    assert encode_covariate(trial, np.resize(labels, 200)).encoder.schema.categorical_names == ["x"]


def test_few_ambiguous_dates_are_categories_with_notice(trial):
    with pytest.warns(InputWarning, match="'x' is read as categories, because its dates"):
        table = encode_covariate(trial, np.resize(["01/02/2024", "01/03/2024", "01/04/2024"], 200))
    assert table.encoder.schema.categorical_names == ["x"]


def test_sparse_categories_get_notice(trial):
    with pytest.warns(InputWarning, match=f"'x' has {trial.age.nunique()} different labels in 200 rows"):
        encode_covariate(trial, trial.age.map("age {}".format))
