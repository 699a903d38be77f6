import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from catebench.api.methods import instantiate_method
from catebench.cli.hydra_adapter import register_extensions, to_dict
from catebench.cli.overrides import insert_first_sweep_values, quote_labels, remove_shadowed_overrides
from catebench.config.options import CONFIG_DIRECTORY
from catebench.core.errors import CatebenchError
from catebench.runner.run_config import validate_run_config


def compose_table_config(*arguments):
    register_extensions([])
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return to_dict(compose("train", quote_labels(["dgp=table", "dgp.path=a.csv", "learner=t_lm", *arguments])))


def parse_override(argument):
    return OverridesParser.create().parse_overrides(quote_labels(["dgp=table", argument]))[1]


@pytest.mark.parametrize(
    "label",
    [
        "1.10",
        "2024_01",
        "007",
        "1e3",
        "0",
        "true",
        "nan",
        "-inf",
        "No E-Mail",
        "Contrôle",
        "東京",
        "Men's",
        "spend (USD)",
    ],
)
def test_label_stays_as_typed(label):
    assert parse_override(f"dgp.target={label}").value() == label
    assert parse_override(f"dgp.covariates=[{label}, {label}]").value() == [label, label]


@given(st.text("a1._-'\" é=%$*/", min_size=1).map(lambda text: f"x{text}x"))
def test_any_label_without_separators_stays_as_typed(label):
    assert parse_override(f"++dgp.control={label}").value() == label


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("null", None),
        ("'null'", "null"),
        ("[]", []),
        ("", ""),
        ("'a, [b]'", "a, [b]"),
        (r"a\,b\ c", "a,b c"),
        (r"C:\data\a.csv", r"C:\data\a.csv"),
        ("['a,b', \"it's\", 1.10]", ["a,b", "it's", "1.10"]),
    ],
)
def test_hydra_syntax_keeps_its_meaning(text, expected):
    assert parse_override(f"dgp.id={text}").value() == expected


@pytest.mark.parametrize("text", ["1.10,1.20", "choice(1.10, 1.20)"])
def test_swept_labels_stay_as_typed(text):
    assert list(parse_override(f"dgp.target={text}").sweep_string_iterator()) == ["'1.10'", "'1.20'"]


def test_other_dgp_keeps_numeric_setting():
    assert quote_labels(["dgp=waves", "dgp.weight=0.50"]) == ["dgp=waves", "dgp.weight=0.50"]


def test_propensity_mapping_takes_any_label():
    argument = "dgp.propensity={1: 0.1, 1.10: .1, Été doux: 1e-1, 10%: p 1, 10$: 2024_01, 'a, b: c': 0.1, valid: 0.1}"
    config = validate_run_config(compose_table_config(argument))
    expected = {"1": 0.1, "1.10": 0.1, "Été doux": 0.1, "10%": "p 1", "10$": "2024_01", "a, b: c": 0.1, "valid": 0.1}
    assert config["dgp"]["propensity"] == expected


def test_mapping_without_value_is_rejected():
    with pytest.raises(CatebenchError, match="write label: value"):
        quote_labels(["dgp.propensity={a, b: 0.5}"])


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("+learner.base=x", "learner=t_lm has no setting 'base'"),
        ("+transfer.base=x", "transfer=none has no setting 'base': it has none"),
        ("+dgp.clusters=x", "dgp=table has no setting 'clusters': choose from .*cluster"),
    ],
)
def test_added_setting_is_rejected(argument, message):
    with pytest.raises(CatebenchError, match=message):
        instantiate_method(validate_run_config(compose_table_config(argument)))


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("dgp=gotv_lm,gotv_rf", ["dgp=gotv_lm"]),
        ("dgp=glob(gotv_r*)", ["dgp=gotv_rf"]),
        ("++dgp.fraction=0.1,0.2", ["++dgp.fraction=0.1"]),
        ("seed=shuffle(range(3,9))", ["seed=3"]),
        ("protocol.sizes=[1,2]", []),
        ("network.learning_rate=interval(0.1,1)", []),
    ],
)
def test_first_sweep_value_is_inserted_reversibly(argument, expected):
    arguments = insert_first_sweep_values(["repeats=2", argument])
    assert arguments == ["repeats=2", *expected, argument]
    assert remove_shadowed_overrides(arguments) == ["repeats=2", argument]


@pytest.mark.parametrize("prefix", ["", "++"])
def test_sweep_accepts_setting_of_swept_options(train, prefix):
    dgp_arguments = ["dgp=sites", "dgp.experiments=2", "dgp.rows=80", "dgp.test_rows=20", "protocol=all_experiments"]
    train("-m", "learner=t_rf,s_rf", f"{prefix}learner.trees=2", *dgp_arguments)
    variants = train.read_results().groupby("learner")["variant"].first()
    assert variants.to_dict() == {
        "s_rf": "trees=2",
        "t_rf": "trees=2",
    }


def test_table_run_with_chdir_reads_labels_and_paths_as_typed(train, shops):
    shops["shop"] = shops["shop"].map({"a": "1.1", "b": "1.10", "c": "2", "new": "3"})
    shops["group"] = shops["group"].map({"coupon": "10% été", "nothing": "10$"})
    shops.rename(columns={"age": "2024_01"}).to_csv(train.output_directory.parent / "données.csv", index=False)
    stdout, _ = train(
        *("dgp=table", "dgp.path=données.csv", "dgp.outcome=spend", "dgp.treatment=group", "dgp.control=10$"),
        *("dgp.covariates=[2024_01]", "dgp.experiment=shop", "dgp.target=1.10", "dgp.propensity={10% été: 0.5}"),
        *("dgp.intervals=false", "learner=t_lm", "hydra.job.chdir=true"),
    )
    assert "in 1.10" in stdout
    assert list(train.output_directory.rglob("mlflow.db")) == [train.output_directory / "mlflow.db"]
