"""The estimator that fits a learner's roles with a scikit-learn regressor."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.core.tags import DeclaresRoles, EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.regression.regressors import (
    find_weight_parameter,
    fit_regressor,
    get_regressor_name,
    validate_regressor,
)
from catebench.inference.crossfit import cross_fit
from catebench.inference.splitting import assign_folds, make_splits
from catebench.nn.roles import BuildsModule, Columns, Role


@dataclass(eq=False)
class RegressorEstimator(Estimator):
    """Fits one clone of `regressor` per role of `learner`, to one experiment.

    The learner's formulas receive NumPy arrays in place of tensors.

    Parameters
    ----------
    learner : Learner
        Declares the regressions, and computes the effect from them.
    regressor : scikit-learn regressor
        An unfitted regressor or pipeline. A treatment input is the last column of its covariates.
    seed : int
        Seeds the cross-fitting folds, and replaces every ``random_state`` of `regressor` that is None.

    Attributes
    ----------
    regressors_ : dict
        The fitted clones, by role name. Cross-fitted roles are not kept.
    treated_fraction_ : float
        The fraction of treated rows in the training data.
    """

    learner: Any
    regressor: Any
    seed: int = 0

    not_serializable_reason = "a model file holds no pickles, which the fits of regressor= would need"

    def get_tags(self) -> EstimatorTags:
        """Accept the transfer methods that need no network weights."""
        return EstimatorTags(transfers=("none", "pooled", "indicators"))

    def validate_parts(self, learner_name: str) -> None:
        """Raise `CatebenchError` unless `regressor` can fit every role of `learner`, which is called `learner_name`."""
        validate_regressor(self.regressor)
        if reason := self._find_incompatibility():
            raise IncompatibleConfigError(
                f"regressor={get_regressor_name(self.regressor)} does not work with learner={learner_name}, {reason}"
            )

    def fit(self, data: ExperimentData) -> Self:
        """Fit the stages in order. Each but the last passes its predictions to the later ones."""
        self.regressors_ = {}
        self.treated_fraction_ = float(data.w.mean())
        inputs = _build_inputs(data.x, data.w, self.learner.uses_treatment_input)
        columns = {
            "y": data.y,
            "w": data.w.astype(np.float64),
            "treated_fraction": np.full(len(data), self.treated_fraction_),
        }
        if data.propensity is not None:
            columns["propensity"] = data.propensity

        stages = self.learner.make_stages(data.propensity is not None)
        for stage in stages:
            stage_columns = Columns(**columns)
            if stage.fold_count > 1:
                splits = make_splits(assign_folds(data, stage.fold_count, self.seed, streams.NETWORK_FOLDS))
                models = [partial(self._fit_predict_fold, role, inputs, stage_columns) for role in stage.roles]
                columns |= zip((role.name for role in stage.roles), cross_fit(models, splits), strict=True)
                continue
            for role in stage.roles:
                self.regressors_[role.name] = self._fit_role(role, inputs, stage_columns, np.arange(len(data)))
                if stage is not stages[-1]:
                    columns[role.name] = _predict(self.regressors_[role.name], inputs)
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Evaluate the learner's effect formula with the fitted regressors."""
        fitted = _FittedRegressors(self.regressors_, x, self.learner.uses_treatment_input, self.treated_fraction_)
        return self.learner.effect(fitted)

    def _find_incompatibility(self) -> str | None:
        advice = "choose from learner=s, t, x, r, dr"
        if not isinstance(self.learner, DeclaresRoles):
            return f"which has a model of its own: {advice}"
        stages = [*self.learner.make_stages(True), *self.learner.make_stages(False)]
        roles = [role for stage in stages for role in stage.roles]
        if any(stage.coupled for stage in stages):
            return f"whose networks are trained simultaneously: {advice}"
        if isinstance(self.learner, BuildsModule) or not all(role.has_squared_loss for role in roles):
            return f"which needs a module or a loss of its own: {advice}"
        if any(role.row_weight for role in roles) and find_weight_parameter(self.regressor) is None:
            return "which weights its rows: choose a regressor whose fit accepts sample_weight, or learner=dr"
        return None

    def _fit_role(self, role: Role, inputs: np.ndarray, columns: Any, row_indices: np.ndarray) -> Any:
        if role.arm is not None:
            row_indices = row_indices[columns.w[row_indices] == role.arm]
        target = np.asarray(role.target(columns))[row_indices]
        row_weights = None if role.row_weight is None else np.asarray(role.row_weight(columns))[row_indices]
        try:
            return fit_regressor(self.regressor, inputs[row_indices], target, row_weights, self.seed)
        except ValueError as error:
            raise CatebenchError(
                f"regressor={get_regressor_name(self.regressor)} cannot fit {role.name} to {len(row_indices)} rows: "
                + _format_one_line(error)
            ) from error

    def _fit_predict_fold(
        self, role: Role, inputs: np.ndarray, columns: Columns, train_indices: np.ndarray, test_indices: np.ndarray
    ) -> np.ndarray:
        return _predict(self._fit_role(role, inputs, columns, train_indices), inputs[test_indices])


@dataclass
class _FittedRegressors:
    """The counterpart of `catebench.nn.roles.FittedNetworks`, bound to the covariates `x`."""

    regressors: dict[str, Any]
    x: np.ndarray
    uses_treatment_input: bool
    treated_fraction: float

    def predict(self, role_name: str, w: int = 0) -> np.ndarray:
        return _predict(self.regressors[role_name], _build_inputs(self.x, w, self.uses_treatment_input))


def _build_inputs(x: np.ndarray, w: np.ndarray | int, uses_treatment_input: bool) -> np.ndarray:
    """Return `x` as float64, with `w` as its last column if `uses_treatment_input`."""
    x = x.astype(np.float64)
    return np.column_stack([x, np.broadcast_to(w, len(x))]) if uses_treatment_input else x


def _predict(regressor: Any, inputs: np.ndarray) -> np.ndarray:
    if not len(inputs):
        return np.empty(0)
    name = get_regressor_name(regressor)
    try:
        predictions = np.asarray(regressor.predict(inputs), np.float64).reshape(len(inputs))
    except ValueError as error:  # such as more neighbors than training rows
        raise CatebenchError(f"regressor={name} cannot predict: {_format_one_line(error)}") from error
    if not np.isfinite(predictions).all():
        raise CatebenchError(f"regressor={name} predicts values that are not finite: change its settings")
    return predictions


def _format_one_line(error: Exception) -> str:
    return " ".join(str(error).split())
