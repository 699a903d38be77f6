"""Format 1's estimators. It stored no types, so the wrappers are inferred by the rules of release 0.1.0."""

from collections.abc import Callable
from functools import partial

from catebench.persistence.migrations.v1 import bayesian, neural, trees
from catebench.persistence.migrations.v1.keys import Record, make_node, rename_keys, unpack_record

_HIERARCHICAL_LEARNERS = {"auto", "bayes_net", "bcf", "gp", "index", "terms"}
_MEAN_PRESERVING_LEARNERS = _HIERARCHICAL_LEARNERS - {"bcf"}
_NEURAL_LEARNERS = {"s", "t", "x", "r", "y", "dr"}
_WRAPPERS = {"none": "meta/per_experiment", "pooled": "meta/pooled"}
# Settings that format 1 lacks, and whose value False gives its behavior.
_ADDED_TRANSFER_SWITCHES = {
    "joint": ("couple_arms",),
    "mlrw": ("couple_arms", "meta_averaging", "source_heads"),
    "multi_head": ("couple_arms",),
    "sf_reptile": ("couple_arms", "meta_averaging"),
}
_BOOTSTRAP_KEYS = ("fit", "experiments", "stacks", "floors")


def is_neural(learner: Record) -> bool:
    """Return whether the stored `learner` section describes a neural learner."""
    return learner.get("neural", False) or learner.get("option") in _NEURAL_LEARNERS


def make_learner(learner: Record, transfer_name: str, seed: int) -> Record:
    """Create the unfitted node of the stored `learner` section."""
    params = dict(learner["settings"])
    if not is_neural(learner):
        params["seed"] = seed
    if "target" in learner:
        if not is_neural(learner) and transfer_name not in _WRAPPERS:
            params["transfer"] = transfer_name
        return make_node(learner["target"], params)
    if learner["option"] in _HIERARCHICAL_LEARNERS:
        params["hierarchical"] = transfer_name not in _WRAPPERS
    if learner["option"] in _MEAN_PRESERVING_LEARNERS:
        params["preserve_mean"] = False
    return make_node(f"learner/{learner['option']}", params)


def make_transfer(transfer: Record) -> Record:
    """Create the node of the stored `transfer` section of a neural method."""
    if transfer.get("option") in _WRAPPERS:
        return make_node("neural/no_transfer")
    if "target" in transfer:
        return make_node(transfer["target"], transfer["settings"])
    added_settings = dict.fromkeys(_ADDED_TRANSFER_SWITCHES.get(transfer["option"], ()), False)
    return make_node(f"transfer/{transfer['option']}", transfer["settings"] | added_settings)


def make_estimator(method: Record, seed: int) -> Record:
    """Create the unfitted node of the estimator that the stored `method` describes."""
    transfer_name = method["transfer"]["name"]
    node = make_learner(method["learner"], transfer_name, seed)
    if is_neural(method["learner"]):
        params = {
            "learner": node,
            "transfer": make_transfer(method["transfer"]),
            "network": neural.make_network(method["network"]),
            "seed": seed,
        }
        node = make_node("neural/estimator", params)
        if transfer_name != "pooled":
            return node
    return make_node(_WRAPPERS[transfer_name], {"estimator": node}) if transfer_name in _WRAPPERS else node


def migrate_fit_with_bootstrap(estimator: Record, fit: Record, replicate_count: int, seed: int) -> Record:
    """Like `migrate_fit`, for a `fit` that may be wrapped in a bootstrap of `replicate_count` replicates."""
    if not replicate_count or set(fit) != set(_BOOTSTRAP_KEYS):
        return migrate_fit(estimator, fit)
    point_fit, experiment_count, batches, minimum_errors = unpack_record(fit, *_BOOTSTRAP_KEYS)
    replicated = estimator["params"]["estimator"] if estimator["type"] == "meta/pooled" else estimator
    batches = [unpack_record(batch, "fit", "replicates") for batch in batches]
    return make_node(
        "meta/bootstrap",
        {"estimator": estimator, "replicates": replicate_count, "seed": seed},
        {
            "experiment_count": experiment_count,
            "batch_sizes": [size for _, size in batches],
            "minimum_standard_errors": minimum_errors,
        },
        {
            "estimator": migrate_fit(estimator, point_fit),
            "batches": [migrate_fit(replicated, batch) for batch, _ in batches],
        },
    )


def migrate_fit(estimator: Record, fit: Record) -> Record:
    """Add the format-1 state `fit` to the unfitted node `estimator`."""
    state: Record = {}
    children: Record = {}
    if estimator["type"] == "meta/per_experiment":
        (fits,) = unpack_record(fit, "fits")
        children = {"estimators": [migrate_fit(estimator["params"]["estimator"], item) for item in fits]}
    elif estimator["type"] == "meta/pooled":
        children = {"estimator": migrate_fit(estimator["params"]["estimator"], fit)}
    elif estimator["type"] == "learner/auto":
        state, children = _migrate_stacking(fit, estimator["params"]["seed"])
    elif "/" in estimator["type"]:
        state, children = _FIT_MIGRATIONS[estimator["type"]](fit)
    else:  # a plugin's attributes keep their names
        state = fit
    return estimator | {"state": state, "children": children}


def _migrate_stacking(fit: Record, seed: int) -> tuple[Record, Record]:
    keys = {
        "members_": "members",
        "binary_": "is_binary",
        "losses_": "losses",
        "leaders_": "reference_member_indices",
        "weights_": "weights",
        "constants_": "constant_effects",
    }
    state = rename_keys(fit, keys)
    state["level_correction"] = None
    return state, {"members": [_migrate_member(member, seed) for member in state.pop("members")]}


def _migrate_member(member: Record, seed: int) -> Record:
    learner, transfer, input_type, row_range, max_experiments, settings, fit, experiment_indices = unpack_record(
        member, "learner", "transfer", "inputs", "rows", "experiments", "settings", "fitted", "codes"
    )
    settings = {key: value for key, value in settings.items() if key not in ("accelerator", "cuda_graphs")}
    method = {"learner": {"option": learner, "settings": settings}, "transfer": {"name": transfer}}
    estimator = make_estimator(method, seed)
    params = {
        "name": f"{learner}/{transfer}",
        "estimator": estimator,
        "input_type": input_type,
        "row_range": row_range,
        "max_experiments": max_experiments,
    }
    children = {"fitted_estimator": None if fit is None else migrate_fit(estimator, fit)}
    return make_node("stacking/member", params, {"experiment_indices": experiment_indices}, children)


def _rename_state(new_keys: dict[str, str], fit: Record) -> tuple[Record, Record]:
    return rename_keys(fit, new_keys), {}


_FIT_MIGRATIONS: dict[str, Callable[[Record], tuple[Record, Record]]] = {
    "learner/zero": partial(_rename_state, {}),
    "learner/constant": partial(_rename_state, {"effect_": "effect"}),
    "learner/t_lm": partial(_rename_state, {"lines_": "coefficients", "binary_": "is_binary"}),
    "learner/s_rf": trees.migrate_s_forest,
    "learner/t_rf": trees.migrate_t_forest,
    "learner/bart": trees.migrate_bart,
    "learner/bcf": trees.migrate_bcf,
    "learner/terms": bayesian.migrate_terms,
    "learner/index": bayesian.migrate_single_index,
    "learner/gp": bayesian.migrate_gaussian_process,
    "learner/bayes_net": bayesian.migrate_last_layer,
    "neural/estimator": neural.migrate_neural_estimator,
}
