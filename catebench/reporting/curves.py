"""Learning curves: MSE as a function of the number of training rows."""

import math
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from catebench.benchmark.paired import compute_mean_interval, get_replication_unit
from catebench.core.files import write_atomically
from catebench.reporting.page import COLORS, create_figure
from catebench.reporting.tables import REFERENCE_MSE_COLUMNS, ResultGroup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_METHODS_IN_ONE_PANEL = 7  # with more, each learner gets a panel
_REFERENCE_COLOR = "#777777"
_REFERENCE_LINE_STYLES = {"zero": "--", "constant": ":"}
_REFERENCE_MARKERS = {"zero": "x", "constant": "+"}


def save_learning_curves(group: ResultGroup, path: Path) -> Path:
    """Plot the MSE of every method in `group` to `path`, and return `path`.

    If the protocol varies the sample size, the figure shows means with 95% intervals. Otherwise it shows one point per
    experiment, at that experiment's row count.
    """
    panels = _split_into_panels(group.results)
    column_count = min(len(panels), 2)
    row_count = math.ceil(len(panels) / column_count)
    with create_figure(5.6 * column_count + 1, 4.3 * row_count) as figure:
        axes_grid = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
        for axes, panel_results in zip(axes_grid, panels, strict=False):
            _plot_methods(axes, group, panel_results)
            _format_axes(axes, group, panel_results)
        for axes in axes_grid[len(panels) :]:
            axes.remove()
        figure.suptitle(f"{group.name} on {group.data_name}", fontsize=10, wrap=True)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, format="png", dpi=110)
    return path


def _split_into_panels(results: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the results of each panel, all of which include the reference methods."""
    is_reference = results["method"].isin(list(REFERENCE_MSE_COLUMNS))
    if results["method"][~is_reference].nunique() <= _MAX_METHODS_IN_ONE_PANEL:
        return [results]
    has_several_methods = results.groupby("learner")["method"].transform("nunique") > 1
    panel_names = results["learner"].where(has_several_methods, "others")
    return [results[(panel_names == name) | is_reference] for name in panel_names[~is_reference].unique()]


def _plot_methods(axes: "Axes", group: ResultGroup, panel_results: pd.DataFrame) -> None:
    colors = cycle(COLORS)
    plot_method = _plot_curve if group.varies_sample_size else _plot_points
    for method, method_results in panel_results.groupby("method", sort=False):
        color = _REFERENCE_COLOR if method in REFERENCE_MSE_COLUMNS else next(colors)
        plot_method(axes, group, method, method_results, color)


def _plot_points(axes: "Axes", group: ResultGroup, method: str, results: pd.DataFrame, color: str) -> None:
    points = results.groupby("experiment")[["n_train", "mse"]].mean().sort_values("n_train")
    style: dict[str, Any] = {"linestyle": "", "marker": _REFERENCE_MARKERS.get(method, "o"), "markersize": 4}
    axes.plot(points["n_train"], group.mse_factor * points["mse"], label=method, color=color, **style)


def _plot_curve(axes: "Axes", group: ResultGroup, method: str, results: pd.DataFrame, color: str) -> None:
    mse = group.mse_factor * results.pivot_table("mse", get_replication_unit(group.results), "n_train")
    sizes = mse.columns
    mean, lower, upper = np.array([compute_mean_interval(mse[size].dropna()) for size in sizes]).T
    if method in REFERENCE_MSE_COLUMNS:
        axes.plot(sizes, mean, label=method, color=color, linestyle=_REFERENCE_LINE_STYLES[method])
        return
    axes.plot(sizes, mean, label=method, color=color, marker="o", markersize=3)
    if np.isfinite(upper).all():
        # A logarithmic axis cannot show a negative lower bound, so the band has the same relative width instead.
        factor = np.exp((upper - lower) / 2 / mean.clip(1e-12))
        axes.fill_between(sizes, mean / factor, mean * factor, color=color, alpha=0.12, linewidth=0)


def _format_axes(axes: "Axes", group: ResultGroup, panel_results: pd.DataFrame) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    axes.set(xscale="log", yscale="log" if (panel_results["mse"] > 0).all() else "linear")
    x_label = "rows of the new experiment" if group.varies_sample_size else "rows of the experiment"
    axes.set(xlabel=x_label, ylabel=group.mse_label)
    fixed_point_formatter = FuncFormatter(lambda value, _: f"{value:,.10g}")
    for axis, values in ((axes.xaxis, panel_results["n_train"]), (axes.yaxis, group.results["mse"])):
        if axis.get_scale() == "log":
            has_narrow_range = values.max() < 300 * values.min()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if has_narrow_range else (1,)))
            axis.set(major_formatter=fixed_point_formatter, minor_formatter=NullFormatter())
    if group.varies_sample_size:
        axes.set_xticks(sorted(panel_results["n_train"].unique()))
    axes.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))
