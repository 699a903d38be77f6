"""The simulation of one cell, and its metrics."""

import numpy as np

from scripts.validity_suite.cells import OBSERVATIONAL_DESIGNS, Cell, draw_data
from scripts.validity_suite.methods import METHODS, estimate_difference_of_means, has_report_finding

Metrics = dict[str, float]


def simulate_cell(cell: Cell, method: str, seeds: range, has_effect: bool) -> Metrics:
    """Apply `method` to one draw of `cell` per seed.

    Returns
    -------
    dict
        ``draw_count``, and ``answer_count`` for the draws with an interval. Over those: ``coverage``,
        ``rejection_rate`` and ``error_ratio``, which is the root MSE over that of the difference of means, and NaN
        under confounding.
    """
    draws = [draw_data(cell, seed, has_effect) for seed in seeds]
    results = np.array(METHODS[method]([draw.data for draw in draws]))
    has_answer = ~np.isnan(results).any(axis=1)
    value, lower, upper = results[has_answer].T
    effect = np.array([draw.effect for draw in draws])[has_answer]
    error_ratio = np.nan
    if cell.design not in OBSERVATIONAL_DESIGNS:
        baseline = np.array([estimate_difference_of_means(draw.data) for draw in draws])[has_answer]
        error_ratio = float(np.linalg.norm(value - effect) / np.linalg.norm(baseline - effect))
    return {
        "draw_count": len(draws),
        "answer_count": int(has_answer.sum()),
        "coverage": float(np.mean((lower <= effect) & (effect <= upper))),
        "rejection_rate": float(np.mean((lower > 0) | (upper < 0))),
        "error_ratio": float(error_ratio),
    }


def simulate_null_reports(cell: Cell, seeds: range) -> Metrics:
    """Return the ``draw_count``, and as ``rejection_rate`` the fraction of reports that find anything in null data."""
    findings = [has_report_finding(draw_data(cell, seed, has_effect=False).data) for seed in seeds]
    return {"draw_count": len(findings), "rejection_rate": float(np.mean(findings))}
