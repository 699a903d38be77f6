"""The figures of the table report. Each function returns a data URI."""

import numpy as np
import pandas as pd

from catebench.analysis.design import DesignFinding
from catebench.analysis.targeting import QiniCurve
from catebench.inference.uplift import QuantileGroup
from catebench.reporting.decision_text import GainFormatter
from catebench.reporting.effect_format import EffectFormatter
from catebench.reporting.page import COLORS, create_figure, encode_figure


def plot_calibration(groups: list[QuantileGroup], formatter: EffectFormatter) -> str:
    """Plot the observed against the predicted effect of `groups`, with 95% intervals."""
    predicted = np.array([group.predicted for group in groups]) * formatter.scale
    estimates = [group.observed.rescale(formatter.scale) for group in groups]
    observed = np.array([estimate.value for estimate in estimates])
    distances = np.abs(np.transpose([estimate.get_interval() for estimate in estimates]) - observed)
    with create_figure() as figure:
        axes = figure.subplots()
        axes.plot(predicted, predicted, "--", color=COLORS[-1], label="Perfect calibration")
        axes.errorbar(predicted, observed, distances, fmt="o", color=COLORS[0], label="Held-out rows")
        axes.set(xlabel=f"Predicted effect ({formatter.unit})", ylabel="Observed effect")
        figure.legend(loc="outside upper center", ncols=2)
        return encode_figure(figure)


def plot_qini_curve(curve: QiniCurve, formatter: EffectFormatter) -> str:
    """Plot `curve` and random targeting, with a 95% band for their difference."""
    percentages = 100 * curve.fractions
    baseline = curve.random_benefits * formatter.scale
    lifts = [lift.rescale(formatter.scale) for lift in curve.lifts]
    lower, upper = np.array([lift.get_interval() for lift in lifts]).T
    with create_figure() as figure:
        axes = figure.subplots()
        axes.plot(percentages, baseline, "--", color=COLORS[-1], label="At random")
        axes.plot(percentages, baseline + [lift.value for lift in lifts], color=COLORS[0], label="Best predicted first")
        axes.fill_between(percentages, baseline + lower, baseline + upper, color=COLORS[0], alpha=0.15, linewidth=0)
        axes.set(xlabel="Rows treated (%)", ylabel=f"Benefit a row ({formatter.unit})")
        figure.legend(loc="outside upper center", ncols=2)
        return encode_figure(figure)


def plot_budget_curve(curve: pd.DataFrame, gains: GainFormatter, has_costs: bool) -> str:
    """Plot `Policy.budget_curve_` as changes of the outcome, with a 95% band."""
    changes = curve[["value", "value_low", "value_high"]].to_numpy().T * gains.direction * gains.formatter.scale
    with create_figure() as figure:
        axes = figure.subplots()
        axes.axhline(0, color=COLORS[-1], linewidth=0.8)
        axes.plot(curve["budget"], changes[0], color=COLORS[0])
        axes.fill_between(curve["budget"], *changes[1:], color=COLORS[0], alpha=0.15, linewidth=0)
        axes.set(xlabel="Budget" if has_costs else "People treated", ylabel=f"Change {gains.unit}")
        return encode_figure(figure)


def plot_overlap(design: DesignFinding) -> str:
    """Plot mirrored histograms of the arms' propensities."""
    bin_edges = np.linspace(-0.0125, 1.0125, 42)  # 0.5 and other common propensities are bin centers
    arms = (("Treated", design.treated_propensity, 100), ("Control", design.control_propensity, -100))
    with create_figure() as figure:
        axes = figure.subplots()
        for label, propensity, signed_scale in arms:
            fractions = np.histogram(propensity, bin_edges)[0] / len(propensity)
            axes.stairs(signed_scale * fractions, bin_edges, fill=True, label=label)
        axes.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
        axes.set(xlabel="Chance of treatment", ylabel="Rows of the arm (%)")
        figure.legend(loc="outside upper center", ncols=2)
        return encode_figure(figure)
