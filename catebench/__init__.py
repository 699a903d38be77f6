"""Estimate who benefits from a treatment by borrowing strength from related experiments."""

import os
from importlib import import_module
from typing import Any

# No telemetry. MLflow's starts when it is imported, in worker processes too.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

# Loaded on first use, so that `--help` and config errors wait for no numerical library.
_NAME_TO_MODULE = {
    "BART": "catebench.api.bart",
    "CATE": "catebench.api.cate",
    "CausalBART": "catebench.api.causal_bart",
    "CatebenchError": "catebench.core.errors",
    "DesignWarning": "catebench.inference.cautions",
    "ExtrapolationWarning": "catebench.estimators.meta.support",
    "InputWarning": "catebench.tabular.errors",
    "load": "catebench.api.loading",
}
__all__ = list(_NAME_TO_MODULE)


def __getattr__(name: str) -> Any:
    if name not in _NAME_TO_MODULE:
        raise AttributeError(f"module 'catebench' has no attribute {name!r}")
    return getattr(import_module(_NAME_TO_MODULE[name]), name)
