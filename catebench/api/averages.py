"""Averages of a fitted `CATE`'s scores: estimands, subgroups, projections and contrasts between arms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from catebench.api.routing import ContrastRouter
from catebench.api.scores import ScoredRows, extend_scores_to_all_arms, find_contrast, select_scored_rows
from catebench.core.errors import CatebenchError
from catebench.inference.estimands import (
    ComplierEffect,
    estimate_effect_on_treated,
    estimate_overlap_effect,
    is_estimand_identified,
)
from catebench.inference.estimate import Estimate, estimate_mean
from catebench.inference.heterogeneity import estimate_group_effects, estimate_projection
from catebench.tabular.decoding import QUANTILE_GROUP_COUNT, decode_column
from catebench.tabular.values import Labels, format_values, to_series

_MAX_GROUP_COUNT = 1000


def tabulate_estimates(estimates: Sequence[Estimate], name: str, alpha: float, **leading_columns: Any) -> pd.DataFrame:
    """Tabulate `estimates` after `leading_columns`, in a column `name` with its error, interval and p-value."""
    lower, upper = np.reshape([estimate.get_interval(alpha) for estimate in estimates], (-1, 2)).T
    columns = {
        name: [estimate.value for estimate in estimates],
        "std_error": [estimate.standard_error for estimate in estimates],
        f"{name}_low": lower,
        f"{name}_high": upper,
        "p_value": [estimate.p_value for estimate in estimates],
    }
    return pd.DataFrame(leading_columns | columns)


def select_one_experiment(router: ContrastRouter, experiment: Any, arm: Any) -> ScoredRows:
    """Score `experiment`, which may be None only if the model has no other."""
    if experiment is None and len(router.experiments) > 1:
        raise CatebenchError(f"the model has several experiments: name one of {format_values(router.experiments)}")
    return select_scored_rows(*find_contrast(router, experiment, arm))


def estimate_estimand(scored: ScoredRows, estimand: str) -> Estimate | ComplierEffect:
    """Estimate ``"att"``, ``"overlap"`` or ``"late"`` on the rows `scored`, in the outcome's units."""
    if estimand != "late":
        if not is_estimand_identified(scored.data, scored.aipw, estimand):
            scored.require_overlap()
        estimate = estimate_effect_on_treated if estimand == "att" else estimate_overlap_effect
        return estimate(scored.data, scored.aipw).rescale(scored.outcome_scale)
    if scored.table.received is None:
        raise CatebenchError("estimand=late needs to know which rows took the treatment: pass received= to fit")
    scored.require_overlap()
    received = scored.table.received[scored.table_rows]
    uptake = scored.rescore(y=received, propensity=scored.aipw.propensity)
    means = np.column_stack([uptake.control_mean, uptake.treated_mean])
    return ComplierEffect(scored.data, scored.aipw, received, means, scored.outcome_scale)


def build_subgroup_frame(scored: ScoredRows, by: Any, alpha: float) -> pd.DataFrame:
    """Build `CATE.estimate_subgroup_effects`."""
    scored.require_overlap()
    groups = _read_groups(scored, by)
    if len(groups.names) > _MAX_GROUP_COUNT:
        raise CatebenchError(f"by has {len(groups.names):,} labels, over the limit of {_MAX_GROUP_COUNT:,}")
    effects, equality_p_value = estimate_group_effects(scored.data, scored.aipw, groups.codes, len(groups.names))
    counts = np.bincount(2 * groups.codes + scored.data.w, minlength=2 * len(groups.names)).reshape(-1, 2)
    frame = tabulate_estimates(
        [effect.rescale(scored.outcome_scale) for effect in effects],
        "ate",
        alpha,
        group=groups.names,
        n_treated=counts[:, 1],
        n_control=counts[:, 0],
    )
    return frame[counts.any(axis=1)].assign(equality_p_value=equality_p_value).reset_index(drop=True)


def build_projection_frame(scored: ScoredRows, columns: Any, alpha: float) -> pd.DataFrame:
    """Build `CATE.estimate_linear_projection`."""
    coefficients = estimate_projection_terms(scored, columns)
    return tabulate_estimates(list(coefficients.values()), "coefficient", alpha, term=list(coefficients))


def estimate_projection_terms(scored: ScoredRows, columns: Any) -> dict[str, Estimate]:
    """Estimate the coefficients of `CATE.estimate_linear_projection`, by term."""
    scored.require_overlap()
    data = scored.data
    schema = scored.table.encoder.schema
    names = schema.names if columns is None else [columns] if np.isscalar(columns) else columns
    regressors: dict[str, np.ndarray] = {}
    for name in names:
        regressors |= decode_column(schema, data.x, name).get_regressors()
    design = np.array(list(regressors.values()), np.float64).reshape(len(regressors), len(data)).T
    estimates = estimate_projection(data, scored.aipw.scores * scored.outcome_scale, design)
    return dict(zip(["intercept", *regressors], estimates, strict=True))


def build_arm_contrast_frame(router: ContrastRouter, experiment: Any, alpha: float) -> pd.DataFrame:
    """Build `CATE.estimate_arm_contrasts`."""
    if len(router.arms) < 2:
        raise CatebenchError("the model has one treatment: `ate` is its contrast with the control")
    differences = estimate_arm_differences(router, experiment, router.arms)
    arms, references = np.reshape(list(differences), (-1, 2)).T
    return tabulate_estimates(list(differences.values()), "difference", alpha, arm=arms, reference=references)


def estimate_arm_differences(
    router: ContrastRouter, experiment: Any, arms: list[str]
) -> dict[tuple[str, str], Estimate]:
    """Estimate the average effect of each of `arms` against each earlier one, by the pair of their labels."""
    scores = {}
    for arm in arms:
        scored = select_scored_rows(*find_contrast(router, experiment, arm))
        scored.require_overlap()
        scores[arm] = extend_scores_to_all_arms(scored) * scored.outcome_scale
    table = scored.table
    estimates = {}
    for reference, arm in combinations(arms, 2):
        differences = scores[arm] - scores[reference]
        if (mask := ~np.isnan(differences)).any():  # the experiments that have both arms
            cluster, weight = (None if column is None else column[mask] for column in (table.cluster, table.weight))
            units = np.arange(mask.sum()) if cluster is None else cluster
            unit_count = min(
                len(np.unique(units[table.arm[mask] == table.arms.index(name)])) for name in (arm, reference)
            )
            estimates[arm, reference] = _correct_for_small_arm(
                estimate_mean(differences[mask], cluster, weight), unit_count
            )
    return estimates


def _correct_for_small_arm(estimate: Estimate, unit_count: int) -> Estimate:
    """Account for centering the residuals of an arm that has only `unit_count` rows or clusters."""
    if unit_count < 2:
        return replace(estimate, standard_error=math.inf)
    estimate = estimate.inflate_standard_error(math.sqrt(unit_count / (unit_count - 1)))
    return replace(estimate, degrees_of_freedom=min(estimate.degrees_of_freedom, 2.0 * (unit_count - 1)))


def _read_groups(scored: ScoredRows, by: Any) -> Labels:
    if np.isscalar(by):
        return decode_column(scored.table.encoder.schema, scored.data.x, by).get_groups(QUANTILE_GROUP_COUNT)
    labels = Labels.from_column(to_series(by, "by", len(scored.table)).iloc[scored.table_rows])
    return Labels(np.where(labels.codes < 0, len(labels.names), labels.codes), [*labels.names, "missing"])
