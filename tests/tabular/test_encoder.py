import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catebench.core.data import get_content_order
from catebench.core.errors import CatebenchError
from catebench.persistence.nodes import decode_node, encode_node
from catebench.tabular.encoder import encode_table
from catebench.tabular.schema import UnseenCategoryWarning, to_covariate_table
from catebench.tabular.values import RowErrorContext

Y = np.arange(8.0)
T = [0, 1] * 4
SITE = ["a"] * 4 + ["b"] * 4
X = pd.DataFrame({"age": [20, 30, None, 50] * 2, "town": ["x", "y", "z", None] * 2, "member": [True, False] * 4})
X_ZIP_AND_DATE = pd.DataFrame({"zip": [1, 2, 3, 3] * 2, "day": pd.date_range("2024-01-01", periods=8)})
UNIQUE_LABELS = [f"c{index}" for index in range(6000)]


def replace_item(values, index, new_value):
    values = list(values)
    values[index] = new_value
    return values


def encode_covariates(schema, x):
    return schema.encode(to_covariate_table(x), RowErrorContext())


@pytest.fixture
def restored_schema():
    return decode_node(encode_node(encode_table(Y, T, X).encoder.schema))


@pytest.fixture
def zip_and_date_schema():
    return encode_table(Y, T, X_ZIP_AND_DATE, categorical=["zip"]).encoder.schema


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"outcome": replace_item(Y, 5, None)}, r"'Y' has a missing outcome at position 5 \(experiment 'b'\)"),
        ({"outcome": replace_item(Y, 1, np.inf)}, r"'Y' has an infinite value at position 1 \(experiment 'a'\)"),
        ({"outcome": replace_item(Y, 1, "lost")}, "has the text 'lost'"),
        ({"outcome": [3] * 8}, "must vary"),
        ({"outcome": np.ones((8, 2))}, "one value per row"),
        ({"treatment": replace_item(T, 6, np.nan)}, r"'T' has a missing treatment at position 6 \(experiment 'b'\)"),
        ({"treatment": replace_item(T, 6, "NA")}, "missing treatment"),
        ({"treatment": [0, 1, 0, 1, 0, 0, 0, 0]}, "experiment 'b' has an empty treated arm: in column 'T'"),
        ({"treatment": [1, 1, 1, 1, 0, 1, 0, 1]}, "experiment 'a' has an empty control arm"),
        ({"treatment": ["control", "treated"] * 4}, "say which is the control"),
        ({"treatment": [1, 2] * 4}, "say which is the control"),
        ({"treatment": ["A", "B"] * 4, "control": "C"}, "no row is 'C', and its labels are 'A', 'B'"),
        ({"treatment": ["A", "B"] * 3 + ["A", "B."], "control": "A"}, "too rare to be an arm"),
        ({"treatment": T[:7]}, "T has 7 values for 8 rows"),
        ({"experiment": replace_item(SITE, 2, " ")}, "missing experiment label at position 2"),
        ({"cluster": replace_item(SITE, 2, None)}, "missing cluster"),
        ({"propensity": replace_item([0.5] * 8, 7, 1)}, r"'propensity' shows no overlap.*experiment 'b'"),
        ({"propensity": 50}, "outside 0 to 1"),
        ({"covariates": X.assign(age=replace_item(Y, 4, -np.inf))}, r"'age' has an infinite value.*experiment 'b'"),
        ({"covariates": X.assign(age=replace_item(Y, 4, "old"))}, "'age' should hold numbers but has the text 'old'"),
        ({"covariates": X.assign(age=["1,5", "2,5"] * 4)}, "'age' should hold numbers"),
        ({"covariates": X.assign(age=[[1]] * 8)}, "'age' holds lists"),
        ({"covariates": X[["age", "age"]]}, "duplicate headers"),
        ({"covariates": X[:3]}, "X has 3 rows but Y has 8"),
        ({"covariates": np.zeros((8, 2001))}, "2,001 covariates, over the limit of 2,000"),
        ({"covariates": np.full((8, 1, 2, 2), np.nan)}, "missing or infinite"),
    ],
)
def test_encode_table_rejects_invalid_column(overrides, message):
    with pytest.raises(CatebenchError, match=message):
        encode_table(**{"outcome": Y, "treatment": T, "covariates": X, "experiment": SITE} | overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"covariates": {"id": UNIQUE_LABELS}}, "column 'id' has 6,000 categories"),
        ({"covariates": {"mass": [f"{index % 50} kg" for index in range(5999)] + ["9 lb"]}}, "amounts in 'kg'"),
        ({"treatment": np.arange(6000.0), "control": 0}, "6,000 arms"),
        ({"experiment": UNIQUE_LABELS}, "6,000 experiments"),
    ],
)
def test_encode_table_rejects_high_cardinality_labels(overrides, message):
    arguments = {"outcome": np.arange(6000.0), "treatment": np.arange(6000) % 2, "covariates": None}
    with pytest.raises(CatebenchError, match=message):
        encode_table(**arguments | overrides)


