"""The checks of a whole table: each rejects its fault, and accepts the ordinary tables that resemble it."""

import numpy as np
import pandas as pd
import pytest

from catebench.core.errors import CatebenchError
from catebench.tabular import schema
from catebench.tabular.encoder import encode_table
from catebench.tabular.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("error::catebench.tabular.errors.InputWarning")


def encode_trial(frame, **options):
    return encode_table(frame.y, frame.w, frame.drop(columns=["y", "w"]), **options)


@pytest.mark.parametrize("transform", [np.positive, np.log, lambda y: 3 - 100 * y])
def test_transformed_outcome_among_covariates_is_rejected(trial, transform):
    with pytest.raises(CatebenchError, match="covariate 'revenue' is the outcome"):
        encode_trial(trial.assign(revenue=transform(trial.y)))


def test_labeled_binary_outcome_among_covariates_is_rejected(trial):
    with pytest.raises(CatebenchError, match="covariate 'status' is the outcome"):
        encode_trial(trial.assign(y=trial.y > 200, status=np.where(trial.y > 200, "won", "lost")))


def test_close_baseline_of_outcome_is_accepted(trial):
    encode_trial(trial.assign(baseline=trial.y - trial.w))


@pytest.mark.parametrize("copy_count", [2, 3])
@pytest.mark.parametrize("is_binary", [False, True])
def test_duplicated_table_is_rejected(trial, copy_count, is_binary):
    copies = pd.concat([trial.assign(y=trial.y > 90) if is_binary else trial] * copy_count)
    with pytest.raises(CatebenchError, match=f"{copy_count} copies of the same 200"):
        encode_trial(copies.sample(frac=1, random_state=0))


def test_repeated_rows_within_clusters_are_accepted(trial):
    copies = pd.concat([trial, trial])
    assert len(encode_trial(copies, cluster=copies.index)) == 400


@pytest.mark.parametrize("row_count", [200, 20_000])
def test_partly_duplicated_table_gets_notice(row_count):
    rng = np.random.default_rng(0)
    rows = np.r_[:row_count, : row_count // 8]
    y, x = rng.normal(size=(2, row_count))
    with pytest.warns(InputWarning, match=f"{row_count // 8:,} of {len(rows):,} rows duplicate another row"):
        encode_table(y[rows], rows % 2, x[rows])


def test_rating_without_covariates_is_accepted():
    rng = np.random.default_rng(0)
    encode_table(rng.integers(1, 10, 5000), rng.integers(2, size=5000), None)


@pytest.mark.parametrize("row_count", [40, 400, 4000])
def test_discrete_tables_are_accepted(row_count):
    rng = np.random.default_rng(0)
    for outcome_mean in np.geomspace(0.2, 20, 25):
        y = rng.negative_binomial(0.5, 0.5 / (0.5 + outcome_mean), row_count)
        order = np.argsort(y)  # a sorted table has each group's maximum in its last row
        w = np.arange(row_count) % 2
        experiment = np.arange(row_count) // 20
        encode_table(y[order], w[order], rng.integers(2, size=(row_count, 3)), experiment=experiment[order])


@pytest.mark.parametrize("is_binary", [False, True])
def test_total_row_of_each_arm_is_rejected(trial, is_binary):
    trial = trial.assign(y=(trial.y > 150).astype(int)) if is_binary else trial
    with pytest.raises(CatebenchError, match="total of other rows at position 200, position 201:"):
        encode_trial(pd.concat([trial, trial.groupby("w", as_index=False).y.sum()]))


def test_subtotal_rows_of_experiments_are_rejected(trial):
    trial = trial.assign(site=trial.age % 3)
    table = pd.concat([trial, trial.groupby(["site", "w"], as_index=False).y.sum()])
    with pytest.raises(CatebenchError, match=r"total of other rows at position 200, .*position 205:"):
        encode_table(table.y, table.w, None, experiment=table.site)


def test_identifier_covariate_is_rejected_unless_declared(trial):
    trial = trial.assign(email=[f"person{index}@example.org" for index in range(200)])
    with pytest.raises(CatebenchError, match="'email' has 200 different labels") as error:
        encode_trial(trial)
    assert "example.org" not in str(error.value)
    assert encode_trial(trial, categorical=["email"]).x.shape == (200, 202)


@pytest.mark.parametrize("cell", [np.nan, None, " ", "n/a"])
def test_covariate_without_values_gets_notice(trial, cell):
    with pytest.warns(InputWarning, match="'income' has no values"):
        encode_trial(trial.assign(income=cell))


def test_covariate_with_only_late_values_is_accepted(trial):
    assert encode_trial(trial.assign(income=trial.income.where(trial.index > 190))).x.shape == (200, 3)


def test_matrix_over_memory_limit_is_rejected_before_allocation(monkeypatch):
    monkeypatch.setattr(schema, "get_memory_limit", lambda: 1e8)
    index = np.arange(20_000)
    with pytest.raises(CatebenchError, match=r"\(900 for 'zip'\) need at least 0.3 GB, over the memory limit of 0.1"):
        encode_table(np.sin(index), index % 2, {"zip": index % 900}, categorical=["zip"])
