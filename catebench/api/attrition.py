"""Attrition weights for a table whose rows without an outcome were dropped."""

from dataclasses import replace

import numpy as np

from catebench.core.data import ExperimentData
from catebench.tabular.encoder import EncodedTable
from catebench.tabular.missing import LostRows

_MAX_WEIGHT_RATIO = 20  # of a row's weight to its group's mean


def apply_attrition_weights(table: EncodedTable, seed: int) -> EncodedTable:
    """Weight the rows of `table` by their inverse probability of having an outcome, if the covariates predict it.

    The arms share one model of attrition, which restores the population. Estimated propensities then adjust for the
    difference between the arms, and replace known ones, which no longer hold among the remaining rows. Known
    propensities that vary within an experiment cannot be estimated from the covariates, so they stay, and each arm has
    its own model.
    """
    lost = table.lost_rows
    if lost is None:
        return table
    probabilities = table.arm_probabilities
    weights = _compute_weights(table, lost, probabilities is not None, seed)
    if (weights == 1).all():
        return table
    if probabilities is not None:
        first_rows = np.unique(table.experiment, return_index=True)[1]
        if (probabilities == probabilities[first_rows[table.experiment]]).all():
            probabilities = None
            weights = _compute_weights(table, lost, False, seed)
    notice = "the covariates predict which outcomes are missing, so the other rows are weighted to represent all rows"
    weight = weights if table.weight is None else weights * table.weight
    return replace(table, arm_probabilities=probabilities, weight=weight, notices=(*table.notices, notice))


def _compute_weights(table: EncodedTable, lost: LostRows, by_arm: bool, seed: int) -> np.ndarray:
    """Return a weight per row of `table`, which is exactly 1 where the covariates do not predict attrition."""
    from catebench.inference.aipw import compute_aipw_scores

    group = np.append(table.experiment, lost.experiment).astype(np.int64)
    if by_arm:
        group = group * (len(table.arms) + 1) + np.append(table.arm, lost.arm)
    is_observed = (np.arange(len(group)) < len(table)).astype(np.int8)
    group = np.unique(group, return_inverse=True)[1]
    data = ExperimentData(np.concatenate([table.x, lost.x]), is_observed, np.zeros(len(group)), group)
    weights = np.ones(len(data))
    for group_index, rows in enumerate(data.experiment_rows):
        if np.ptp(is_observed[rows]):
            probability = compute_aipw_scores(data.select_experiment(group_index), seed).propensity
            if np.ptp(probability):
                weights[rows] = np.minimum(is_observed[rows].mean() / probability, _MAX_WEIGHT_RATIO)
    return weights[: len(table)]
