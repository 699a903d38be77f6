"""Diagnostics of the treatment assignment: overlap, covariate balance and confounding."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from catebench.analysis.scored_data import ScoredData
from catebench.api.summaries import ExperimentSummary
from catebench.inference.cautions import Caution, compute_standardized_differences, find_cautions
from catebench.tabular.values import format_value


@dataclass(frozen=True)
class ExperimentCaution:
    """A `caution` that applies to one `experiment` and to `other_count` more, but not to all of them together."""

    experiment: str
    caution: Caution
    other_count: int

    def describe(self) -> str:
        """Return the message for the user."""
        suffix = f" The same caution applies to {self.other_count} more of the experiments." if self.other_count else ""
        return f"Experiment {format_value(self.experiment)}: {self.caution.describe()}{suffix}"


@dataclass(frozen=True)
class FeatureBalance:
    """One feature's standardized mean difference between the arms, before and after inverse propensity weighting."""

    name: str
    unweighted: float
    weighted: float


@dataclass(frozen=True, eq=False)
class DesignFinding:
    """How the treatment was assigned.

    Attributes
    ----------
    cautions : list of Caution or ExperimentCaution
        The properties of the design that weaken the other findings.
    balance : list of FeatureBalance
        In decreasing order of the absolute unweighted difference. Empty for images.
    is_propensity_estimated : bool
        False if the user stated the propensities.
    treated_propensity, control_propensity : ndarray
        The propensities of each arm's rows.
    """

    cautions: list[Caution | ExperimentCaution]
    balance: list[FeatureBalance]
    is_propensity_estimated: bool
    treated_propensity: np.ndarray
    control_propensity: np.ndarray


def assess_design(
    scored: ScoredData, summaries: Mapping[str, ExperimentSummary], feature_names: list[str]
) -> DesignFinding:
    """Check the assignment in `scored`. `summaries` has each of its experiments by label."""
    data = scored.data
    aipw = scored.aipw
    balance = []
    if feature_names:
        differences = (compute_standardized_differences(data, weights).tolist() for weights in (None, aipw.weights))
        balance = sorted(map(FeatureBalance, feature_names, *differences), key=lambda item: -abs(item.unweighted))
    cautions = find_cautions(data, aipw)
    return DesignFinding(
        cautions=[*cautions, *_collect_experiment_cautions(summaries, {caution.kind for caution in cautions})],
        balance=balance,
        is_propensity_estimated=data.propensity is None,
        treated_propensity=aipw.propensity[data.w == 1],
        control_propensity=aipw.propensity[data.w == 0],
    )


def _collect_experiment_cautions(
    summaries: Mapping[str, ExperimentSummary], excluded_kinds: set[str]
) -> list[ExperimentCaution]:
    pairs_by_kind: dict[str, list[tuple[str, Caution]]] = {}
    for label, summary in summaries.items():
        for caution in summary.cautions:
            if caution.kind not in excluded_kinds:
                pairs_by_kind.setdefault(caution.kind, []).append((label, caution))
    return [ExperimentCaution(*pairs[0], len(pairs) - 1) for pairs in pairs_by_kind.values()]