@pytest.mark.parametrize(
    ("treatment", "control"),
    [
        (np.array(T, bool), None),
        (np.array(T, float), None),
        (pd.array(T, "Int64"), None),
        (["FALSE", "true"] * 4, None),
        ([2, 1] * 4, "2"),
        (pd.Categorical(["None", " Mail", "none ", "MAIL"] * 2), "None"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*letter case")
def test_arm_encoding_is_invariant_to_treatment_dtype(treatment, control):
    _, data = encode_table(Y, treatment, X, control=control).select_contrast(0)
    assert data.w.tolist() == T


def test_success_label_is_encoded_as_one():
    assert encode_table(["won", "Lost"] * 4, T, X, success="lost").y.tolist() == T


@pytest.mark.parametrize(("arm_index", "expected_experiments", "row_count"), [(0, ["1"], 12), (1, ["1", "2"], 24)])
def test_select_contrast_keeps_experiments_with_arm(arm_index, expected_experiments, row_count):
    table = encode_table(np.arange(30), list("oAB" * 6 + "oB" * 6), None, control="o", experiment=[1] * 18 + [2] * 12)
    experiments, data = table.select_contrast(arm_index)
    assert experiments == expected_experiments
    assert len(data) == row_count


def test_schema_encodes_mixed_types_with_missing_values():
    schema = encode_table(Y, T, X).encoder.schema
    town_features = ["town = x", "town = y", "town = z", "town is missing"]
    assert schema.feature_names == ["age", "age is missing", *town_features, "member"]
    assert encode_covariates(schema, X)[2:4, 1:].tolist() == [[1, 0, 0, 1, 0, 1], [0, 0, 0, 0, 1, 0]]


def test_schema_matches_frame_columns_by_name(restored_schema):
    reordered = X.iloc[:, ::-1].assign(other=1)
    np.testing.assert_array_equal(encode_covariates(restored_schema, reordered), encode_covariates(restored_schema, X))


def test_schema_matches_array_columns_by_position(restored_schema):
    expected = encode_covariates(restored_schema, X)
    np.testing.assert_array_equal(encode_covariates(restored_schema, X.to_numpy()), expected)


def test_schema_encodes_unseen_category_as_frequencies(restored_schema):
    with pytest.warns(UnseenCategoryWarning, match="'town'.*'w'"):
        assert encode_covariates(restored_schema, X.assign(town="w"))[0, 2:6].tolist() == [0.25] * 4


def test_schema_rejects_missing_column(restored_schema):
    with pytest.raises(CatebenchError, match="no column 'town'"):
        encode_covariates(restored_schema, X.drop(columns="town"))


def test_schema_rejects_wrong_column_count(restored_schema):
    with pytest.raises(CatebenchError, match="X has 2 columns, but the model has 3"):
        encode_covariates(restored_schema, np.zeros((1, 2)))


def test_declared_categorical_numbers_are_one_hot_encoded(zip_and_date_schema):
    assert zip_and_date_schema.feature_names == ["zip = 1", "zip = 2", "zip = 3", "day"]


def test_schema_encodes_strings_like_typed_values(zip_and_date_schema):
    strings = X_ZIP_AND_DATE.astype({"zip": float}).astype(str)
    expected = encode_covariates(zip_and_date_schema, X_ZIP_AND_DATE)
    np.testing.assert_array_equal(encode_covariates(zip_and_date_schema, strings), expected)


def test_schema_rejects_numbers_in_date_column(zip_and_date_schema):
    with pytest.raises(CatebenchError, match="'day' should hold dates"):
        encode_covariates(zip_and_date_schema, X_ZIP_AND_DATE.assign(day=45_300))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(-1000, 1000), min_size=8, max_size=8), st.sampled_from([1e-9, 1e3, 1e150]), st.booleans())
def test_encoded_covariates_are_invariant_to_affine_transforms(values, factor, use_offset):
    x = np.array(values, float)
    transformed = x + 2**40 if use_offset else x * factor
    np.testing.assert_allclose(encode_table(Y, T, transformed).x, encode_table(Y, T, x).x, rtol=1e-6)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_content_order_is_invariant_to_row_order(rows, rng):
    original = np.array(rows)
    shuffled = np.array(rng.sample(rows, len(rows)))
    ordered_tables = [table[get_content_order(table[:, :2], table[:, 2])] for table in (original, shuffled)]
    np.testing.assert_array_equal(*ordered_tables)
