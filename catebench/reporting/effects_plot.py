"""The figure of `catebench.CausalBART.plot`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from catebench.core.files import write_atomically
from catebench.reporting.page import COLORS, create_figure

# The label, line style and color of each estimate of the average effect.
_AVERAGE_LINES = {
    "ate": ("BART", "-", COLORS[6]),
    "t_lm": ("Regression", "--", COLORS[2]),
    "raw_difference": ("Raw difference", ":", COLORS[1]),
}


def plot_effects(
    path: str | Path,
    effect: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    averages: Mapping[str, float],
    alpha: float,
) -> None:
    """Write a figure of the sorted unit effects with their intervals.

    Parameters
    ----------
    path : str or Path
        The output file, whose suffix selects the format.
    effect, lower, upper : ndarray of shape (row_count,)
        The estimated effects and the bounds of their intervals.
    averages : mapping
        Estimates of the average effect under the keys ``"ate"``, ``"t_lm"`` and ``"raw_difference"``.
    alpha : float
        The intervals have level ``1 - alpha``.
    """
    order = np.argsort(effect)
    percentiles = 100 * (np.arange(len(effect)) + 0.5) / len(effect)
    interval_label = f"{100 - 100 * alpha:g}% interval"
    with create_figure(7, 4.2) as figure:
        axes = figure.subplots()
        axes.vlines(percentiles, lower[order], upper[order], color=COLORS[5], linewidth=0.5, label=interval_label)
        axes.plot(percentiles, effect[order], ".", color=COLORS[0], markersize=3, label="Unit's effect")
        for key, (label, line_style, color) in _AVERAGE_LINES.items():
            average = averages[key]
            axes.axhline(average, linestyle=line_style, color=color, label=f"{label}: average {average:.3g}")
        axes.set(xlabel="Units in order of estimated effect (%)", ylabel="Effect of treatment")
        figure.legend(loc="outside upper center", ncols=3)
        with write_atomically(Path(path)) as temporary_path:
            figure.savefig(temporary_path, format=Path(path).suffix[1:] or "png", dpi=150)
