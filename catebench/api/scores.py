"""The doubly robust scores of a fitted `CATE`, selected by experiment and arm."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from catebench.api.contrast import Contrast
from catebench.api.routing import ContrastRouter
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.inference.aipw import AIPWScores, combine_scores, compute_aipw_scores
from catebench.tabular.encoder import EncodedTable
from catebench.tabular.values import find_label, format_values


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Whole experiments of one contrast, with their scores in encoded units.

    Attributes
    ----------
    contrast : Contrast
        The contrast, which has its rows.
    experiment_indices : list of int
        The contrast's selected experiments.
    data : ExperimentData
        Their rows, with the experiments renumbered from 0.
    aipw : AIPWScores
        The scores of `data`.
    table_rows : int ndarray of shape (row_count,)
        The index of each row in `table`.
    """

    contrast: Contrast
    experiment_indices: list[int]
    data: ExperimentData
    aipw: AIPWScores
    table_rows: np.ndarray

    @property
    def table(self) -> EncodedTable:
        """The table that was fitted, with all its arms."""
        return get_table(self.contrast)

    @property
    def outcome_scale(self) -> float:
        """The factor from encoded units to the outcome's."""
        return self.table.encoder.outcome_scaler.scale

    def require_overlap(self) -> None:
        """Raise `CatebenchError` if the average effect on all rows of an experiment is not identified."""
        for experiment_index in self.experiment_indices:
            self.contrast.get_average_effect(experiment_index)

    def rescore(self, **fields: np.ndarray) -> AIPWScores:
        """Compute the scores again, with some `fields` of `data` replaced."""
        data = replace(self.data, **fields)
        parts = [
            compute_aipw_scores(data.select_experiment(index), self.contrast.seed, *self.contrast.nuisance_models)
            for index in range(data.experiment_count)
        ]
        return combine_scores(data, parts)


def get_table(contrast: Contrast) -> EncodedTable:
    """Return the table of `contrast`, or raise `CatebenchError` if the model was loaded from a file."""
    contrast.get_data()
    assert contrast.table is not None
    return contrast.table


def get_table_rows(contrast: Contrast) -> np.ndarray:
    """Return the index in its table of each row of `contrast`."""
    table = get_table(contrast)
    return table.get_contrast_rows(table.arms.index(contrast.arm))


def find_contrast(router: ContrastRouter, experiment: Any, arm: Any) -> tuple[Contrast, list[int]]:
    """Return the contrast of `arm` that has `experiment`, and its index there. None selects all experiments."""
    contrasts = router.select_contrasts(arm)
    if experiment is None:
        if len(contrasts) > 1:
            raise CatebenchError(f"adapt added experiments, so name one of {format_values(router.experiments)}")
        return contrasts[0], list(range(len(contrasts[0].experiments)))
    label = router.experiments[find_label(experiment, router.experiments, "experiment")]
    contrast = router.find_contrast(label, arm)
    return contrast, [contrast.experiments.index(label)]


def select_scored_rows(contrast: Contrast, experiment_indices: list[int]) -> ScoredRows:
    """Score the given experiments of `contrast`."""
    data = contrast.get_data()
    if len(experiment_indices) == data.experiment_count:
        contrast.get_summaries()  # computes the scores in parallel
    rows = np.flatnonzero(np.isin(data.experiment, experiment_indices))
    selected = replace(data[rows], experiment=np.searchsorted(experiment_indices, data.experiment[rows]))
    aipw = combine_scores(selected, [contrast.get_aipw_scores(index) for index in experiment_indices])
    table_rows = get_table_rows(contrast)[rows]
    return ScoredRows(contrast, experiment_indices, selected, aipw, table_rows)


def extend_scores_to_all_arms(scored: ScoredRows) -> np.ndarray:
    """Compute scores whose mean over any of an experiment's rows, in whichever arm, estimates their effect.

    A contrast's scores are missing for the rows of the other treatments. Membership of the contrast is assigned like a
    treatment, so the same doubly robust correction fills them in.

    Returns
    -------
    ndarray of shape (table_row_count,)
        In encoded units. NaN outside the selected experiments.
    """
    key = tuple(scored.experiment_indices)
    if key not in scored.contrast.extended_scores:
        scored.contrast.extended_scores[key] = _compute_extended_scores(scored)
    return scored.contrast.extended_scores[key]


def _compute_extended_scores(scored: ScoredRows) -> np.ndarray:
    table = scored.table
    scores = np.full(len(table), np.nan)
    scores[scored.table_rows] = scored.aipw.scores
    arm_index = find_label(scored.contrast.arm, table.arms, "treatment")
    for experiment_index in np.unique(table.experiment[scored.table_rows]):
        rows = np.flatnonzero(table.experiment == experiment_index)
        is_member = ~np.isnan(scores[rows])
        if is_member.all():
            continue
        probability = None
        if table.arm_probabilities is not None:
            probability = 1 - np.delete(table.arm_probabilities[rows], arm_index, axis=1).sum(axis=1)
        y = np.where(is_member, scores[rows], scores[rows][is_member].mean())
        cluster = None if table.cluster is None else table.cluster[rows]
        data = ExperimentData(table.x[rows], is_member.astype(np.int8), y, np.zeros(len(y), int), probability, cluster)
        membership = compute_aipw_scores(data, scored.contrast.seed)
        scores[rows] = membership.treated_mean + data.w * membership.weights * (y - membership.treated_mean)
    return scores


def build_score_frame(router: ContrastRouter) -> pd.DataFrame:
    """Build `CATE.get_scores`."""
    scaler = router.encoder.outcome_scaler
    frames: dict[int, pd.DataFrame] = {}
    for contrast in router.contrasts:
        scored = select_scored_rows(contrast, list(range(len(contrast.experiments))))
        table = scored.table
        frame = frames.setdefault(id(table), pd.DataFrame(index=range(len(table))))
        if router.experiments != [""]:
            frame["experiment"] = np.array(table.experiments, object)[table.experiment]
        suffix = f"[{contrast.arm}]" if len(router.arms) > 1 else ""
        columns = {
            "propensity": scored.aipw.propensity,
            "control_mean": scored.aipw.control_mean * scaler.scale + scaler.center,
            "treated_mean": scored.aipw.treated_mean * scaler.scale + scaler.center,
            "score": scored.aipw.scores * scaler.scale,
        }
        for name, values in columns.items():
            frame[name + suffix] = pd.Series(values, scored.table_rows)
    return pd.concat(frames.values(), ignore_index=True)
