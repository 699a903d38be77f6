"""Routing of a user's rows and labels to the contrasts of a fitted `CATE`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from catebench.api.contrast import Contrast
from catebench.api.summaries import warn_about_summaries
from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError
from catebench.estimators.meta.support import MAX_ORDINARY_DISTANCE, ExtrapolationWarning, compute_support_distances
from catebench.inference.estimate import Estimate
from catebench.tabular.encoder import TableEncoder, describe_experiment, read_experiment_labels
from catebench.tabular.schema import to_covariate_table
from catebench.tabular.values import (
    Labels,
    RowErrorContext,
    find_label,
    format_value,
    format_values,
    match_labels,
    to_series,
)

EXTRAPOLATED_COLUMN = "extrapolated"


def validate_alpha(alpha: float) -> None:
    """Raise `CatebenchError` unless `alpha` is strictly between 0 and 1."""
    validate_constraints({"alpha": alpha}, {"alpha": "number > 0 < 1"})


@dataclass(frozen=True, eq=False)
class ContrastRouter:
    """Finds the contrast of each experiment and arm, and converts its results to the outcome's units.

    The parameters `X`, `experiment`, `arm` and `alpha` of its methods are those of `CATE.effect_interval`.

    Parameters
    ----------
    contrasts : list of Contrast
        At most one per pair of experiment and arm.
    encoder : TableEncoder
        The encoder of the fitted table.
    """

    contrasts: list[Contrast]
    encoder: TableEncoder

    @property
    def arms(self) -> list[str]:
        """The treatments' labels."""
        return list(dict.fromkeys(contrast.arm for contrast in self.contrasts))

    @property
    def experiments(self) -> list[str]:
        """The experiments' labels."""
        return list(dict.fromkeys(label for contrast in self.contrasts for label in contrast.experiments))

    @property
    def interval_method(self) -> str | None:
        """The source of the effects' intervals, or None if there are none."""
        return self.contrasts[0].estimator.get_tags().interval_method

    def select_contrasts(self, arm: Any) -> list[Contrast]:
        """Return the contrasts of `arm`, in the order in which they were fitted."""
        arms = self.arms
        if arm is None and len(arms) > 1:
            raise CatebenchError(f"the model has several treatments: pass arm=, one of {format_values(arms)}")
        label = arms[0 if arm is None else find_label(arm, arms, "treatment")]
        return [contrast for contrast in self.contrasts if contrast.arm == label]

    def find_contrast(self, experiment: str, arm: Any) -> Contrast:
        """Return the contrast of `arm` in the experiment with the model's label `experiment`."""
        for contrast in self.select_contrasts(arm):
            if experiment in contrast.experiments:
                return contrast
        raise CatebenchError(
            f"{describe_experiment(experiment)} has an empty arm: none of its rows had treatment {format_value(arm)}"
        )

    def encode_rows(self, X: Any, experiment: Any) -> tuple[np.ndarray, Labels]:
        """Return the encoded covariates and each row's experiment label."""
        covariates = to_covariate_table(X)
        labels = self._resolve_experiments(experiment, len(covariates))
        return self.encoder.schema.encode(covariates, RowErrorContext(labels)), labels

    def predict(self, X: Any, experiment: Any, arm: Any, alpha: float | None = None) -> np.ndarray:
        """Return effects of shape (1, row_count) or, given `alpha`, interval bounds of shape (2, row_count)."""
        x, labels, is_blank = self._encode_for_arm(X, experiment, arm)
        return self.predict_encoded(x, labels, arm, alpha, is_blank)

    def predict_table(self, X: Any, experiment: Any, alpha: float) -> pd.DataFrame:
        """Build `CATE.effect_table`."""
        x, labels, is_blank = self._encode_and_warn(X, experiment, self.contrasts)
        return self.build_effect_table(x, labels, alpha, is_blank)

    def predict_mean_interval(self, X: Any, experiment: Any, arm: Any, alpha: float) -> tuple[float, float]:
        """Return the bounds of an interval for the mean effect over the rows of `X`."""
        self._check_intervals()
        x, labels, is_blank = self._encode_for_arm(X, experiment, arm)
        if not len(x):
            raise CatebenchError("X has no rows, so it has no mean effect")
        # An adapted contrast shares errors with its source, so their half-widths are added.
        bounds = np.zeros(2)
        for contrast, selection, experiment_indices in _iter_selections(self.select_contrasts(arm), labels):
            contrast_bounds = contrast.predict_mean_interval(
                x[selection], experiment_indices, alpha, is_blank[selection]
            )
            bounds += contrast_bounds * len(experiment_indices) / len(x)
        lower, upper = bounds * self.encoder.outcome_scaler.scale
        return float(lower), float(upper)

    def predict_encoded(
        self, x: np.ndarray, labels: Labels, arm: Any, alpha: float | None, is_blank: np.ndarray | None = None
    ) -> np.ndarray:
        """Like `predict`, for the results of `encode_rows`. Rows whose experiment lacks `arm` get NaN.

        `is_blank`, of shape (row_count,), marks the rows whose covariates were all missing.
        """
        if alpha is not None:
            self._check_intervals()
        predictions = np.full((1 if alpha is None else 2, len(x)), np.nan)
        for contrast, selection, experiment_indices in _iter_selections(self.select_contrasts(arm), labels):
            selected_is_blank = None if is_blank is None else is_blank[selection]
            predictions[:, selection] = contrast.predict(x[selection], experiment_indices, alpha, selected_is_blank)
        return predictions * self.encoder.outcome_scaler.scale

    def build_effect_table(
        self, x: np.ndarray, labels: Labels, alpha: float = 0.05, is_blank: np.ndarray | None = None
    ) -> pd.DataFrame:
        """Build `CATE.effect_table`. The parameters are those of `predict_encoded`."""
        arms = self.arms
        columns = {}
        for arm in arms:
            suffix = f"[{arm}]" if len(arms) > 1 else ""
            columns[f"effect{suffix}"] = self.predict_encoded(x, labels, arm, None)[0]
            if self.interval_method:
                validate_alpha(alpha)
                lower, upper = self.predict_encoded(x, labels, arm, alpha, is_blank)
                columns[f"effect_low{suffix}"] = lower
                columns[f"effect_high{suffix}"] = upper
        if self.contrasts[0].calibration is not None:
            columns[EXTRAPOLATED_COLUMN] = _flag_extrapolated_rows(self.contrasts, x, labels, is_blank).astype(np.int8)
        return pd.DataFrame(columns)

    def get_average_effect(self, experiment: Any, arm: Any) -> Estimate:
        """Return the doubly robust average effect of `arm` in one `experiment`."""
        label = self._resolve_experiments(experiment, 1).names[0]
        contrast = self.find_contrast(label, arm)
        experiment_index = contrast.experiments.index(label)
        effect = contrast.get_average_effect(experiment_index)
        warn_about_summaries([(label, contrast.get_summary(experiment_index))])
        return effect.rescale(self.encoder.outcome_scaler.scale)

    def build_summary_table(self, experiment: Any, alpha: float) -> pd.DataFrame:
        """Build `CATE.summary`."""
        validate_alpha(alpha)
        selected_label = None
        if experiment is not None:
            selected_label = self.experiments[find_label(experiment, self.experiments, "experiment")]
        records = []
        summaries = []
        for contrast in self.contrasts:
            if selected_label is None:
                contrast.get_summaries()  # computes them in parallel
            for experiment_index, label in enumerate(contrast.experiments):
                if selected_label in (None, label):
                    records.append(self._build_summary_record(contrast, experiment_index, alpha))
                    summaries.append((label, contrast.get_summary(experiment_index)))
        warn_about_summaries(summaries)
        return pd.DataFrame(records)

    def _build_summary_record(self, contrast: Contrast, experiment_index: int, alpha: float) -> dict[str, Any]:
        summary = contrast.get_summary(experiment_index)
        effect = summary.effect.rescale(self.encoder.outcome_scaler.scale)
        lower, upper = effect.get_interval(alpha)
        return {
            "experiment": contrast.experiments[experiment_index],
            "arm": contrast.arm,
            "n_treated": summary.treated_count,
            "n_control": summary.control_count,
            "ate": effect.value,
            "std_error": effect.standard_error,
            "ate_low": lower,
            "ate_high": upper,
            "p_value": np.nan if summary.refusal_reason else effect.p_value,
            "poor_overlap": summary.poor_overlap_fraction,
            "effect_intervals": self.interval_method,
        }

    def _resolve_experiments(self, experiment: Any, row_count: int) -> Labels:
        """Return each row's experiment, in the model's spelling."""
        experiments = self.experiments
        if experiment is None:
            if len(experiments) > 1 and "" not in experiments:
                raise CatebenchError(f"the model has several experiments: name one of {format_values(experiments)}")
            return Labels(np.zeros(row_count, np.int32), experiments[:1])
        labels = read_experiment_labels(to_series(experiment, "experiment", row_count))
        indices = match_labels(labels.names, experiments)
        if unknown_labels := [label for label, index in zip(labels.names, indices, strict=True) if index < 0]:
            choices = format_values(filter(None, experiments)) or "no labels, so leave the experiment out"
            raise CatebenchError(
                f"experiment {format_values(unknown_labels)} is unknown: the model has {choices}. "
                "`adapt` adds a new experiment"
            )
        return Labels(labels.codes, [experiments[index] for index in indices])

    def _check_intervals(self) -> None:
        if not self.interval_method:
            raise CatebenchError("this model was fitted with bootstrap=0, so its effects have no intervals")

    def _encode_for_arm(self, X: Any, experiment: Any, arm: Any) -> tuple[np.ndarray, Labels, np.ndarray]:
        x, labels, is_blank = self._encode_and_warn(X, experiment, self.select_contrasts(arm))
        for label in labels.names:
            self.find_contrast(label, arm)  # raises if the experiment lacks `arm`
        return x, labels, is_blank

    def _encode_and_warn(
        self, X: Any, experiment: Any, contrasts: list[Contrast]
    ) -> tuple[np.ndarray, Labels, np.ndarray]:
        """Return the results of `encode_rows` and the mask of blank rows. Warn if `contrasts` must extrapolate."""
        covariates = to_covariate_table(X)
        x, labels = self.encode_rows(covariates, experiment)
        is_blank = self.encoder.schema.get_blank_mask(covariates)
        if flagged_count := _flag_extrapolated_rows(contrasts, x, labels, is_blank).sum():
            warnings.warn(
                f"{flagged_count:,} of {len(x):,} rows are far outside the fitted covariates or have every covariate "
                f"blank, so their effects are extrapolated: the effect table's column {EXTRAPOLATED_COLUMN} marks them",
                ExtrapolationWarning,
                stacklevel=5,  # the caller of `CATE.effect_table`
            )
        return x, labels, is_blank


def _iter_selections(contrasts: list[Contrast], labels: Labels) -> Iterator[tuple[Contrast, Any, np.ndarray]]:
    """Yield each contrast that has rows in `labels`, an index of those rows, and their experiment indices in it."""
    for contrast in contrasts:
        experiment_indices = labels.get_indices_in(contrast.experiments, -1)
        mask = experiment_indices >= 0
        if mask.any():
            selection = slice(None) if mask.all() else mask  # a slice avoids copying the covariates
            yield contrast, selection, experiment_indices[selection]


def _flag_extrapolated_rows(
    contrasts: list[Contrast], x: np.ndarray, labels: Labels, is_blank: np.ndarray | None
) -> np.ndarray:
    is_flagged = np.zeros(len(x), bool)
    for contrast, selection, _ in _iter_selections(contrasts, labels):
        if contrast.calibration is not None:
            distances = compute_support_distances(contrast.calibration.support, x[selection])
            is_flagged[selection] |= distances > MAX_ORDINARY_DISTANCE
            if is_blank is not None:
                is_flagged[selection] |= is_blank[selection]
    return is_flagged
