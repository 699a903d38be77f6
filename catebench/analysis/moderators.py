"""The subgroups that the user named, and a search for covariates whose subgroups have different effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from catebench.analysis.scored_data import ScoredData
from catebench.inference.estimate import Estimate
from catebench.inference.heterogeneity import estimate_group_effects
from catebench.tabular.decoding import QUANTILE_GROUP_COUNT, decode_column
from catebench.tabular.schema import CovariateSchema
from catebench.tabular.values import Labels

_SEARCH_ALPHA = 0.01  # of all treatments and covariates together
_NAMED_ALPHA = 0.05  # of all treatments and named covariates together
_MAX_TESTED_COUNT = 3
_MAX_SEARCHED_GROUP_COUNT = 30


@dataclass(frozen=True)
class Subgroup:
    """The `row_count` rows with the `values` of a covariate, and their average `effect` in the outcome's units."""

    values: str
    row_count: int
    effect: Estimate


@dataclass(frozen=True)
class SubgroupFinding:
    """The average effects in the groups of one covariate.

    Attributes
    ----------
    covariate : str
        The column's name.
    groups : list of Subgroup
        By label, value or quartile.
    p_value : float
        Of equal effects in all groups, before any correction.
    is_named : bool
        Whether the user asked for this covariate. Otherwise the search found it.
    is_significant : bool
        Whether the effects differ, after correcting for the treatments and for the named or the searched covariates.
    """

    covariate: str
    groups: list[Subgroup]
    p_value: float
    is_named: bool
    is_significant: bool


def assess_subgroups(
    scored: ScoredData, schema: CovariateSchema, names: Sequence[str], outcome_scale: float, treatment_count: int
) -> list[SubgroupFinding]:
    """Test the covariates `names`, and add the other covariates that moderate the effect.

    Parameters
    ----------
    scored : ScoredData
        The rows of the identified experiments.
    schema : CovariateSchema
        Describes the covariates.
    names : sequence of str
        Covariates, in the schema's spelling.
    outcome_scale : float
        Converts effects to the outcome's units.
    treatment_count : int
        Enters the Bonferroni correction.
    """

    def get_groups(name: str) -> Labels:
        return decode_column(schema, scored.data.x, name).get_groups(QUANTILE_GROUP_COUNT)

    def assess_covariate(name: str, threshold: float) -> SubgroupFinding:
        labels = get_groups(name)
        effects, p_value = estimate_group_effects(scored.data, scored.aipw, labels.codes, len(labels.names))
        counts = np.bincount(labels.codes, minlength=len(labels.names))
        groups = [
            Subgroup(values, int(count), effect.rescale(outcome_scale))
            for values, count, effect in zip(labels.names, counts, effects, strict=True)
            if count
        ]
        return SubgroupFinding(name, groups, p_value, name in names, bool(p_value < threshold))

    findings = [assess_covariate(name, _NAMED_ALPHA / (treatment_count * len(names))) for name in names]
    searched = [] if schema.image_shape else [name for name in schema.names if name not in names]
    screening_p_values = {name: _screen_groups(scored.aipw.scores, get_groups(name).codes) for name in searched}
    for name in sorted(searched, key=screening_p_values.__getitem__)[:_MAX_TESTED_COUNT]:
        threshold = _SEARCH_ALPHA / (treatment_count * len(searched))
        if screening_p_values[name] < _SEARCH_ALPHA and (finding := assess_covariate(name, threshold)).is_significant:
            findings.append(finding)
    return findings


def _screen_groups(scores: np.ndarray, group: np.ndarray) -> float:
    """Return the p-value of a one-way analysis of variance, which ignores clusters and unequal variances."""
    counts = np.bincount(group)
    group_count = np.count_nonzero(counts)
    if not 2 <= group_count <= _MAX_SEARCHED_GROUP_COUNT or not scores.var():
        return 1.0
    between = (np.bincount(group, scores - scores.mean()) ** 2 / counts.clip(1)).sum()
    return float(chdtrc(group_count - 1, between / scores.var()))
