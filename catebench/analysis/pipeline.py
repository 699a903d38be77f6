"""`CATE.analyze`: evaluate a fitted model on held-out rows, and assemble the findings."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from catebench.analysis.between_experiments import BetweenExperimentsTest, ExperimentAverage, compare_experiments
from catebench.analysis.decision import DecisionSettings, Option, is_affordable, make_decision
from catebench.analysis.design import assess_design
from catebench.analysis.effect import EffectFinding, assess_effect
from catebench.analysis.estimand import assess_estimand
from catebench.analysis.findings import Analysis, Findings, TreatmentFindings
from catebench.analysis.importance import CovariateImportance, collect_member_weights, compute_importances
from catebench.analysis.moderators import assess_subgroups
from catebench.analysis.out_of_fold import EvaluationSample, OutOfFoldPredictions, predict_out_of_fold
from catebench.analysis.robustness import assess_sensitivity
from catebench.analysis.scope import Abstention, ExperimentSet, NotIdentified, Scope, TooFewHeldOutRows, TooFewUnits
from catebench.analysis.scored_data import ScoredData
from catebench.analysis.significance import EFFECT_ALPHA, HypothesisTest
from catebench.analysis.targeting import (
    Objective,
    TargetingVerdict,
    assess_targeting,
    compute_qini_curve,
)
from catebench.analysis.transfer import assess_transfer
from catebench.analysis.variation import assess_variation
from catebench.api.averages import estimate_arm_differences, estimate_projection_terms
from catebench.api.cate import CATE
from catebench.api.contrast import Contrast
from catebench.api.held_out import assign_table_folds, select_evaluated_folds
from catebench.api.policy import read_arm_costs, validate_budget
from catebench.api.policy_fitting import POLICY_CONSTRAINTS
from catebench.api.routing import ContrastRouter
from catebench.api.scores import get_table, get_table_rows, select_scored_rows
from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError
from catebench.estimators.method import Method
from catebench.inference.average import estimate_average_effect
from catebench.inference.cautions import DesignWarning
from catebench.inference.estimate import Estimate
from catebench.tabular.values import find_columns, find_label, format_values

_ARGUMENT_CONSTRAINTS = POLICY_CONSTRAINTS | {"estimand": "one of ate, att, overlap, late"}


@dataclass(frozen=True)
class _Settings:
    """What the analyses of all treatments have in common."""

    method: Method
    target: str | None
    subgroups: list[str]
    estimand: str
    fold: np.ndarray
    outcome_scale: float
    arm_count: int


def analyze(
    model: CATE,
    *,
    target: Any,
    goal: str,
    cost: Any,
    budget: float | None,
    max_depth: int | None,
    subgroups: Any,
    estimand: str,
    folds: int,
) -> Analysis:
    """Analyze a fitted `model`. `CATE.analyze` documents the other parameters."""
    arguments = {"goal": goal, "max_depth": max_depth, "estimand": estimand, "folds": folds}
    validate_constraints(arguments, _ARGUMENT_CONSTRAINTS)
    target_label = _resolve_target(model, target)
    contrasts = [contrast for contrast in model.contrasts_ if target_label in (None, *contrast.experiments)]
    _validate_contrasts(contrasts)
    table = get_table(contrasts[0])
    schema = model.encoder_.schema
    names = [str(name) for name in ([subgroups] if np.isscalar(subgroups) else subgroups)]
    subgroup_names = list(dict.fromkeys(schema.names[index] for index in find_columns(names, schema.names, "X")))
    costs = read_arm_costs(cost, [contrast.arm for contrast in contrasts], model.arms_, len(table))
    validate_budget(budget, costs)
    if target_label is not None:
        costs = costs[table.experiment == table.experiments.index(target_label)]

    fold = assign_table_folds(contrasts, folds)
    scale = model.encoder_.outcome_scaler.scale
    settings = _Settings(model.method_, target_label, subgroup_names, estimand, fold, scale, len(contrasts))
    treatments = [
        _analyze_treatment(contrast, Objective(goal, _get_mean_cost(arm_costs)), settings)
        for contrast, arm_costs in zip(contrasts, costs.T[1:], strict=True)
    ]
    for treatment in treatments:
        for message in treatment.refusal_reasons + [caution.describe() for caution in treatment.design.cautions]:
            warnings.warn(message, DesignWarning, stacklevel=3)  # the caller of `CATE.analyze`

    router = ContrastRouter(model.contrasts_, model.encoder_)
    options = [
        _make_option(treatment, is_affordable(arm_costs, budget))
        for treatment, arm_costs in zip(treatments, costs.T[1:], strict=True)
        if treatment.overall.effect.abstention is None
    ]
    fold_count = folds if all(treatment.scope.has_enough_held_out_rows for treatment in treatments) else 0
    problem = DecisionSettings(cost, budget, None if schema.image_shape else max_depth, goal, target_label, fold_count)
    has_variation = any(treatment.has_variation for treatment in treatments) or bool(np.ptp(costs, axis=0).any())
    identified_arms = [treatment.arm for treatment in treatments if not treatment.refusal_reasons]
    return Analysis(
        decision=make_decision(router, problem, options, has_variation),
        treatments=treatments,
        target=target_label,
        arm_contrasts=estimate_arm_differences(router, target_label, identified_arms) if identified_arms[1:] else {},
        fold_count=folds,
        learner_name=model.method_.learner_name,
        transfer_name=model.method_.transfer_name,
        regressor_name=model.method_.regressor_name,
        seed=contrasts[0].seed,
        interval_method=model.interval_method_,
        encoder=model.encoder_,
        input_notices=table.notices,
        dropped_rows=table.dropped_rows,
    )


def _get_mean_cost(costs: np.ndarray) -> float:
    return float(costs.mean() if np.ptp(costs) else costs[0])


def _make_option(treatment: TreatmentFindings, is_within_budget: bool) -> Option:
    targeting = treatment.overall.targeting
    net_benefit = replace(targeting.average_benefit, value=targeting.average_benefit.value - treatment.objective.cost)
    test = HypothesisTest(net_benefit, treatment.overall.effect.average.comparison_count, EFFECT_ALPHA)
    return Option(treatment.arm, test, is_within_budget, targeting.verdict is TargetingVerdict.DEPENDS_ON_EXPERIMENT)


def _resolve_target(model: CATE, target: Any) -> str | None:
    if target is None:
        return None
    if model.experiments_ == [""]:
        raise CatebenchError("target needs a model with experiment labels: pass experiment= to fit")
    return model.experiments_[find_label(target, model.experiments_, "target")]


def _validate_contrasts(contrasts: list[Contrast]) -> None:
    if any(contrast.data is None for contrast in contrasts):
        raise CatebenchError(
            "analyze needs the fitted rows, and a loaded model has none: call fit on the data, then analyze"
        )
    # Refitting the method on an adapted experiment's rows would evaluate another model, one without transfer.
    adapted_labels = [label for contrast in contrasts if contrast.is_adapted for label in contrast.experiments]
    if adapted_labels:
        raise CatebenchError(
            f"analyze does not cover experiment {format_values(dict.fromkeys(adapted_labels))}, which adapt added: "
            "call fit on all experiments, then analyze with target="
        )


def _analyze_treatment(contrast: Contrast, objective: Objective, settings: _Settings) -> TreatmentFindings:
    scale = settings.outcome_scale
    summaries = contrast.get_summaries()
    averages = [
        ExperimentAverage(
            label, item.treated_count, item.control_count, item.effect.rescale(scale), item.refusal_reason
        )
        for label, item in zip(contrast.experiments, summaries, strict=True)
    ]
    scored = ScoredData.from_contrast(contrast)
    scope, table_fold = _select_scope(contrast, averages, settings)
    predictions = predict_out_of_fold(contrast, scored, settings.method, table_fold) if scope.held_out else None

    # If no experiment is identified, the design section shows why.
    indices = (scope.identified or scope.requested).indices
    selected = scored.select_experiments(indices)
    selected_averages = [averages[index] for index in indices]
    label = selected_averages[0].experiment if len(indices) == 1 else None
    average_effect = selected_averages[0].effect
    comparison_count = settings.arm_count
    by_experiment = []
    between = None
    if len(scope.identified) > 1:
        average_effect = estimate_average_effect(selected.data, selected.aipw).rescale(scale)
        # Half of the error probability goes to all experiments together, and half is divided among them.
        comparison_count *= 2
        by_experiment = _assess_experiments(averages, scope, predictions, objective, scale, comparison_count)
        between = compare_experiments(selected, selected_averages, scale, comparison_count)

    abstention = _find_abstention(average_effect, selected_averages[0].refusal_reason)
    sample: EvaluationSample | Abstention = abstention or TooFewHeldOutRows()
    importances = []
    qini_curve = None
    if predictions is not None and scope.has_enough_held_out_rows:
        sample = predictions.select_sample(np.flatnonzero(predictions.fold >= 0), scale, comparison_count)
        importances = compute_importances(contrast, scored.data[predictions.fold >= 0], scale)
        qini_curve = compute_qini_curve(sample, objective)
    effect = assess_effect(average_effect, comparison_count, abstention, [item.effect for item in by_experiment])
    summaries_by_label = {contrast.experiments[index]: summaries[index] for index in indices}
    rows = select_scored_rows(contrast, indices)
    subgroups = []
    projection = {}
    if abstention is None:
        subgroups = assess_subgroups(selected, contrast.schema, settings.subgroups, scale, settings.arm_count)
    if abstention is None and settings.subgroups:
        projection = dict(list(estimate_projection_terms(rows, settings.subgroups).items())[1:])
    return TreatmentFindings(
        arm=contrast.arm,
        objective=objective,
        averages=averages,
        scope=scope,
        overall=_assemble_findings(label, effect, sample, objective, between, by_experiment, importances),
        by_experiment=by_experiment,
        design=assess_design(selected, summaries_by_label, contrast.schema.feature_names),
        qini_curve=qini_curve,
        importances=importances,
        member_weights=collect_member_weights(contrast),
        estimand=assess_estimand(rows, settings.estimand, bool(scope.identified)),
        subgroups=subgroups,
        projection=projection,
        sensitivity=assess_sensitivity(rows) if effect.is_significant else None,
    )


def _select_scope(
    contrast: Contrast, averages: list[ExperimentAverage], settings: _Settings
) -> tuple[Scope, np.ndarray]:
    """Return the scope, and the evaluation fold of each row of the table."""
    data = contrast.get_data()
    requested = [index for index, average in enumerate(averages) if settings.target in (None, average.experiment)]
    identified = [index for index in requested if averages[index].refusal_reason is None]
    testable = [index for index in identified if averages[index].has_interval]
    fold = select_evaluated_folds(contrast, settings.fold, testable)
    contrast_fold = fold[get_table_rows(contrast)]
    held_out = [index for index in testable if contrast_fold[data.experiment_rows[index][0]] >= 0]
    return Scope(*(ExperimentSet.from_indices(data, indices) for indices in (requested, identified, held_out))), fold


def _find_abstention(average_effect: Estimate, refusal_reason: str | None) -> Abstention | None:
    if refusal_reason is not None:
        return NotIdentified(refusal_reason)
    return None if math.isfinite(average_effect.standard_error) else TooFewUnits()


def _assess_experiments(
    averages: list[ExperimentAverage],
    scope: Scope,
    predictions: OutOfFoldPredictions | None,
    objective: Objective,
    outcome_scale: float,
    family_comparison_count: int,
) -> list[Findings]:
    indices = [index for index in scope.identified.indices if averages[index].has_interval]
    comparison_count = family_comparison_count * len(indices)
    held_out_indices = set(scope.held_out.indices)
    findings = []
    for index in indices:
        sample: EvaluationSample | Abstention = TooFewHeldOutRows()
        if predictions is not None and index in held_out_indices:
            row_indices = predictions.data.experiment_rows[index]
            sample = predictions.select_sample(row_indices, outcome_scale, comparison_count)
        effect = assess_effect(averages[index].effect, comparison_count)
        findings.append(_assemble_findings(averages[index].experiment, effect, sample, objective))
    return findings


def _assemble_findings(
    experiment: str | None,
    effect: EffectFinding,
    sample: EvaluationSample | Abstention,
    objective: Objective,
    between: BetweenExperimentsTest | None = None,
    by_experiment: Sequence[Findings] = (),
    importances: Sequence[CovariateImportance] = (),
) -> Findings:
    variation = assess_variation(sample, between, [findings.variation for findings in by_experiment])
    experiment_targeting = [findings.targeting for findings in by_experiment]
    targeting = assess_targeting(
        effect, sample, objective, variation.varies_with_covariates, importances, experiment_targeting
    )
    return Findings(experiment, effect, variation, assess_transfer(sample), targeting)
