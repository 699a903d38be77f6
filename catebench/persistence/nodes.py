"""Conversion between objects and typed nodes of plain data.

A node is a dict with the keys ``type``, ``version``, ``params``, ``state`` and ``children``. The type of a built-in
class is ``"GROUP/NAME"`` in the registry, so a file cannot choose what is imported. The type of a plugin is its import
path, which is resolved only among the targets that the caller trusts. So is the import path of a function in one of a
class's ``function_params``.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from catebench.core import registry
from catebench.core.errors import CatebenchError, NotSerializableError
from catebench.core.params import Parameterized, get_param_names
from catebench.core.storage import StorageSchema
from catebench.persistence.migrations import migrate_node

Node = dict[str, Any]

_NODE_KEYS = {"type", "version", "params", "state", "children"}


def is_node(value: Any) -> bool:
    """Return whether `value` is a typed node."""
    return isinstance(value, dict) and value.keys() == _NODE_KEYS


def encode_node(instance: Any, fitted: bool = True) -> Node:
    """Convert `instance` to a node, which omits the fitted state unless `fitted`."""
    cls = type(instance)
    schema = vars(cls).get("storage_schema")
    is_builtin = cls.__module__.startswith("catebench.")
    if schema is None:
        if is_builtin or not isinstance(instance, Parameterized):
            reason = getattr(cls, "not_serializable_reason", f"it holds a {cls.__name__} object")
            raise NotSerializableError(f"this model cannot be saved: {reason}")
        schema = _infer_schema(cls, vars(instance))
    params = {name: getattr(instance, name) for name in schema.params}
    params |= {name: _encode_function(name, params[name]) for name in _list_function_params(cls, params)}
    node = {
        "type": schema.type if is_builtin else registry.get_import_path(cls),
        "version": schema.version,
        "params": {name: _encode_value(value, fitted=False) for name, value in params.items()},
    }
    for section, attributes in (("state", schema.state), ("children", schema.children)):
        items = attributes.items() if fitted else ()
        node[section] = {key: _encode_value(getattr(instance, name), fitted=True) for key, name in items}
    return node


def decode_node(node: Node, trusted: Collection[Any] = (), fitted: bool = True) -> Any:
    """Build the object that `node` describes.

    Parameters
    ----------
    node : dict
        The result of `encode_node`, of the current or an earlier version of its type.
    trusted : collection of str, type or function
        The plugins that may be imported.
    fitted : bool
        Whether the node includes fitted state.
    """
    node = migrate_node(node, fitted)
    cls = _resolve_type(node["type"], trusted)
    schema = vars(cls).get("storage_schema")
    if schema is None:
        schema = StorageSchema(node["type"], 1, tuple(node["params"]), {key: key for key in node["state"]})
    _validate_node(node, schema, fitted)

    arguments = {name: _decode_value(value, trusted, fitted=False) for name, value in node["params"].items()}
    attribute_names = {**schema.state, **schema.children}
    attributes = {
        attribute_names[key]: _decode_value(value, trusted, fitted=True)
        for key, value in (node["state"] | node["children"]).items()
    }
    arguments |= {name: attributes.pop(name) for name in get_param_names(cls) if name in attributes}
    arguments |= {name: _resolve_trusted(arguments[name], trusted) for name in _list_function_params(cls, arguments)}
    instance = cls(**arguments)
    if isinstance(instance, Parameterized):
        instance.validate_params()
    for name, value in attributes.items():
        setattr(instance, name, value)
    return instance


def _infer_schema(cls: type, attribute_names: Collection[str]) -> StorageSchema:
    """Infer a plugin's schema from its parameters and its public attributes that end in an underscore."""
    state = {name: name for name in attribute_names if name.endswith("_") and not name.startswith("_")}
    return StorageSchema(registry.get_import_path(cls), 1, get_param_names(cls), state)


def _list_function_params(cls: type, params: dict[str, Any]) -> list[str]:
    """List those of `params` that refer to users' code, and not to a built-in name."""
    function_params = getattr(cls, "function_params", {})
    return [name for name in function_params if name in params and params[name] not in function_params[name]]


def _encode_function(name: str, function: Any) -> str:
    if isinstance(function, str):
        return function
    with suppress(AttributeError, CatebenchError):
        if registry.import_target(path := registry.get_import_path(function)) is function:
            return path
    raise NotSerializableError(
        f"this model cannot be saved: its {name} has no import path. Define it at the top level of a Python module"
    )


def _encode_value(value: Any, fitted: bool) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if isinstance(value, list | tuple) and not hasattr(value, "storage_schema"):
        return [_encode_value(item, fitted) for item in value]
    if isinstance(value, dict):
        if "_target_" in value:
            raise NotSerializableError("this model cannot be saved: its settings name code to import")
        if not all(isinstance(key, str) for key in value):
            raise NotSerializableError("this model cannot be saved: it holds a dict whose keys are not strings")
        return {key: _encode_value(item, fitted) for key, item in value.items()}
    return encode_node(value, fitted)


def _decode_value(value: Any, trusted: Collection[Any], fitted: bool) -> Any:
    if is_node(value):
        return decode_node(value, trusted, fitted)
    if isinstance(value, list):
        return [_decode_value(item, trusted, fitted) for item in value]
    if isinstance(value, dict):
        return {key: _decode_value(item, trusted, fitted) for key, item in value.items()}
    return value


def _resolve_type(type_name: str, trusted: Collection[Any]) -> Any:
    if "/" in type_name:
        group, name = type_name.split("/", 1)
        cls = registry.resolve(group, name) if name in registry.list_names(group) else None
        if getattr(getattr(cls, "storage_schema", None), "type", None) != type_name:
            raise CatebenchError(f"the model holds the unknown type {type_name!r}: upgrade catebench")
        return cls
    return _resolve_trusted(type_name, trusted)


def _resolve_trusted(path: str, trusted: Collection[Any]) -> Any:
    for target in trusted:
        resolved = registry.import_target(target) if isinstance(target, str) else target
        # A package may export a class or function under another path than that of its definition.
        if path == target or (hasattr(resolved, "__qualname__") and path == registry.get_import_path(resolved)):
            return resolved
    raise CatebenchError(
        f"the model uses {path!r}, which is not part of catebench. If you trust that code, "
        "name it: load(path, trusted=[...]) in Python, --trust on the command line"
    )


def _validate_node(node: Node, schema: StorageSchema, fitted: bool) -> None:
    if node["version"] != schema.version:
        raise CatebenchError(
            f"the model holds version {node['version']} of {node['type']!r}, and the installed code reads version "
            f"{schema.version}: upgrade it"
        )
    expected_keys = {
        "params": set(schema.params),
        "state": set(schema.state if fitted else ()),
        "children": set(schema.children if fitted else ()),
    }
    for section, keys in expected_keys.items():
        if difference := keys ^ set(node[section]):
            raise ValueError(f"the {section} of {node['type']!r} has missing or unexpected keys {sorted(difference)}")
