"""Methods from the names and configs of the command line."""

from dataclasses import replace
from typing import Any

from catebench.config.instantiate import get_settings, instantiate
from catebench.config.options import Config, list_options, load_config_option
from catebench.core import registry
from catebench.core.errors import CatebenchError
from catebench.core.tags import DeclaresRoles
from catebench.estimators.method import Method, create_method


def resolve_method(learner: Any, transfer: Any = None, input_type: str = "table", **settings: Any) -> Method:
    """Like `create_method`, but `transfer` and `regressor` may also name shipped options, such as ``"mlrw_paper"``."""
    if isinstance(settings.get("regressor"), str):
        settings["regressor"] = _instantiate_regressor(load_config_option("regressor", settings["regressor"]))
    if isinstance(transfer, str) and transfer not in registry.list_names("transfer"):
        if transfer in list_options("transfer"):
            section = load_config_option("transfer", transfer)
            return create_method(learner, section["name"], input_type, **get_settings(section) | settings)
        if isinstance(learner, str) and transfer not in registry.resolve("learner", learner)().get_tags().transfers:
            names = sorted({*list_options("transfer"), *registry.list_names("transfer")})
            raise CatebenchError(f"transfer={transfer} is unknown: choose from {', '.join(names)}")
    return create_method(learner, transfer, input_type, **settings)


def instantiate_method(config: Config) -> Method:
    """Build the method of a run's `config` from its sections ``learner``, ``transfer`` and so on."""
    learner = instantiate(config["learner"], "learner")
    transfer = config["transfer"]["name"]
    regressor = _instantiate_regressor(config.get("regressor", {}))
    is_neural = isinstance(learner, DeclaresRoles) and regressor is None
    if "_target_" in config["transfer"] or ("_builtin_" in config["transfer"] and is_neural):
        transfer = instantiate(config["transfer"], "transfer")
    method = create_method(
        learner,
        transfer,
        config["dgp"].get("inputs", "table"),
        network=instantiate(config["network"], "network") if is_neural else None,
        trainer=instantiate(config["trainer"], "trainer"),
        regressor=regressor,
    )
    return replace(method, learner_name=config["learner"]["name"], transfer_name=config["transfer"]["name"])


def _instantiate_regressor(section: Config) -> Any:
    """Build the regressor of a ``regressor`` section, or return None if the section has no target."""
    if section.get("_target_") is None:
        if settings := get_settings(section):
            raise CatebenchError(f"regressor.{next(iter(settings))} needs a regressor: set regressor._target_")
        return None
    try:
        return instantiate(section)
    except TypeError as error:  # such as a missing argument
        raise CatebenchError(f"regressor._target_={section['_target_']} cannot be built: {error}") from error
