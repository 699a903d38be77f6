"""The top level of a format-1 document."""

from catebench.persistence.migrations.v1 import estimators, neural
from catebench.persistence.migrations.v1.contrasts import migrate_contrast
from catebench.persistence.migrations.v1.keys import Record, make_node, unpack_record
from catebench.persistence.migrations.v1.tabular import migrate_encoder


def migrate_v1_to_v2(document: Record) -> Record:
    """Convert a format-1 `document` to format 2, without modifying it."""
    _, method, seed, replicate_count, coding, contrasts = unpack_record(
        document, "format", "method", "seed", "bootstrap", "coding", "contrasts"
    )
    estimator = estimators.make_estimator(method, seed)
    children = {
        "method": _migrate_method(method, seed),
        "encoder": migrate_encoder(coding),
        "contrasts": [migrate_contrast(contrast, estimator, replicate_count, seed) for contrast in contrasts],
        "policy": None,
    }
    model = make_node("model/cate", {"seed": seed, "bootstrap": replicate_count}, children=children)
    return {"format": 2, "model": model}


def _migrate_method(method: Record, seed: int) -> Record:
    transfer = method["transfer"]
    is_neural = estimators.is_neural(method["learner"])
    has_transfer_object = is_neural and transfer.get("option") not in ("none", "pooled")
    params = {
        "learner": estimators.make_learner(method["learner"], transfer["name"], seed),
        "learner_name": method["learner"]["name"],
        "transfer": estimators.make_transfer(transfer) if has_transfer_object else None,
        "transfer_name": transfer["name"],
        "network": neural.make_network(method["network"]) if is_neural else None,
    }
    return make_node("model/method", params)
