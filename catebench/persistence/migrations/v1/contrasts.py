"""Format 1's contrasts, with their average effects."""

from catebench.persistence.migrations.v1 import estimators
from catebench.persistence.migrations.v1.keys import Record, make_node, rename_keys, unpack_record

_SUMMARY_KEYS = {
    "treated": "treated_count",
    "control": "control_count",
    "effect": "effect",
    "poor_overlap": "poor_overlap_fraction",
    "refusal": "refusal_reason",
}
_ESTIMATE_KEYS = {"value": "value", "error": "standard_error", "freedom": "degrees_of_freedom"}


def migrate_contrast(contrast: Record, estimator: Record, replicate_count: int, seed: int) -> Record:
    """Convert `contrast`, whose unfitted node is `estimator`. It has no calibration, so its intervals are unchanged."""
    arm, experiments, fit, averages = unpack_record(contrast, "arm", "experiments", "estimator", "averages")
    children = {
        "estimator": estimators.migrate_fit_with_bootstrap(estimator, fit, replicate_count, seed),
        "calibration": None,
        "summaries": [_migrate_summary(average) for average in averages],
    }
    return make_node("model/contrast", state={"arm": arm, "experiments": experiments, "seed": seed}, children=children)


def _migrate_summary(average: Record) -> Record:
    state: Record = rename_keys(average, _SUMMARY_KEYS) | {"cautions": {}}
    effect = make_node(
        "model/estimate", state=rename_keys(state.pop("effect"), _ESTIMATE_KEYS) | {"variance_slope": 0.0}
    )
    return make_node("model/experiment_summary", state=state, children={"effect": effect})
