import re
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from hydra.types import RunMode
from hypothesis import given
from hypothesis import strategies as st

from catebench.api.methods import instantiate_method, resolve_method
from catebench.benchmark.paper import PAPER_TABLES_PATH
from catebench.benchmark.results import migrate_results
from catebench.cli.hydra_adapter import register_extensions, to_dict
from catebench.config.instantiate import get_settings, instantiate, resolve_target
from catebench.config.options import CONFIG_DIRECTORY, list_options, load_config_option
from catebench.config.validation import validate_values
from catebench.core import registry
from catebench.core.constraints import satisfies_constraint
from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.runner.benchmark_job import get_run_properties
from catebench.runner.run_config import describe_method_variant, validate_run_config

CLASS_GROUPS = ("learner", "transfer", "network", "trainer")
# The settings in which each variant differs from its class's defaults.
VARIANT_SETTINGS = {
    "joint_paper": {"refit": False},
    "mlrw_paper": {"adapt": "all"},
    "multi_head_paper": {"refit": False},
    "sf_reptile_one_rate": {"adapt": "all", "outer_rates": [1.0, 1.0]},
    "sf_reptile_paper": {"adapt": "all"},
}
# Transfer methods that have no settings, and so no class, with a learner that accepts each.
CLASSLESS_TRANSFERS = {"auto": "auto", "hierarchical": "gp", "indicators": "econml", "none": "t", "pooled": "t"}


def compose_config(*overrides, **options):
    register_extensions(list(overrides))
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return compose("train", list(overrides), **options)


def list_preset_rows(preset):
    sweeper_params = compose_config(f"preset={preset}", return_hydra_config=True).hydra.sweeper.params
    return [row.split("-") for row in re.findall(r"[\w-]+", sweeper_params.get("row", ""))]


def convert_tuples_to_lists(value):
    if isinstance(value, dict):
        return {key: convert_tuples_to_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_tuples_to_lists(item) for item in value]
    return value


def describe_method(method):
    return {
        "names": (method.learner_name, method.transfer_name),
        "types": [type(part) for part in (method.learner, method.transfer, method.network, method.trainer)],
        "settings": convert_tuples_to_lists(method.get_settings()),
        "estimator_type": type(method.build_estimator(seed=0)),
    }


def skip_if_not_installed(learner):
    if package := getattr(registry.resolve("learner", learner), "package", None):
        pytest.importorskip(package)


@pytest.mark.parametrize(
    ("group", "name"),
    [
        (group, name)
        for group in CLASS_GROUPS
        for name in list_options(group)
        if group != "transfer" or name not in CLASSLESS_TRANSFERS
    ],
)
def test_shipped_option_has_constructor_defaults(group, name):
    section = load_config_option(group, name)
    cls = resolve_target(section, group)
    assert cls is registry.resolve(group, section.get("name", name))
    # `Method.build_estimator` sets the excluded parameters.
    defaults = {key: value for key, value in cls().get_params().items() if key not in ("seed", "hierarchical")}
    assert get_settings(section) == convert_tuples_to_lists(defaults) | VARIANT_SETTINGS.get(name, {})


@pytest.mark.parametrize("group", CLASS_GROUPS)
def test_registered_class_has_shipped_option(group):
    shipped_classes = [name for name in registry.list_names(group) if name in list_options(group)]
    builtin_classes = [
        name for name in registry.list_names(group) if registry.resolve(group, name).__module__.startswith("catebench.")
    ]
    assert shipped_classes == builtin_classes


@pytest.mark.parametrize(
    ("learner", "transfer", "input_type"),
    [
        *((learner, None, "table") for learner in list_options("learner")),
        *((CLASSLESS_TRANSFERS.get(transfer, "t"), transfer, "table") for transfer in list_options("transfer")),
        ("y", "mlrw", "images"),
    ],
)
def test_command_line_builds_same_method_as_python(learner, transfer, input_type):
    skip_if_not_installed(learner)
    overrides = [f"learner={learner}", "dgp=mnist" if input_type == "images" else "dgp=gotv_lm"]
    if transfer is not None:
        overrides.append(f"transfer={transfer}")
    method = instantiate_method(validate_run_config(to_dict(compose_config(*overrides))))
    assert describe_method(method) == describe_method(resolve_method(learner, transfer, input_type))


