"""Format 1's Bayesian feature regressions. Each public function returns a node's state and children."""

import numpy as np

from catebench.persistence.migrations.v1.keys import Record, rename_keys

_REGRESSION_KEYS = {
    "binary_": "is_binary",
    "scale_": "outcome_scale",
    "share_": "treated_fraction",
    "columns_": "columns",
    "loadings_": "loadings",
    "prior_": "prior",
    "level_": "intercepts",
    "coefficients_": "coefficients",
    "spreads_": "covariance_factors",
}
_COLUMN_KEYS = {"index": "indices", "centre": "center", "scale": "scale", "binary": "is_binary"}
_PRIOR_KEYS = {"scales": "group_variances"}
_HIERARCHICAL_PRIOR_KEYS = _PRIOR_KEYS | {
    "mean": "mean",
    "root": "covariance_factor",
    "own": "random_effect_variances",
    "single": "random_effect_feature_indices",
    "directions": "random_effect_directions",
    "role": "random_effect_types",
}
_TERM_KEYS = {"role": "loading_index", "factors": "factors", "size": "scale"}
_FACTOR_KEYS = ("column", "basis_type", "knot")  # format 1 stored a factor as a list in this order
_PROCESS_KEYS = {"rate": "inverse_length_scales", "points": "inducing_points", "map": "projection"}
_CLUSTER_KEYS = {"slopes": "weights", "offsets": "biases", "branches": "branch_features"}


def migrate_terms(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``terms``."""
    state = _migrate_regression(fit, {"terms_": "terms"})
    state["terms"] = [rename_keys(term, _TERM_KEYS) for term in state["terms"]]
    for term in state["terms"]:
        term["factors"] = [dict(zip(_FACTOR_KEYS, factor, strict=True)) for factor in term["factors"]]
    return state, {}


def migrate_single_index(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``index``."""
    keys = {
        "direction_": "direction",
        "direction_root_": "direction_covariance_factor",
        "range_": "score_range",
        "curves_": "curves",
    }
    return _migrate_regression(fit, keys), {}


def migrate_gaussian_process(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``gp``."""
    state = _migrate_regression(fit, {"centre_": "treatment_center", "processes_": "processes"})
    state["processes"] = [rename_keys(process, _PROCESS_KEYS) for process in state["processes"]]
    return state, {}


def migrate_last_layer(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``bayes_net``."""
    keys = {"trunk_": "trunk", "kinds_": "clusters", "centre_": "feature_center", "axes_": "feature_axes"}
    # A fit on constant covariates had no trunk, and stored neither of these.
    state = _migrate_regression({"centre_": np.empty(0), "axes_": np.empty(0)} | fit, keys)
    if state["clusters"] is not None:
        state["clusters"] = rename_keys(state["clusters"], _CLUSTER_KEYS)
    return state, {}


def _migrate_regression(fit: Record, learner_keys: dict[str, str]) -> Record:
    state = rename_keys(fit, _REGRESSION_KEYS | learner_keys)
    state.update(joint_errors=None, level_correction=None)
    if state["columns"] is not None:
        state["columns"] = rename_keys(state["columns"], _COLUMN_KEYS)
    state["prior"] = rename_keys(state["prior"], _HIERARCHICAL_PRIOR_KEYS if "mean" in state["prior"] else _PRIOR_KEYS)
    return state
