"""Validation of a config's values against the constraints of its YAML files and of the classes that they name."""

from catebench.config.instantiate import get_settings, resolve_target, validate_keys
from catebench.config.options import LABEL_MAPPING_KEYS, Config, is_table_config, list_options, load_config_option
from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError

SECTIONS = ("dgp", "learner", "transfer", "network", "regressor", "protocol", "trainer")
_CLASS_SECTIONS = ("network", "trainer", "learner", "transfer")  # cheapest import first


def validate_values(config: Config, prefix: str = "") -> None:
    """Check `config` and its nested sections against their ``valid`` keys. `prefix` precedes names in messages."""
    validate_constraints(config, config.get("valid", {}), prefix)
    for key, value in config.items():
        if isinstance(value, dict) and key != "valid" and key not in LABEL_MAPPING_KEYS:
            validate_values(value, f"{prefix}{key}.")


def validate_sections(config: Config) -> None:
    """Check every section of a run's `config`, importing only the classes whose settings were changed."""
    for group in SECTIONS:
        if not isinstance(config[group], dict):
            raise CatebenchError(f"{group}={config[group]} is unknown: choose from {', '.join(list_options(group))}")
    _validate_setting_names(config)
    validate_values(config)
    for group in _CLASS_SECTIONS:
        section = config[group]
        is_shipped = any(
            section == load_config_option(group, name)
            for name in list_options(group)
            if name.startswith(section.get("name", ""))
        )
        if not is_shipped:
            constraints = getattr(resolve_target(section, group), "parameter_constraints", {})
            settings = get_settings(section)
            validate_constraints(
                settings, {key: constraints[key] for key in settings if key in constraints}, f"{group}."
            )


def _validate_setting_names(config: Config) -> None:
    """Reject a ``+key=value`` in a shipped section that has no constructor to reject it."""
    groups = [] if {"_target_", "_builtin_"} & set(config["transfer"]) else ["transfer"]
    if is_table_config(config):
        groups.append("dgp")
    for group in groups:
        section = config[group]
        if section.get("name") not in list_options(group):
            continue
        shipped_section = load_config_option(group, section["name"])
        if section.get("job") == shipped_section.get("job"):
            validate_keys(get_settings(section), get_settings(shipped_section), f"{group}={section['name']}")
