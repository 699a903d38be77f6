"""The one import path for plugins. Names load on first use, so a plugin without networks never imports PyTorch."""

from importlib import import_module
from typing import Any

_MODULES = {
    "catebench.core.data": ["ExperimentData"],
    "catebench.core.errors": ["CatebenchError"],
    "catebench.core.registry": ["register"],
    "catebench.core.storage": ["StorageSchema"],
    "catebench.core.tags": ["EstimatorTags"],
    "catebench.datasets.base": ["BenchmarkDataset", "GroundTruth"],
    "catebench.estimators.base": ["Estimator"],
    "catebench.estimators.checks": ["check_estimator"],
    "catebench.estimators.meta.base": ["MetaEstimator"],
    "catebench.estimators.neural.learners.base": ["Learner"],
    "catebench.estimators.neural.learners.tarnet": ["TARNet"],
    "catebench.estimators.neural.transfers.base": ["Transfer"],
    "catebench.nn.config": ["CNN", "MLP", "ModuleNetwork", "Network"],
    "catebench.nn.meta_gradient": ["MetaGradient"],
    "catebench.nn.problem": ["TrainingProblem"],
    "catebench.nn.roles": [
        "Columns",
        "FittedNetworks",
        "NetworkFactory",
        "Role",
        "Stage",
        "get_propensity",
        "make_outcome_role",
        "make_propensity_roles",
    ],
    "catebench.nn.training": ["train_networks"],
    "catebench.nn.weights": ["Weights", "expand_weights", "select_weights"],
}
_NAME_TO_MODULE = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_NAME_TO_MODULE)


def __getattr__(name: str) -> Any:
    if name not in _NAME_TO_MODULE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_NAME_TO_MODULE[name]), name)
