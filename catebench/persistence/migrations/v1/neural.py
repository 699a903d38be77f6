"""Format 1's neural estimators."""

from catebench.persistence.migrations.v1.keys import Record, make_node, rename_keys

_STANDARDIZER_KEYS = {"centre": "x_center", "gain": "x_inverse_scale", "y_centre": "y_center", "y_spread": "y_scale"}
_ESTIMATOR_KEYS = {
    "shape": "input_shape",
    "known_propensity": "known_propensity",
    "shares": "treated_fractions",
    "scalings": "standardizers",
    "lessons": "pretrained_weights",
    "roles": "role_weights",
}
# The settings that format 1's networks did not have.
_NETWORK_SETTINGS = {"loss": "squared", "optimizer": "adam", "scheduler": "cosine", "weight_decay": 0.0}


def make_network(network: Record) -> Record:
    """Create the node of the stored `network` section."""
    builtin_type = "network/cnn" if "channels" in network["settings"] else "network/mlp"
    if "target" in network:
        return make_node(network["target"], network["settings"])
    return make_node(builtin_type, _NETWORK_SETTINGS | network["settings"])


def migrate_neural_estimator(fit: Record) -> tuple[Record, Record]:
    """Convert a neural fit to a node's state and children."""
    state: Record = rename_keys(fit, _ESTIMATOR_KEYS) | {"module_tensors": None}
    standardizers = [
        make_node("neural/standardizer", state=rename_keys(record, _STANDARDIZER_KEYS))
        for record in state.pop("standardizers")
    ]
    return state, {"standardizers": standardizers}
