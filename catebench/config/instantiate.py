"""Instantiation of config sections.

A section names its target by ``_target_``, an import path, or by ``_builtin_``, a name in the registry.
"""

import inspect
from collections.abc import Collection, Iterable
from typing import Any

from catebench.config.options import Config
from catebench.core import registry
from catebench.core.errors import CatebenchError

# Keys that describe a section, and are not passed to its target.
METADATA_KEYS = frozenset(
    {"_builtin_", "_recursive_", "_target_", "form", "inputs", "job", "name", "percent", "related", "valid"}
)


def get_settings(section: Config) -> Config:
    """Return the entries of `section` that its target receives."""
    return {key: value for key, value in section.items() if key not in METADATA_KEYS}


def resolve_target(section: Config, group: str = "") -> Any:
    """Import the target of `section`, which belongs to the config group `group`. Return None if it has none."""
    if "_target_" in section:
        return registry.import_target(section["_target_"])
    return registry.resolve(group, section["_builtin_"]) if "_builtin_" in section else None


def instantiate(section: Config, group: str = "", /, **arguments: Any) -> Any:
    """Call the target of `section` with its settings.

    Parameters
    ----------
    section : dict
        Nested dicts with a ``_target_`` are instantiated first, unless ``_recursive_`` is false.
    group : str
        The config group, which a ``_builtin_`` target needs.
    **arguments
        Further arguments of the target.
    """
    target = resolve_target(section, group)
    settings = get_settings(section)
    parameters = inspect.signature(target).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        owner = f"{group}={section.get('name')}" if group else registry.get_import_path(target)
        validate_keys(settings, [name for name in parameters if name not in arguments], owner)
    if section.get("_recursive_", True):
        settings = _instantiate_nested(settings)
    return target(**settings, **arguments)


def validate_keys(keys: Iterable[str], valid_keys: Collection[str], owner: str) -> None:
    """Raise `CatebenchError` for the first of `keys` that is not among the `valid_keys` of `owner`."""
    for key in keys:
        if key not in valid_keys:
            advice = f"choose from {', '.join(valid_keys)}" if valid_keys else "it has none"
            raise CatebenchError(f"{owner} has no setting {key!r}: {advice}")


def _instantiate_nested(value: Any) -> Any:
    if isinstance(value, list):
        return [_instantiate_nested(item) for item in value]
    if not isinstance(value, dict):
        return value
    return (
        instantiate(value) if "_target_" in value else {key: _instantiate_nested(item) for key, item in value.items()}
    )
