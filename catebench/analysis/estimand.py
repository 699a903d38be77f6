"""The average effect on another population than all rows."""

from dataclasses import dataclass

from catebench.api.averages import estimate_estimand
from catebench.api.scores import ScoredRows
from catebench.inference.estimands import is_estimand_identified


@dataclass(frozen=True)
class EstimandFinding:
    """An average effect in the outcome's units.

    Attributes
    ----------
    estimand : {"att", "overlap", "late"}
        As in `CATE.ate`.
    value : float
        The estimate.
    interval : tuple of float
        Its 95% interval, which may be unbounded.
    is_fallback : bool
        Whether it replaces a requested estimand that the data do not identify.
    """

    estimand: str
    value: float
    interval: tuple[float, float]
    is_fallback: bool


def assess_estimand(scored: ScoredRows, estimand: str, has_overlap: bool) -> EstimandFinding | None:
    """Estimate `estimand` or, if the data do not identify it, the effect on the treated or the overlap-weighted effect.

    Return None if that is the average effect on all rows, or if no estimand is identified. `has_overlap` says whether
    all experiments in `scored` identify the average effect.
    """
    if has_overlap and estimand == "ate":
        return None
    for candidate in dict.fromkeys([estimand, "att", "overlap"]):
        is_identified = has_overlap or (
            candidate in ("att", "overlap") and is_estimand_identified(scored.data, scored.aipw, candidate)
        )
        if is_identified:
            estimate = estimate_estimand(scored, candidate)
            return EstimandFinding(candidate, estimate.value, estimate.get_interval(), candidate != estimand)
    return None
