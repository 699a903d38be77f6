from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from catebench.benchmark.results import SCHEMA_VERSION, RunProperties, migrate_results
from catebench.core.errors import CatebenchError

(V1_SWEEP_PATH,) = (Path(__file__).resolve().parents[1] / "format1" / "outputs" / "sweeps").glob("*/results.csv")
DEFAULT_PROPERTIES = asdict(RunProperties(True, False, np.nan, False))


def make_v1_results(**labels):
    return pd.DataFrame([{"variant": np.nan, "setting": np.nan, "data": "simulated sites", "mse": 1.0} | labels])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({}, {}),
        ({"variant": "adapt=slow steps=10"}, {"paper_form": False}),
        ({"variant": "refit=True"}, {"paper_form": False}),
        ({"variant": "refit=False"}, {}),
        ({"variant": "outer_rates=[1,1] adapt=all"}, {"single_outer_rate": True}),
        ({"variant": "outer_rates=[1,1.5] adapt=all"}, {}),
        ({"setting": "arm=Civic Duty relatedness=1"}, {"relatedness": 1}),
        ({"setting": "relatedness=0.5 sizes=[40,80]"}, {"relatedness": 0.5}),
        ({"setting": "relatedness=high"}, {}),
        ({"data": "synthetic voters"}, {"substitute_voters": True}),
        ({"data": "Michigan 2006 voters (Self)"}, {"substitute_voters": True}),
        ({"data": "voters of states.dta"}, {}),
    ],
)
def test_migration_derives_properties_from_v1_labels(labels, expected):
    (record,) = migrate_results(make_v1_results(**labels)).to_dict("records")
    np.testing.assert_equal({name: record[name] for name in DEFAULT_PROPERTIES}, DEFAULT_PROPERTIES | expected)
    assert record["schema_version"] == SCHEMA_VERSION


def test_migration_preserves_v1_columns():
    v1_results = pd.read_csv(V1_SWEEP_PATH)
    migrated = migrate_results(v1_results)
    assert "schema_version" not in v1_results
    assert list(migrated.columns) == [*v1_results.columns, *DEFAULT_PROPERTIES, "schema_version"]
    expected = v1_results.assign(variant="")
    pd.testing.assert_frame_equal(migrated[v1_results.columns], expected, check_dtype=False, check_exact=True)


def test_migration_does_not_parse_labels_of_current_rows():
    current = make_v1_results(variant="adapt=slow").assign(**DEFAULT_PROPERTIES, schema_version=SCHEMA_VERSION)
    migrated = migrate_results(pd.concat([current, make_v1_results(variant="adapt=slow")]))
    assert migrated["paper_form"].dtype == bool
    assert migrated["paper_form"].tolist() == [True, False]


def test_migration_rejects_newer_schema_version():
    with pytest.raises(CatebenchError, match=f"schema_version={SCHEMA_VERSION + 1}.*upgrade"):
        migrate_results(make_v1_results(schema_version=SCHEMA_VERSION + 1))
