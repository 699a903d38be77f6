"""The ``regressor`` section of a run's config."""

import pytest
from hydra import compose, initialize_config_dir

from catebench.api.methods import instantiate_method, resolve_method
from catebench.cli.hydra_adapter import register_extensions, to_dict
from catebench.config.options import CONFIG_DIRECTORY
from catebench.core.errors import CatebenchError
from catebench.runner.run_config import describe_method_variant, flatten_config, validate_run_config


def compose_run_config(*overrides):
    register_extensions([])
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return validate_run_config(to_dict(compose("train", ["dgp=sites", "learner=x", *overrides])))


def test_results_name_regressor_with_its_settings():
    config = compose_run_config("regressor._target_=sklearn.linear_model.Ridge", "+regressor.alpha=3")
    assert instantiate_method(config).regressor.alpha == 3
    assert describe_method_variant(config) == "regressor=Ridge alpha=3"
    assert flatten_config(config)["regressor"] == "Ridge"
    assert "network" not in config


def test_neural_run_has_no_regressor_section():
    assert "regressor" not in compose_run_config()


@pytest.mark.parametrize("name", ["boosting", "forest", "ridge"])
def test_shipped_regressor_is_same_in_python(name, simulate):
    method = instantiate_method(compose_run_config(f"regressor={name}"))
    assert method.get_settings() == resolve_method("x", regressor=name).get_settings()
    data, true_effects = simulate(sizes=(400,))
    effects = method.build_estimator(0).fit(data).effect(data.x, data.experiment)
    assert ((effects - true_effects) ** 2).mean() < true_effects.var() / 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+regressor.alpha=3"], r"regressor\.alpha needs a regressor"),
        (["regressor._target_=sklearn.pipeline.Pipeline"], "cannot be built.*steps"),
        (["regressor=ridge", "+regressor.depth=3"], "has no setting 'depth'"),
        (["regressor=ridge", "transfer=mlrw"], "transfer=mlrw does not work with learner=x regressor=RidgeCV"),
    ],
)
def test_invalid_regressor_section_raises(overrides, message):
    with pytest.raises(CatebenchError, match=message):
        compose_run_config(*overrides)
