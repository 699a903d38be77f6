"""The shipped YAML files: one per option of each config group."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from catebench.core.errors import CatebenchError

Config = dict[str, Any]

# The settings of ``dgp=table`` whose values are labels, column names or paths.
TABLE_TEXT_KEYS = frozenset(
    {"categorical", "cluster", "control", "covariates", "experiment", "id", "outcome", "path", "received", "sheet"}
    | {"subgroups", "success", "target", "treatment", "weight"}
)
# Those whose value may be a mapping by treatment label. Its keys are data, and not the names of settings.
LABEL_MAPPING_KEYS = frozenset({"cost", "propensity"})

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
# Inside the package in a wheel, beside it in a checkout.
CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "configs"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "configs"


def is_table_config(config: Config) -> bool:
    """Return whether `config` describes the analysis of a user's table."""
    return "job" in config.get("dgp", {})


def list_options(group: str) -> list[str]:
    """Return the names of the shipped options of `group`, sorted."""
    return sorted(path.stem for path in (CONFIG_DIRECTORY / group).glob("*.yaml"))


def load_config_option(group: str, name: str) -> Config:
    """Return the section that Hydra would compose for ``group=name``, without importing Hydra."""
    if name not in list_options(group):
        raise CatebenchError(f"{group}={name} is unknown: choose from {', '.join(list_options(group))}")
    return deepcopy(_read_option(group, name))


@cache
def _read_option(group: str, name: str) -> Config:
    content = yaml.safe_load((CONFIG_DIRECTORY / group / f"{name}.yaml").read_bytes())
    # In Hydra's defaults list, a bare name extends that option, and a mapping selects an option of another group.
    base_names = [entry for entry in content.pop("defaults", []) if isinstance(entry, str) and entry != "_self_"]
    section: Config = {}
    for layer in (*(_read_option(group, base_name) for base_name in base_names), content):
        for key, value in layer.items():
            section[key] = section.get(key, {}) | value if isinstance(value, dict) else value
    return section
