"""The stacking estimator: select members by data size, cross-fit them, weight them per experiment, and refit them."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr, ndtri

from catebench.core.blas import limit_blas_threads
from catebench.core.data import ExperimentData, center_within_groups, sample_indices
from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.core.parallel import iter_in_threads
from catebench.core.params import clone
from catebench.core.progress import report_progress
from catebench.core.storage import StateDict, StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.bayesian.level import LevelCorrection, fit_level_correction
from catebench.estimators.stacking.losses import (
    CONSTANT_INDEX,
    MEMBER_SLICE,
    HeldOutLosses,
    assign_stacking_folds,
    compute_held_out_losses,
    count_required_folds,
)
from catebench.estimators.stacking.members import DEFAULT_MEMBERS, Member
from catebench.estimators.stacking.tasks import DataViews, MemberTask, create_data_views
from catebench.estimators.stacking.weights import compute_stacking_weights
from catebench.inference.estimate import compute_normal_interval

MIN_MEMBER_WEIGHT = 0.02  # a member with less weight in an experiment is pruned from it
MAX_CONSTANT_EFFECT_ROWS = 5000  # over which the reference member's effect is averaged
ONE_STD_ALPHA = 2 * ndtr(-1)  # a normal interval at this alpha extends one standard deviation each way

# The field of `HeldOutLosses` behind each stored key.
_STORED_LOSS_FIELDS = {
    "forms": "quadratic_forms",
    "tried": "is_evaluated",
    "rows": "held_out_counts",
    "sizes": "row_counts",
}


@dataclass(eq=False)
class StackingEstimator(Estimator):
    """A convex combination of estimators, a constant effect and zero, weighted per experiment by held-out R-loss.

    Parameters
    ----------
    members : sequence of dict, str or Estimator
        Each is a learner's registered name, an unfitted estimator, or a dict with either of those as ``learner`` and
        any of these keys:

        - ``transfer``: the transfer method, by default ``"none"``. The result must support `adapt`.
        - ``settings``: a dict of the method's settings.
        - ``inputs``: ``"table"`` (the default) or ``"images"``.
        - ``rows``: the minimum and maximum number of rows in a fit of the member.
        - ``experiments``: a target-only member is fitted to this many of the smallest eligible experiments.

        A member without intervals is wrapped in a bootstrap.
    folds : int
        The number of cross-fitting folds. On large data, only some of them are fitted.
    preserve_mean : bool
        Whether to correct the blend's average effect on a continuous outcome to a difference of means.
    hierarchical : bool
        Whether to use the members that transfer between experiments, and to support `adapt`.
    seed : int
        Seeds the folds and every member.

    Attributes
    ----------
    members_ : list of Member
        The members for the fitted input type, with their fits.
    weights_ : ndarray of shape (experiment_count, member_count + 2)
        The weights of the members, the constant and zero.
    reference_member_indices_ : int ndarray of shape (experiment_count,)
        The first eligible member of each experiment.
    constant_effects_ : ndarray of shape (experiment_count,)
        That member's average effect.
    losses_ : HeldOutLosses
        The losses of the experiments in `fit` or `pretrain`, which set the weights' prior in `adapt`.
    is_binary_ : bool
        Whether the outcome is binary.
    level_correction_ : LevelCorrection or None
        The result of `preserve_mean`.
    """

    members: Sequence[Any] = DEFAULT_MEMBERS
    folds: int = 4
    preserve_mean: bool = True
    hierarchical: bool = True
    seed: int = 0

    parameter_constraints: ClassVar = {"folds": "integer >= 2 <= 20", "preserve_mean": "boolean"}
    storage_schema = StorageSchema(
        "learner/auto",
        1,
        params=("members", "folds", "preserve_mean", "hierarchical", "seed"),
        state={
            "is_binary": "is_binary_",
            "losses": "_stored_losses",
            "reference_member_indices": "reference_member_indices_",
            "weights": "weights_",
            "constant_effects": "constant_effects_",
            "level_correction": "level_correction_",
        },
        children={"members": "members_"},
    )

    def get_tags(self) -> EstimatorTags:
        """Declare both input types and posterior intervals, and `adapt` if `hierarchical`."""
        return EstimatorTags(
            input_types=("table", "images"),
            transfers=("auto", "none", "pooled") if self.hierarchical else ("none", "pooled", "auto"),
            interval_method="posterior",
            supports_adapt=self.hierarchical,
        )

    def fit(self, data: ExperimentData) -> Self:
        """Weight the members for each experiment of `data`, and refit them to all its rows."""
        return self._fit(data, is_pretraining=False)

    def pretrain(self, sources: ExperimentData) -> Self:
        """Fit only what `adapt` needs: the transferred members and the losses."""
        return self._fit(sources, is_pretraining=True)

    def adapt(self, data: ExperimentData) -> Self:
        """Adapt the transferred members to `data`, fit the others anew, and weight them with `losses_` as the prior."""
        if not self.hierarchical:
            raise CatebenchError("learner=auto adapts to a new experiment only with transfer=auto")
        tasks = []
        for member in self.members_:
            estimator = member.estimator
            if member.is_target_only:
                # An experiment's members must not depend on the other experiments in the same call.
                experiment_mask = replace(member, max_experiments=None).get_eligibility_mask(data)
            elif member.fitted_estimator is None:
                experiment_mask = np.zeros(data.experiment_count, bool)
            else:
                estimator = member.fitted_estimator
                experiment_mask = np.ones(data.experiment_count, bool)
            tasks.append(MemberTask(estimator.adapt, experiment_mask, estimator.get_tags().predicts_outcomes))
        adapted = copy(self)
        adapted._fit_stack(data, tasks, self.folds, source_losses=self.losses_, is_pretraining=False)
        return adapted

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the members' effects, the constant and zero."""
        effect = (self.weights_[:, CONSTANT_INDEX] * self.constant_effects_)[experiment]
        for member, row_indices, weights in self._iter_weighted_members(self.weights_[:, MEMBER_SLICE], experiment):
            effect[row_indices] += weights * member.effect(x[row_indices], experiment[row_indices])
        if self.level_correction_ is not None:
            effect += self.level_correction_["shifts"][experiment]
        return effect

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return normal intervals from the members' mean standard deviation and the variance between the members.

        The members are fitted to the same rows, so their errors are not assumed to cancel. The constant and zero are
        excluded, because a high weight on them does not show that the effect is known.
        """
        effect = self.effect(x, experiment)
        within_std = np.zeros(len(x))
        between_variance = np.zeros(len(x))
        for member, row_indices, weights in self._iter_weighted_members(self._get_member_fractions(), experiment):
            lower, upper = member.effect_interval(x[row_indices], experiment[row_indices], ONE_STD_ALPHA)
            within_std[row_indices] += weights * (upper - lower) / 2
            between_variance[row_indices] += weights * ((upper + lower) / 2 - effect[row_indices]) ** 2
        return compute_normal_interval(effect, np.sqrt(within_std**2 + between_variance), alpha, self.is_binary_)

    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Apply the rule of `effect_interval` to the members' mean effects."""
        effect = self.effect(x, experiment)
        within_std = 0.0
        between_variance = 0.0
        for member, row_indices, weights in self._iter_weighted_members(self._get_member_fractions(), experiment):
            rows = x[row_indices], experiment[row_indices]
            total_weight = weights.sum() / len(x)
            within_std += total_weight * member.compute_mean_half_width(*rows, ONE_STD_ALPHA)
            mean_difference = np.average(member.effect(*rows) - effect[row_indices], weights=weights)
            between_variance += total_weight * mean_difference**2
        return float(ndtri(1 - alpha / 2) * np.sqrt(within_std**2 + between_variance))

    def weights(self) -> dict[str, np.ndarray]:
        """Return the weights of shape (experiment_count,) by member name, and for ``"constant"`` and ``"zero"``."""
        names = [member.name for member in self.members_] + ["constant", "zero"]
        return {name: self.weights_[:, np.equal(names, name)].sum(axis=1) for name in names}

    @property
    def _stored_losses(self) -> StateDict:
        return {key: getattr(self.losses_, field) for key, field in _STORED_LOSS_FIELDS.items()}

    @_stored_losses.setter
    def _stored_losses(self, state: StateDict) -> None:
        self.losses_ = HeldOutLosses(**{_STORED_LOSS_FIELDS[key]: value for key, value in state.items()})

    def _fit(self, data: ExperimentData, is_pretraining: bool) -> Self:
        members = [Member.from_entry(entry, self.seed) for entry in self.members]
        if not self.hierarchical:
            # The only default member for images is a transferred one, which also works on a single experiment.
            members = [member for member in members if member.is_target_only or member.input_type == "images"]
        self.members_ = [member for member in members if member.input_type == data.input_type]
        self.is_binary_ = data.has_binary_outcome
        self.level_correction_: LevelCorrection | None = None
        tasks = []
        for member_index, member in enumerate(self.members_):
            experiment_mask = member.get_eligibility_mask(data)
            if data.experiment_count == 1 and not member.is_target_only and member_index > 0:
                experiment_mask[:] = False  # with nothing to transfer, it would duplicate its target-only form
            predicts_outcomes = member.estimator.get_tags().predicts_outcomes
            tasks.append(MemberTask(partial(_fit_clone, member.estimator), experiment_mask, predicts_outcomes))
        held_out_fold_count = count_required_folds(data, self.folds, is_pretraining)
        self.losses_ = self._fit_stack(data, tasks, held_out_fold_count, None, is_pretraining)
        return self

    @limit_blas_threads()
    def _fit_stack(
        self,
        data: ExperimentData,
        tasks: list[MemberTask],
        held_out_fold_count: int,
        source_losses: HeldOutLosses | None,
        is_pretraining: bool,
    ) -> HeldOutLosses:
        """Cross-fit, weight and refit the members, and return their losses on `data`."""
        if not tasks or not np.any([task.experiment_mask for task in tasks], axis=0).all():
            raise IncompatibleConfigError(
                "no entry of learner.members suits these rows: add an entry, or widen an entry's `rows` range"
            )
        views = create_data_views(data, self.seed)
        parallel = data.input_type == "table"
        fold = assign_stacking_folds(data, self.folds, self.seed)
        losses = compute_held_out_losses(views, tasks, np.where(fold < held_out_fold_count, fold, -1), parallel)

        is_target_only = np.array([member.is_target_only for member in self.members_])
        weights = compute_stacking_weights(losses, is_target_only, source_losses)
        is_evaluated = losses.is_evaluated[:, MEMBER_SLICE]
        member_weights = weights[:, MEMBER_SLICE]
        min_weights = np.minimum(MIN_MEMBER_WEIGHT, member_weights.max(axis=1, keepdims=True))
        is_retained = is_evaluated & (member_weights >= min_weights)
        weights[:, MEMBER_SLICE] = np.where(is_retained, member_weights, 0)
        self.weights_ = weights / weights.sum(axis=1, keepdims=True)
        self.reference_member_indices_ = is_evaluated.argmax(axis=1)

        needs_refit = np.zeros_like(is_retained)
        if not is_pretraining:
            needs_refit |= is_retained
            needs_refit[np.arange(data.experiment_count), self.reference_member_indices_] = True
        # A transferred member is refitted whatever its weight, since a later experiment may need it.
        needs_refit = np.where(is_target_only, needs_refit, is_evaluated)
        refit_tasks = [task._replace(experiment_mask=mask) for task, mask in zip(tasks, needs_refit.T, strict=True)]
        self.members_ = self._refit_members(views, refit_tasks, parallel)
        if is_pretraining:
            self.constant_effects_ = np.zeros(data.experiment_count)
        else:
            self.constant_effects_ = self._estimate_constant_effects(data)
            if self.preserve_mean and not self.is_binary_:
                self.level_correction_ = self._fit_level_correction(views.with_propensities)
        return losses

    def _fit_level_correction(self, data: ExperimentData) -> LevelCorrection:
        """Correct the blend by its residuals around the members' mean of ``E[Y | X]``.

        In `adapt`, `level_correction_` is still that of the earlier experiments.
        """
        assert data.propensity is not None
        effect = (self.weights_[:, CONSTANT_INDEX] * self.constant_effects_)[data.experiment]
        # The experiment's mean has a negligible weight unless no member predicts outcomes.
        total_weights = np.full(len(data), 1e-15)
        outcome_sums = total_weights * (data.y - center_within_groups(data.y, data.experiment))
        for member, row_indices, weights in self._iter_weighted_members(
            self.weights_[:, MEMBER_SLICE], data.experiment
        ):
            rows = data.x[row_indices], data.experiment[row_indices]
            if member.estimator.get_tags().predicts_outcomes:
                control, treated = member.predict_outcomes(*rows)
                effect[row_indices] += weights * (treated - control)
                outcome_sums[row_indices] += weights * (control + data.propensity[row_indices] * (treated - control))
                total_weights[row_indices] += weights
            else:
                effect[row_indices] += weights * member.effect(*rows)
        residuals = data.y - outcome_sums / total_weights - (data.w - data.propensity) * effect
        return fit_level_correction(data, residuals, lambda: effect, self.level_correction_)

    def _get_member_fractions(self) -> np.ndarray:
        """Return the members' weights, normalized without the constant and zero."""
        member_weights = self.weights_[:, MEMBER_SLICE]
        return member_weights / member_weights.sum(axis=1, keepdims=True)

    def _refit_members(self, views: DataViews, tasks: list[MemberTask], parallel: bool) -> list[Member]:
        def refit_member(member_index: int) -> Member:
            task = tasks[member_index]
            fitted_estimator = task.fit_view(views) if task.experiment_mask.any() else None
            return self.members_[member_index].replace_fit(fitted_estimator, task.experiment_mask)

        members = []
        for member in iter_in_threads(refit_member, range(len(tasks)), parallel):
            members.append(member)
            report_progress("members", len(members), len(tasks))
        return members

    def _estimate_constant_effects(self, data: ExperimentData) -> np.ndarray:
        constant_effects = np.zeros(data.experiment_count)
        for experiment_index, row_indices in enumerate(data.experiment_rows):
            member = self.members_[self.reference_member_indices_[experiment_index]]
            sampled_indices = row_indices[sample_indices(len(row_indices), MAX_CONSTANT_EFFECT_ROWS, self.seed)]
            effects = member.effect(data.x[sampled_indices], data.experiment[sampled_indices])
            constant_effects[experiment_index] = effects.mean()
        return constant_effects

    def _iter_weighted_members(
        self, member_weights: np.ndarray, experiment: np.ndarray
    ) -> Iterator[tuple[Member, np.ndarray, np.ndarray]]:
        """Yield each member that has weight, the indices of the rows where it does, and those rows' weights."""
        for member, experiment_weights in zip(self.members_, member_weights.T, strict=True):
            row_weights = experiment_weights[experiment]
            row_indices = np.flatnonzero(row_weights > 0)
            if len(row_indices):
                yield member, row_indices, row_weights[row_indices]


def _fit_clone(estimator: Estimator, data: ExperimentData) -> Estimator:
    return clone(estimator).fit(data)
