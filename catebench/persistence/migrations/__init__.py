"""Ordered migrations of stored models. Each is a pure function on plain data, and imports no estimator."""

from collections.abc import Callable
from typing import Any

from catebench.persistence.migrations.v1.document import migrate_v1_to_v2

FORMAT_VERSION = 2

# Each entry converts a whole document of that format to the next format.
_DOCUMENT_MIGRATIONS: dict[int, Callable[[dict], dict]] = {1: migrate_v1_to_v2}

# Each entry converts one node of that type and version to the next version. Its second argument says whether the node
# includes fitted state.
_NODE_MIGRATIONS: dict[tuple[str, int], Callable[[dict, bool], dict]] = {}


def migrate_document(document: dict[str, Any]) -> dict[str, Any]:
    """Convert `document` to the current format."""
    while document["format"] != FORMAT_VERSION:
        document = _DOCUMENT_MIGRATIONS[document["format"]](document)
    return document


def migrate_node(node: dict[str, Any], fitted: bool) -> dict[str, Any]:
    """Convert `node`, which includes fitted state if `fitted`, to the current version of its type."""
    while migration := _NODE_MIGRATIONS.get((node["type"], node["version"])):
        node = migration(node, fitted) | {"version": node["version"] + 1}
    return node
