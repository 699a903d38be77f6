"""Whether the treatment has an average effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from catebench.analysis.scope import Abstention
from catebench.analysis.significance import EFFECT_ALPHA, HypothesisTest
from catebench.inference.estimate import Estimate


class EffectVerdict(Enum):
    """The evidence for an average effect."""

    FOUND = auto()
    FOUND_IN_SOME_EXPERIMENTS = auto()  # but not in all of them together
    INCONCLUSIVE = auto()  # significant only without the correction for multiple comparisons
    NOT_FOUND = auto()
    ABSTAINED = auto()


@dataclass(frozen=True)
class EffectFinding:
    """The `verdict` on the `average` effect, and the `abstention` if the data support none."""

    verdict: EffectVerdict
    average: HypothesisTest
    abstention: Abstention | None

    @property
    def is_significant(self) -> bool:
        """Whether the average effect on these rows differs from zero."""
        return self.average.sign != 0


def assess_effect(
    estimate: Estimate,
    comparison_count: int,
    abstention: Abstention | None = None,
    experiment_findings: Sequence[EffectFinding] = (),
) -> EffectFinding:
    """Test an average effect.

    Parameters
    ----------
    estimate : Estimate
        The average effect.
    comparison_count : int
        The Bonferroni factor.
    abstention : Abstention, optional
        Why `estimate` has no interval.
    experiment_findings : sequence of EffectFinding
        Those of the single experiments, if `estimate` combines several.
    """
    average = HypothesisTest(estimate, comparison_count, EFFECT_ALPHA)
    if abstention is not None:
        verdict = EffectVerdict.ABSTAINED
    elif average.sign != 0:
        verdict = EffectVerdict.FOUND
    elif any(finding.is_significant for finding in experiment_findings):
        verdict = EffectVerdict.FOUND_IN_SOME_EXPERIMENTS
    elif average.is_only_nominally_significant:
        verdict = EffectVerdict.INCONCLUSIVE
    else:
        verdict = EffectVerdict.NOT_FOUND
    return EffectFinding(verdict, average, abstention)
