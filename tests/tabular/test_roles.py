"""The containers, labels and missing values of the columns that `encode_table` takes beside the covariates."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from catebench.core.errors import CatebenchError
from catebench.tabular.encoder import encode_table
from catebench.tabular.errors import InputWarning
from catebench.tabular.schema import to_covariate_table
from catebench.tabular.values import RowErrorContext, match_labels

Y = np.arange(8.0)
T = [0, 1] * 4


def convert_to_polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch, convert_to_polars, pd.DataFrame.to_records])
def test_foreign_frames_are_matched_by_name(trial, convert):
    trial = trial.assign(w=trial.w.map({0: "old", 1: "new"}), site=np.where(trial.age < 40, "a", "b"))
    expected = encode_table(trial.y, trial.w, trial[["age", "income"]], experiment=trial.site, control="old")
    frame = convert(trial)
    table = encode_table(frame["y"], frame["w"], trial[["age", "income"]], experiment=frame["site"], control="old")
    for name in ("y", "arm", "experiment"):
        np.testing.assert_array_equal(getattr(table, name), getattr(expected, name))
    swapped = to_covariate_table(convert(trial[["income", "age"]]))
    np.testing.assert_array_equal(table.encoder.schema.encode(swapped, RowErrorContext()), expected.x)


@pytest.mark.parametrize("dtype", [int, float])
def test_masked_entries_are_missing(dtype):
    masked = np.ma.masked_equal(Y.astype(dtype), 3)
    with pytest.raises(CatebenchError, match="missing outcome at position 3"):
        encode_table(masked, T, None)
    assert encode_table(Y, T, masked[:, None]).x[:, 1].tolist() == (Y == 3).tolist()


def test_outcome_keeps_small_differences_beside_large_values():
    table = encode_table([5, 6, 4, 7, 1e8, 2e8, 3e8, 4e8], T, None, experiment=list("aaaabbbb"))
    assert (table.y[1] - table.y[0]) * table.encoder.outcome_scaler.scale == pytest.approx(1)


@pytest.mark.parametrize(
    "identifiers",
    [
        ["aB", "Ab", "ab", "nA"],
        ["7", "07", "007", "70"],
        [10**17 + offset for offset in range(4)],
        [1, "1.5", 2.0, "x"],
    ],
)
def test_distinct_cluster_identifiers_are_not_merged(identifiers):
    cluster = encode_table(Y, T, None, cluster=pd.Series(identifiers * 2)).cluster
    assert sorted(cluster[:4]) == [0, 1, 2, 3]
    assert cluster[:4].tolist() == cluster[4:].tolist()


def test_integer_clusters_are_invariant_to_storage():
    assert encode_table(Y, T, None, cluster=[10, 9, "10", " 9", 10.0, "9.0", 2, "2"]).cluster.tolist() == [
        *[2, 1] * 3,
        *[0, 0],
    ]


@pytest.mark.parametrize("role", ["cluster", "experiment"])
@pytest.mark.parametrize("identifiers", [np.full(8, 1e17), np.full(8, 2e7, np.float32)])
def test_rounded_identifiers_are_rejected(role, identifiers):
    with pytest.raises(CatebenchError, match="last digits are lost"):
        encode_table(Y, T, None, **{role: identifiers})


def test_cluster_in_scientific_notation_is_rejected():
    with pytest.raises(CatebenchError, match=r"scientific notation.* position 1 and 3 more"):
        encode_table(Y, T, None, cluster=["1.5e+07", "1.23457E+17"] * 4)


def test_labels_merged_by_case_are_counted():
    with pytest.warns(InputWarning, match=r"'T' has labels that differ only in letter case.* 1 other .* in 2 row"):
        table = encode_table(Y, list("oAoAoAaa"), None, control="o")
    assert table.arms == ["A"]
    assert len(table.notices) == 1


def test_date_labels_are_invariant_to_storage():
    labels = [pd.Timestamp("2024-01-31"), "2024-01-31", "2024-01-31T00:00", np.datetime64("2024-01-31", "ns")]
    assert encode_table(Y, T, None, experiment=labels * 2).experiments == ["2024-01-31"]


def test_date_label_in_two_formats_is_rejected():
    with pytest.raises(CatebenchError, match="one date in two formats"):
        encode_table(Y, T, None, experiment=[pd.Timestamp("2024-02-01")] * 4 + ["01/02/2024"] * 4)


def test_exact_spelling_precedes_equal_key():
    stored_labels = ["2024-01-31", "2024-01-31 00:00:00"]
    assert match_labels([*stored_labels, "other"], stored_labels) == [0, 1, -1]


@pytest.fixture
def incomplete_trial(trial):
    """Rows 0 to 2 have no treatment, and rows 2 to 9 no outcome. Only those rows have no cluster."""
    return trial.assign(
        w=pd.Series(["old", "new"] * 100).mask(trial.index < 3, "NA"),
        y=trial.y.mask(trial.index.isin(range(2, 10))),
        household=trial.age.mask(trial.index < 10),
        site=np.where(trial.index < 5, "closed", "open"),
        p=trial.age / 100,
    )


def encode_incomplete_trial(frame, **options):
    roles = {"cluster": frame.household, "experiment": frame.site, "propensity": frame.p, "sample_weight": frame.age}
    return encode_table(frame.y, frame.w, frame[["income"]], control="old", **roles, **options)


def test_missing_treatment_error_names_drop_option(incomplete_trial):
    with pytest.raises(CatebenchError, match=r"missing treatment at position 0 .*dgp\.missing=drop"):
        encode_incomplete_trial(incomplete_trial)


def test_dropping_equals_encoding_complete_rows(incomplete_trial):
    with pytest.warns(InputWarning, match="4 of 99 in arm 'new', 3 of 98 in arm 'old', 3 without a treatment"):
        table = encode_incomplete_trial(incomplete_trial, missing="drop")
    expected = encode_incomplete_trial(incomplete_trial[10:])
    assert table.dropped_rows == (("new", 4, 99), ("old", 3, 98), (None, 3, 3))
    assert table.input_rows.tolist() == list(range(10, 200))
    assert table.experiments == ["open"]
    for name in ("x", "y", "arm", "experiment", "cluster", "arm_probabilities", "weight"):
        np.testing.assert_array_equal(getattr(table, name), getattr(expected, name))


def test_error_after_dropping_names_input_position(incomplete_trial):
    incomplete_trial.loc[50, "p"] = 2
    with pytest.raises(CatebenchError, match="outside 0 to 1 at position 50"):
        encode_incomplete_trial(incomplete_trial, missing="drop")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": Y - 1}, "negative weight at position 0"),
        ({"sample_weight": [None, *Y[1:]]}, "missing weight"),
        ({"sample_weight": T}, "is 0 in every row of one arm"),
        ({"received": Y}, "neither 0 nor 1 at position 2"),
        ({"received": ["yes", ""] * 4}, "missing value at position 1"),
        ({"missing": "skip"}, "choose from 'error', 'drop'"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(CatebenchError, match=message):
        encode_table(Y, T, None, **options)


def test_contrast_rows_align_with_weights():
    index = np.arange(18)
    table = encode_table(index, list("oAB" * 6), None, control="o", sample_weight=index, received=["no", "yes"] * 9)
    expected_rows = index[index % 3 != 1].tolist()
    assert table.get_contrast_rows(1).tolist() == expected_rows
    assert table.select_contrast(1)[1].weight.tolist() == expected_rows
    assert table.received.tolist() == [0, 1] * 9


def test_row_is_blank_only_if_every_covariate_is_missing():
    x = {"age": [None, None, 30, 40] * 2, "town": [" ", "NA", None, "Bonn"] * 2}
    assert encode_table(Y, T, x).is_blank.tolist() == [True, False, False, False] * 2
    assert not encode_table(Y, T, None).is_blank.any()
