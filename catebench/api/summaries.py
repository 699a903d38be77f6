"""The average effect of one experiment, with what a saved model keeps about its design."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, get_args

from catebench.core.data import ExperimentData
from catebench.core.storage import StorageSchema
from catebench.inference.average import estimate_average_effect
from catebench.inference.cautions import Caution, DesignWarning, find_cautions
from catebench.inference.estimate import Estimate
from catebench.inference.overlap import (
    NoOverlapError,
    check_propensity_overlap,
    get_poor_overlap_mask,
)
from catebench.tabular.schema import CovariateSchema
from catebench.tabular.values import format_value

if TYPE_CHECKING:
    from catebench.inference.aipw import AIPWScores


_CAUTION_TYPES = {caution_type.kind: caution_type for caution_type in get_args(Caution)}


@dataclass
class ExperimentSummary:
    """What a saved model stores of an experiment.

    Attributes
    ----------
    treated_count, control_count : int
        The number of rows in each arm.
    effect : Estimate
        The average effect, in encoded units.
    poor_overlap_fraction : float
        The fraction of rows with an extreme propensity.
    refusal_reason : str or None
        The error message, if the average effect is not identified.
    cautions : list of Caution
        The properties of the design that weaken the estimate.
    """

    treated_count: int
    control_count: int
    effect: Estimate
    poor_overlap_fraction: float
    refusal_reason: str | None
    cautions: list[Caution] = field(default_factory=list, init=False)

    storage_schema = StorageSchema(
        "model/experiment_summary",
        1,
        state={
            "treated_count": "treated_count",
            "control_count": "control_count",
            "poor_overlap_fraction": "poor_overlap_fraction",
            "refusal_reason": "refusal_reason",
            "cautions": "_stored_cautions",
        },
        children={"effect": "effect"},
    )

    @property
    def _stored_cautions(self) -> dict[str, dict[str, Any]]:
        return {caution.kind: asdict(caution) for caution in self.cautions}

    @_stored_cautions.setter
    def _stored_cautions(self, fields_by_kind: dict[str, dict[str, Any]]) -> None:
        self.cautions = [_CAUTION_TYPES[kind](**fields) for kind, fields in fields_by_kind.items()]


def compute_summary(data: ExperimentData, aipw: "AIPWScores", schema: CovariateSchema, label: str) -> ExperimentSummary:
    """Summarize the experiment `label` from its `data` and its scores `aipw`. `schema` names columns in messages."""
    propensity = aipw.propensity
    effect = estimate_average_effect(data, aipw)
    refusal_reason = None
    if data.propensity is None:
        try:
            check_propensity_overlap(data, propensity, schema, label)
        except NoOverlapError as error:
            effect = Estimate(math.nan, math.nan, 1.0)
            refusal_reason = str(error)
    treated_count = int(data.w.sum())
    poor_overlap_fraction = float(get_poor_overlap_mask(propensity, data.w).mean())
    control_count = len(data) - treated_count
    summary = ExperimentSummary(treated_count, control_count, effect, poor_overlap_fraction, refusal_reason)
    summary.cautions = find_cautions(data, aipw)
    return summary


def warn_about_summaries(labeled_summaries: Iterable[tuple[str, ExperimentSummary]]) -> None:
    """Issue a `DesignWarning` per refusal and per kind of caution, given pairs of an experiment's label and summary."""
    cautions_by_kind: dict[str, dict[str, Caution]] = {}
    messages = []
    for label, summary in labeled_summaries:
        if summary.refusal_reason:
            messages.append(summary.refusal_reason)
            continue
        for caution in summary.cautions:
            cautions_by_kind.setdefault(caution.kind, {}).setdefault(label, caution)
    for cautions_by_label in cautions_by_kind.values():
        (label, caution), *others = cautions_by_label.items()
        location = f"Experiment {format_value(label)}: " if label else ""
        suffix = f" The same caution applies to {len(others)} more of the experiments." if others else ""
        messages.append(f"{location}{caution.describe()}{suffix}")
    for message in messages:
        warnings.warn(message, DesignWarning, stacklevel=4)  # the caller of the `CATE` method
