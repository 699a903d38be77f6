"""Helpers that consume every key of a format-1 record."""

from collections.abc import Mapping
from typing import Any

Record = dict[str, Any]


def make_node(
    type_name: str, params: Record | None = None, state: Record | None = None, children: Record | None = None
) -> Record:
    """Create a node of version 1 of `type_name`."""
    return {"type": type_name, "version": 1, "params": params or {}, "state": state or {}, "children": children or {}}


def unpack_record(record: Record, *keys: str) -> list[Any]:
    """Return the values of `keys`, which must be exactly the keys of `record`."""
    if difference := set(keys) ^ set(record):
        raise ValueError(f"a format-1 record has missing or unexpected keys {sorted(difference)}")
    return [record[key] for key in keys]


def rename_keys(record: Record, new_keys: Mapping[str, str]) -> Record:
    """Return `record` under `new_keys`, which must map exactly the keys of `record`."""
    return dict(zip(new_keys.values(), unpack_record(record, *new_keys), strict=True))
