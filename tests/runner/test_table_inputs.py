import pytest

from catebench import CatebenchError
from catebench.datasets.download import get_data_directory
from catebench.runner.table_inputs import read_table_input
from catebench.runner.table_job import fit_table_model

HILLSTROM_SETTINGS = {
    "outcome": "visit",
    "treatment": "segment",
    "control": "No E-Mail",
    "covariates": ["hist*", "*mens"],
}
GOTV_SETTINGS = {
    "outcome": "voted",
    "treatment": "treatment",
    "control": "Control",
    "cluster": "hh_id",
    "covariates": ["sex", "yob", "g200?", "p200?"],
}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": None}, "dgp.covariates is required: the columns are 'customer', 'shop', 'age'"),
        ({"covariates": ["age", "spend"]}, "'spend' is the outcome"),
        ({"covariates": ["age", "agee"]}, "no column 'agee'"),
        ({"covariates": ["z*"]}, "no column matches 'z\\*'"),
        ({"categorical": ["customer"]}, "must be among the covariates"),
        ({"target": "old"}, "dgp.target 'old' is unknown: choose from 'a', 'b', 'c', 'new'"),
        ({"target": "new", "experiment": None}, "dgp.target needs dgp.experiment"),
    ],
)
def test_read_rejects_invalid_setting(shops, make_table_config, settings, message):
    with pytest.raises(CatebenchError, match=message):
        read_table_input(make_table_config(shops, **settings)["dgp"])


def test_covariate_pattern_skips_columns_with_another_role(shops, make_table_config):
    table = read_table_input(make_table_config(shops, covariates="*", id="customer")["dgp"]).table
    assert table.encoder.schema.names == ["age", "channel", *(f"x{index}" for index in range(8))]


def test_files_are_experiments_without_experiment_column(shops, make_table_config, tmp_path):
    for name, frame in shops.groupby("shop"):
        frame.drop(columns="shop").to_parquet(tmp_path / f"{name}.parquet")
    table_input = read_table_input(make_table_config(shops, path=str(tmp_path / "*.parquet"), experiment=None)["dgp"])
    assert table_input.table.experiments == ["a", "b", "c", "new"]
    assert table_input.row_keys.iloc[-1].tolist() == [str(tmp_path / "new.parquet"), 60]


@pytest.mark.parametrize(
    ("relative_path", "settings", "expected_effects"),
    [
        ("hillstrom/hillstrom.csv", HILLSTROM_SETTINGS, {"Mens E-Mail": 0.077, "Womens E-Mail": 0.045}),
        ("gotv/GerberGreenLarimer_APSR_2008_social_pressure.csv.gz", GOTV_SETTINGS, {"Neighbors": 0.081}),
    ],
    ids=["hillstrom", "gotv"],
)
def test_raw_public_files_give_published_effects(shops, make_table_config, relative_path, settings, expected_effects):
    path = get_data_directory() / relative_path
    if not path.exists():
        pytest.skip(f"{relative_path} is not in the data directory")
    config = make_table_config(shops, "constant", path=str(path), experiment=None, **settings)
    model, _ = fit_table_model(read_table_input(config["dgp"]).table, config)
    assert {arm: model.ate(arm=arm) for arm in expected_effects} == pytest.approx(expected_effects, abs=0.0015)


def test_row_keys_omit_dropped_rows(shops, make_table_config):
    incomplete = shops.assign(spend=shops.spend.mask(shops.index.isin([1, 2])))
    table_input = read_table_input(make_table_config(incomplete, missing="drop")["dgp"])
    assert table_input.row_keys["row"].tolist() == [1, *range(4, len(shops) + 1)]
    assert sum(record.dropped_count for record in table_input.table.dropped_rows) == 2


def test_empty_covariate_is_ignored_only_under_wildcard(shops, make_table_config):
    table = read_table_input(make_table_config(shops.assign(x0=""), covariates="x*")["dgp"]).table
    assert table.encoder.schema.feature_names == [f"x{index}" for index in range(1, 8)]
    assert table.notices == ("column 'x0' has no values, and is ignored",)
    with pytest.raises(CatebenchError, match="'x0' has no values"):
        read_table_input(make_table_config(shops.assign(x0=""), covariates=["x*", "x0"])["dgp"])


@pytest.mark.parametrize(
    ("labels", "propensity"), [([0, 1, 2], {1: 0.2, 2: "p"}), (["0", "10$", "10%"], [["10%", "p"], ["10$", 0.2]])]
)
def test_propensity_accepts_any_arm_label(shops, make_table_config, labels, propensity):
    frame = shops.assign(offer=[labels[index % 3] for index in range(len(shops))], p=0.3)
    dgp = make_table_config(frame, treatment="offer", control="0")["dgp"] | {"propensity": propensity}
    assert read_table_input(dgp).table.arm_probabilities[0].tolist() == [0.2, 0.3]


def test_weight_and_received_columns_are_read(shops, make_table_config):
    frame = shops.assign(size=shops.index + 1, opened=shops.index % 2 == 0)
    table = read_table_input(make_table_config(frame, weight="size", received="opened")["dgp"]).table
    assert table.weight.tolist() == frame["size"].tolist()
    assert table.received.tolist() == frame["opened"].tolist()
