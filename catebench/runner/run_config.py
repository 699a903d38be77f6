"""The config of a whole run: its validation, and the labels that its results carry."""

from collections.abc import Sequence
from typing import Any

from catebench.config.instantiate import get_settings
from catebench.config.options import LABEL_MAPPING_KEYS, Config, list_options, load_config_option
from catebench.config.validation import validate_sections
from catebench.core.errors import IncompatibleConfigError


def validate_run_config(config: Config) -> Config:
    """Validate `config`, and return a copy that has the sections ``network`` and ``regressor`` only if they apply.

    Raises
    ------
    IncompatibleConfigError
        If the learner, the transfer method, the network and the DGP cannot be combined.
    CatebenchError
        If a value is invalid.
    """
    validate_sections(config)
    config = dict(config)
    dgp = config["dgp"]
    if not dgp.get("related", True) and config["transfer"]["name"] != "none":
        if config["transfer"]["name"] != "auto":
            raise IncompatibleConfigError(
                f"the experiments of dgp={dgp['name']} must not share rows: choose transfer=none"
            )
        config["transfer"] = load_config_option("transfer", "none")

    from catebench.api.methods import instantiate_method  # imports NumPy, which an invalid value must not wait for

    method = instantiate_method(config)
    if method.regressor is None:
        del config["regressor"]
    else:
        config["regressor"] = config["regressor"] | {"name": method.regressor_name}
    if method.network is None:
        del config["network"]
    elif config["network"].get("channels") and dgp.get("inputs") != "images":
        raise IncompatibleConfigError(
            f"network={config['network']['name']} needs images, not dgp={dgp['name']}: choose mlp"
        )
    return config


def get_result_inputs(config: Config) -> Config:
    """Return the entries of `config` on which the results depend."""
    return {key: value for key, value in config.items() if key != "output_dir"}


def get_repeat_seeds(config: Config) -> range:
    """Return the seed of each repeat of `config`."""
    return range(config["seed"], config["seed"] + config["repeats"])


def describe_changed_settings(config: Config, *groups: str) -> str:
    """List, as ``key=value``, the settings of the sections `groups` that differ from the shipped option.

    The setting that a section names under its ``form`` key is always listed.
    """
    tokens = []
    for group in groups:
        section = config.get(group, {})
        is_shipped = section.get("name") in list_options(group)
        defaults = load_config_option(group, section["name"]) if is_shipped else {}
        for key, value in get_settings(section).items():
            if key not in defaults or defaults[key] != value or key == section.get("form"):
                tokens.append(f"{key}={_format_value(value)}")
    return " ".join(tokens)


def describe_method_variant(config: Config) -> str:
    """Return the ``variant`` label of a validated `config`: the method's form and its changed settings."""
    if "regressor" in config:
        regressor = f"regressor={config['regressor']['name']}"
        return _join_non_empty([regressor, describe_changed_settings(config, "regressor", "learner")])
    if "network" not in config:
        return describe_changed_settings(config, "learner")
    parts = [describe_changed_settings(config, "learner", "transfer", "network")]
    default_network = "cnn" if config["dgp"].get("inputs") == "images" else "mlp"
    if config["network"]["name"] != default_network:
        parts.append(f"network={config['network']['name']}")
    return _join_non_empty(parts)


def describe_settings(section: Config, keys: Sequence[str]) -> str:
    """List, as ``key=value``, the settings `keys` of `section`."""
    return " ".join(f"{key}={_format_value(section[key])}" for key in keys if key in section)


def format_run_name(config: Config, dgp_settings: str = "") -> str:
    """Return the name of the run of a validated `config`, in which `dgp_settings` follows the DGP's name."""
    method = f"{config['learner']['name']}-{config['transfer']['name']}"
    variant = describe_method_variant(config)
    return _join_non_empty([method, variant, "on", config["dgp"]["name"], dgp_settings, f"seed={config['seed']}"])


def flatten_config(config: Config, prefix: str = "") -> dict[str, Any]:
    """Return the settings of `config` by dotted key. The value of a section's own key is its ``name``."""
    values = {}
    if prefix and "name" in config:
        values[prefix.rstrip(".")] = config["name"]
    for key, value in get_settings(config).items():
        # Distinct labels may have the same MLflow key, so a mapping by label is one value.
        if isinstance(value, dict) and key not in LABEL_MAPPING_KEYS:
            values |= flatten_config(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _join_non_empty(parts: Sequence[str]) -> str:
    return " ".join(part for part in parts if part)