@pytest.mark.parametrize("group", ["dgp", "transfer", "network", "protocol"])
def test_loaded_option_is_valid_copy_of_hydra_composition(group):
    for name in set(list_options(group)) - {"table"}:  # which has settings that only a user can provide
        section = load_config_option(group, name)
        validate_values(section)
        assert name.startswith(section["name"])
        assert section == to_dict(compose_config(f"{group}={name}")[group])


@pytest.mark.parametrize("preset", list_options("preset"))
def test_preset_is_multirun_of_valid_methods(preset):
    assert compose_config(f"preset={preset}", return_hydra_config=True).hydra.mode == RunMode.MULTIRUN
    for learner, transfer in list_preset_rows(preset):
        resolve_method(learner, transfer)


def test_table_preset_includes_every_paper_method_in_paper_form():
    preset_methods = set()
    for learner, transfer_option in list_preset_rows("table2"):
        transfer = load_config_option("transfer", transfer_option)
        if get_run_properties({"dgp": {}, "transfer": transfer}).paper_form:
            preset_methods.add((learner, transfer["name"]))
    paper = pd.read_csv(PAPER_TABLES_PATH)
    paper_methods = set(zip(paper["learner"], paper["transfer"], strict=True))
    assert len(paper_methods) == 26
    assert paper_methods <= preset_methods


@pytest.mark.parametrize("transfer", list_options("transfer"))
def test_run_properties_match_migrated_labels(transfer):
    config = {"learner": {}, "transfer": load_config_option("transfer", transfer), "network": {"name": "mlp"}}
    config["dgp"] = load_config_option("dgp", "gotv_lm")
    labels = {"variant": describe_method_variant(config), "setting": "relatedness=1", "data": "synthetic voters"}
    (record,) = migrate_results(pd.DataFrame([labels])).to_dict("records")
    properties = asdict(get_run_properties(config))
    np.testing.assert_equal(properties, {name: record[name] for name in properties})


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("dgp=mnist", ("cnn", "new_experiment", "none")),
        ("dgp=mnist network=mlp protocol=all_experiments row=t-warm", ("mlp", "all_experiments", "warm")),
    ],
)
def test_dgp_selects_other_options_unless_overridden(overrides, expected):
    config = compose_config(*overrides.split())
    assert (config.network.name, config.protocol.name, config.transfer.name) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("learner=t_rf transfer=mlrw dgp=gotv_lm", "choose from none, pooled"),
        ("learner=t transfer=hierarchical", "choose from frozen"),
        ("learner=t_lm dgp=mnist", "needs a table"),
        ("dgp=gotv_lm network=cnn", "needs images"),
        ("dgp=ihdp transfer=pooled", "must not share rows"),
    ],
)
def test_validation_rejects_incompatible_options(overrides, message):
    with pytest.raises(IncompatibleConfigError, match=message):
        validate_run_config(to_dict(compose_config(*overrides.split())))


def test_instantiate_names_missing_dependency_of_target(tmp_path, monkeypatch):
    (tmp_path / "plugin_package").mkdir()
    (tmp_path / "plugin_package" / "learners.py").write_text("import not_installed")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CatebenchError, match="No module named 'not_installed'"):
        instantiate({"_target_": "plugin_package.learners.Learner"})


def test_resolve_method_names_unknown_setting():
    with pytest.raises(CatebenchError, match=r"no setting 'stepz'.*steps"):
        resolve_method("t", stepz=3)


@given(st.one_of(st.none(), st.booleans(), st.integers(-3, 3), st.floats(), st.text(max_size=2)))
def test_constraints_match_python_predicates(value):
    assert satisfies_constraint("null or integer >= 1", value) == (value is None or (type(value) is int and value >= 1))
    assert satisfies_constraint("number > 0 <= 1", value) == (type(value) in (int, float) and 0 < value <= 1)
    assert satisfies_constraint("pair of boolean", [value, True]) == (type(value) is bool)
    assert not satisfies_constraint("non-empty list of text", [])
