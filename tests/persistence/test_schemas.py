"""Stored keys change only with a new version of their type."""

import json
import os
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from catebench.core import registry
from catebench.estimators.baselines import ConstantEffect
from catebench.persistence import migrations
from catebench.persistence.archive import read_document
from catebench.persistence.migrations.v1.document import migrate_v1_to_v2
from catebench.persistence.nodes import decode_node, encode_node

SNAPSHOT_PATH = Path(__file__).with_name("schemas.json")
FORMAT1_PATH = Path(__file__).parent.parent / "format1" / "bcf-hierarchical.catebench"


def describe_schemas():
    descriptions = {}
    for group in registry._REGISTRY.keys() - {"hook"}:
        for name in registry.list_names(group):
            cls = registry.resolve(group, name)
            if cls.__module__.startswith("catebench.") and (schema := vars(cls).get("storage_schema")):
                assert schema.type == f"{group}/{name}"
                sections = {"params": schema.params, "state": schema.state, "children": schema.children}
                descriptions[f"{schema.type} v{schema.version}"] = {key: sorted(keys) for key, keys in sections.items()}
    return descriptions


def test_schemas_match_snapshot():
    """Set CATEBENCH_UPDATE_SNAPSHOTS=1 to add new types and versions. Recorded ones are never overwritten."""
    descriptions = describe_schemas()
    snapshot = json.loads(SNAPSHOT_PATH.read_text())
    if os.environ.get("CATEBENCH_UPDATE_SNAPSHOTS"):
        snapshot = descriptions | snapshot
        lines = [f"{json.dumps(key)}: {json.dumps(snapshot[key])}" for key in sorted(snapshot)]
        SNAPSHOT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert descriptions == {key: snapshot.get(key) for key in descriptions}
    for key in snapshot.keys() - descriptions.keys():
        type_name, version = key.split(" v")
        assert (type_name, int(version)) in migrations._NODE_MIGRATIONS


def test_renamed_attribute_keeps_stored_key(simulate, monkeypatch):
    fitted = ConstantEffect().fit(simulate()[0])
    expected = encode_node(fitted)
    fitted.difference_ = vars(fitted).pop("effect_")
    renamed_schema = replace(ConstantEffect.storage_schema, state={"effect": "difference_"})
    monkeypatch.setattr(ConstantEffect, "storage_schema", renamed_schema)
    assert encode_node(fitted) == expected
    assert decode_node(expected).difference_ == fitted.difference_


def test_node_migration_runs_before_validation(simulate, monkeypatch):
    node = encode_node(ConstantEffect().fit(simulate()[0]))
    old_node = node | {"version": 0, "state": {"old_effect": 3.0}}

    def migrate(node, fitted):
        return node | {"state": {"effect": node["state"]["old_effect"]}}

    monkeypatch.setitem(migrations._NODE_MIGRATIONS, ("learner/constant", 0), migrate)
    assert decode_node(old_node).effect_ == 3.0


def test_format1_migration_is_pure():
    document = read_document(FORMAT1_PATH)
    original = deepcopy(document)
    migrate_v1_to_v2(document)
    np.testing.assert_equal(document, original)


def test_format1_migration_rejects_unconsumed_key():
    document = read_document(FORMAT1_PATH)
    document["contrasts"][0]["estimator"]["link"]["extra"] = 1
    with pytest.raises(ValueError, match="extra"):
        migrate_v1_to_v2(document)
