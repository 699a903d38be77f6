"""Format 1's tree models. Each public function returns a node's state and children."""

from catebench.persistence.migrations.v1.keys import Record, make_node, rename_keys, unpack_record

_POSTERIOR_KEYS = {
    "grid": "cut_grid",
    "column": "split_columns",
    "value": "node_values",
    "ends": "forest_ends",
    "variance": "noise_variances",
    "scale": "forest_scales",
}
_FOREST_KEYS = {"cuts": "cuts", "nodes": "nodes", "values": "values", "roots": "roots", "centre": "center"}


def migrate_s_forest(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``s_rf``."""
    (forest,) = unpack_record(fit, "forest_")
    return {"forest": rename_keys(forest, _FOREST_KEYS)}, {}


def migrate_t_forest(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``t_rf``."""
    (forests,) = unpack_record(fit, "forests_")
    return {"forests": [rename_keys(forest, _FOREST_KEYS) for forest in forests]}, {}


def migrate_bart(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``bart``."""
    surface, propensity = unpack_record(fit, "surface", "propensity")
    posterior, link = unpack_record(surface, "posterior", "link")
    surface_children = {"posterior": _migrate_posterior(posterior), "link": _migrate_link(link)}
    surface_node = make_node("trees/surface", children=surface_children)
    return {}, {"surface": surface_node, "propensity_model": _migrate_propensity(propensity)}


def migrate_bcf(fit: Record) -> tuple[Record, Record]:
    """Convert a fit of ``bcf``."""
    link, treated_fraction, shared, experiments, scales, propensities = unpack_record(
        fit, "link", "share", "shared", "own", "own_scales", "propensities"
    )
    children = {
        "link": _migrate_link(link),
        "shared_posterior": _migrate_posterior(shared),
        "experiment_posteriors": [_migrate_posterior(posterior) for posterior in experiments],
        "propensity_models": [_migrate_propensity(propensity) for propensity in propensities],
    }
    return {"treated_fraction": treated_fraction, "experiment_scales": scales}, children


def _migrate_posterior(posterior: Record) -> Record:
    return make_node("trees/posterior", state=rename_keys(posterior, _POSTERIOR_KEYS))


def _migrate_link(link: Record) -> Record:
    state = rename_keys(link, {"binary": "is_probit", "centre": "center", "spread": "scale"})
    return make_node("trees/link", state=state)


def _migrate_propensity(propensity: Record | None) -> Record | None:
    if propensity is None:
        return None
    center, posterior = unpack_record(propensity, "centre", "posterior")
    children = {"posterior": posterior and _migrate_posterior(posterior)}
    return make_node("trees/propensity", state={"center": center}, children=children)
