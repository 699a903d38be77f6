"""The records that `CATE.analyze` returns."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from catebench.analysis.between_experiments import ExperimentAverage
from catebench.analysis.decision import Decision
from catebench.analysis.design import DesignFinding
from catebench.analysis.effect import EffectFinding
from catebench.analysis.estimand import EstimandFinding
from catebench.analysis.importance import CovariateImportance
from catebench.analysis.moderators import SubgroupFinding
from catebench.analysis.out_of_fold import Baseline
from catebench.analysis.scope import Scope
from catebench.analysis.targeting import Objective, QiniCurve, TargetingFinding
from catebench.analysis.transfer import TransferFinding
from catebench.analysis.variation import VariationFinding
from catebench.api.sensitivity import Sensitivity
from catebench.core import registry
from catebench.inference.estimate import Estimate
from catebench.tabular.encoder import TableEncoder
from catebench.tabular.missing import DroppedRows


@dataclass(frozen=True)
class Findings:
    """The answers to the four questions for one `experiment`, or for several together if it is None."""

    experiment: str | None
    effect: EffectFinding
    variation: VariationFinding
    transfer: TransferFinding
    targeting: TargetingFinding


@dataclass(frozen=True, eq=False)
class TreatmentFindings:
    """The findings on one treatment against the control.

    Attributes
    ----------
    arm : str
        The treatment's label.
    objective : Objective
        The goal, and this treatment's mean cost.
    averages : list of ExperimentAverage
        One per experiment that has this treatment, whether evaluated or not.
    scope : Scope
        The experiments on which the findings rest, as indices into `averages`.
    overall : Findings
        On all evaluated experiments together.
    by_experiment : list of Findings
        If several experiments were evaluated, one for each whose average effect has an interval.
    design : DesignFinding
        Overlap, balance, and the cautions that follow from them.
    qini_curve : QiniCurve or None
        On all held-out rows together. None if they are too few.
    importances : list of CovariateImportance
        The covariates on which the fitted effects depend, in decreasing order. Empty if too few rows are held out.
    member_weights : dict of str to dict of str to float
        By experiment and member, if the learner is an ensemble.
    estimand : EstimandFinding or None
        The effect on another population, if one was requested or if overlap fails.
    subgroups : list of SubgroupFinding
        The named covariates, then the moderators that the search found.
    projection : dict of str to Estimate
        The slopes of the best linear projection on the named covariates.
    sensitivity : Sensitivity or None
        None unless the covariates predict the treatment.
    """

    arm: str
    objective: Objective
    averages: list[ExperimentAverage]
    scope: Scope
    overall: Findings
    by_experiment: list[Findings]
    design: DesignFinding
    qini_curve: QiniCurve | None
    importances: list[CovariateImportance]
    member_weights: dict[str, dict[str, float]]
    estimand: EstimandFinding | None
    subgroups: list[SubgroupFinding]
    projection: dict[str, Estimate]
    sensitivity: Sensitivity | None

    @property
    def moderators(self) -> list[SubgroupFinding]:
        """The covariates whose subgroups were found to have different effects."""
        return [finding for finding in self.subgroups if finding.is_significant]

    @property
    def all_findings(self) -> list[Findings]:
        """`overall`, followed by `by_experiment`."""
        return [self.overall, *self.by_experiment]

    @property
    def has_effect(self) -> bool:
        """Whether an average effect was found, overall or in any experiment."""
        return any(findings.effect.is_significant for findings in self.all_findings)

    @property
    def has_covariate_variation(self) -> bool:
        """Whether the effect was found to vary with the covariates, overall or in any experiment."""
        return bool(self.moderators) or any(item.variation.varies_with_covariates for item in self.all_findings)

    @property
    def has_variation(self) -> bool:
        """Whether the effect was found to vary, with the covariates or between experiments."""
        return self.has_covariate_variation or self.overall.variation.varies_between_experiments

    @property
    def refusal_reasons(self) -> list[str]:
        """The reason for each requested experiment whose arms do not overlap."""
        return [reason for index in self.scope.requested.indices if (reason := self.averages[index].refusal_reason)]


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The result of `CATE.analyze`. Estimates are in the outcome's units. Refitting the model does not change it.

    Printing it gives the answers and notices that ``dgp=table`` prints.

    Attributes
    ----------
    decision : Decision
        The recommended action, with its policy.
    treatments : list of TreatmentFindings
        One per treatment. Given a target, only the treatments that it has.
    arm_contrasts : dict of (str, str) to Estimate
        The average effect of each treatment against each earlier one.
    target : str or None
        The only evaluated experiment, in the model's spelling.
    fold_count : int
        The number of evaluation folds.
    learner_name, transfer_name : str
        The evaluated method.
    regressor_name : str or None
        The scikit-learn regressor that replaces the learner's networks, if any.
    seed : int
        The seed of the fit.
    interval_method : str or None
        The source of the model's intervals for single rows.
    encoder : TableEncoder
        Describes the user's columns.
    input_notices : tuple of str
        The notices from reading the table.
    dropped_rows : tuple of DroppedRows
        By arm, the rows that ``missing="drop"`` left out. Empty if there are none.
    """

    decision: Decision
    treatments: list[TreatmentFindings]
    arm_contrasts: dict[tuple[str, str], Estimate]
    target: str | None
    fold_count: int
    learner_name: str
    transfer_name: str
    regressor_name: str | None
    seed: int
    interval_method: str | None
    encoder: TableEncoder
    input_notices: tuple[str, ...]
    dropped_rows: tuple[DroppedRows, ...]

    @property
    def direction(self) -> int:
        """The factor, 1 or -1, that converts an effect to a benefit."""
        return self.treatments[0].objective.direction

    @property
    def observed_loss(self) -> float | None:
        """The held-out doubly robust loss minus that of predicting zero, which a hyperparameter search can minimize.

        It is the mean over the treatments with enough held-out rows, or None if there are none.
        """
        tests = [treatment.overall.transfer.loss_reductions.get(Baseline.ZERO) for treatment in self.treatments]
        losses = [-test.estimate.value for test in tests if test is not None]
        return float(np.mean(losses)) if losses else None

    def __repr__(self) -> str:
        return registry.resolve("hook", "format_analysis")(self)

    def write_report(self, path: str | PathLike) -> Path:
        """Write the findings to `path` as a self-contained HTML page, and return that path."""
        return registry.resolve("hook", "write_report")(self, Path(path).expanduser())
