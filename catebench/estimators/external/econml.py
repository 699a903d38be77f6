"""EconML's estimators."""

import inspect
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.core.parallel import get_thread_count
from catebench.core.registry import import_target
from catebench.core.tags import EstimatorTags
from catebench.estimators.external.base import ExternalEstimator


def _describe_lightgbm(class_name: str, tree_count: int, leaf_count: int) -> dict[str, Any]:
    return {
        "_target_": f"lightgbm.{class_name}",
        "n_estimators": tree_count,
        "learning_rate": 0.05,
        "num_leaves": leaf_count,
        "verbose": -1,
    }


def _describe_causal_forest() -> dict[str, Any]:
    return {
        "_target_": "econml.dml.CausalForestDML",
        "discrete_treatment": True,
        "cv": 3,
        "n_estimators": 200,
        "min_samples_leaf": 5,
        "model_y": _describe_lightgbm("LGBMRegressor", 200, 15),
        "model_t": _describe_lightgbm("LGBMClassifier", 30, 4),
    }


def _describe_x_learner() -> dict[str, Any]:
    return {
        "_target_": "econml.metalearners.XLearner",
        "models": _describe_lightgbm("LGBMRegressor", 200, 15),
        "cate_models": _describe_lightgbm("LGBMRegressor", 300, 8),
        "propensity_model": _describe_lightgbm("LGBMClassifier", 30, 4),
    }


@dataclass(eq=False)
class EconMLEstimator(ExternalEstimator):
    """Any EconML estimator.

    Parameters
    ----------
    estimator : object or dict
        An unfitted EconML estimator, or a config whose ``_target_`` names its class. Objects built from a config get
        `seed` and the thread count unless it sets them. The default is ``CausalForestDML`` on LightGBM, whose
        settings are ignored if another class lacks them.
    intervals : bool
        Whether `estimator` implements ``effect_interval``.
    seed : int
        The ``random_state`` of the objects in a config.
    """

    estimator: Any = field(default_factory=_describe_causal_forest)
    intervals: bool = True
    seed: int = 0

    package = "econml"
    parameter_constraints: ClassVar = {"intervals": "boolean"}

    def get_tags(self) -> EstimatorTags:
        """Declare EconML's own intervals if `intervals` is set."""
        return replace(super().get_tags(), interval_method="econml" if self.intervals else None)

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return EconML's effects, of shape (row_count,)."""
        return np.ravel(self.model_.effect(x.astype(np.float64))).astype(np.float64)

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return EconML's intervals, each of shape (row_count,)."""
        if not self.intervals:
            return super().effect_interval(x, experiment, alpha)
        try:
            lower, upper = self.model_.effect_interval(x.astype(np.float64), alpha=alpha)
        except AttributeError as error:
            class_name = type(self.model_).__name__
            raise CatebenchError(f"{class_name} gives no intervals: set learner.intervals=false") from error
        lower, upper = self._inflate_for_clusters(np.array([np.ravel(lower), np.ravel(upper)]))
        return lower, upper

    def _fit_model(self, x: np.ndarray, data: ExperimentData) -> Any:
        model = _instantiate_seeded(self._drop_inherited_settings(self.estimator), self.seed)
        has_groups = data.cluster is not None and "groups" in inspect.signature(model.fit).parameters
        try:
            model.fit(data.y, data.w, X=x, **({"groups": data.cluster} if has_groups else {}))
        except (ValueError, AttributeError) as error:  # EconML raises AttributeError for a fold that lacks an arm
            raise CatebenchError(f"{type(model).__name__} cannot fit these rows: {error}") from error
        return model

    def _drop_inherited_settings(self, config: Any) -> Any:
        """Remove the default config's settings that another ``_target_`` lacks, since an override leaves them in."""
        if not isinstance(config, dict) or "_target_" not in config:
            return config
        defaults = type(self)().estimator

        def is_leftover(key: str) -> bool:
            is_inherited = key != "_target_" and key in defaults and config[key] == defaults[key]
            return is_inherited and key not in inspect.signature(import_target(config["_target_"])).parameters

        return {key: value for key, value in config.items() if not is_leftover(key)}


@dataclass(eq=False)
class EconMLXLearner(EconMLEstimator):
    """`EconMLEstimator` whose default is EconML's X-learner on LightGBM."""

    estimator: Any = field(default_factory=_describe_x_learner)
    intervals: bool = False


def _instantiate_seeded(config: Any, seed: int) -> Any:
    if isinstance(config, list):
        return [_instantiate_seeded(item, seed) for item in config]
    if not isinstance(config, dict) or "_target_" not in config:
        return deepcopy(config)
    settings = {key: _instantiate_seeded(value, seed) for key, value in config.items() if key != "_target_"}
    try:
        target = import_target(config["_target_"])
        parameters = inspect.signature(target).parameters
        defaults = {"random_state": seed, "n_jobs": get_thread_count()}
        return target(**{key: value for key, value in defaults.items() if key in parameters} | settings)
    except (TypeError, ValueError) as error:
        raise CatebenchError(f"_target_={config['_target_']} cannot be built: {error.__cause__ or error}") from error
