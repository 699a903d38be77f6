"""Whether the model beats its baselines, and so whether transfer helped."""

from dataclasses import dataclass
from enum import Enum, auto

from catebench.analysis.out_of_fold import Baseline, EvaluationSample
from catebench.analysis.scope import Abstention
from catebench.analysis.significance import HypothesisTest


class TransferVerdict(Enum):
    """How the model compares with the same learner on each experiment alone."""

    HELPED = auto()
    INCONCLUSIVE = auto()
    HURT = auto()
    NOT_USED = auto()
    ABSTAINED = auto()


_VERDICTS_BY_SIGN = {1: TransferVerdict.HELPED, 0: TransferVerdict.INCONCLUSIVE, -1: TransferVerdict.HURT}


@dataclass(frozen=True)
class TransferFinding:
    """The comparison of the model with its baselines.

    Attributes
    ----------
    verdict : TransferVerdict
    loss_reductions : dict of Baseline to HypothesisTest
        Each baseline's held-out doubly robust loss minus the model's, in squared outcome units.
    abstention : Abstention or None
        Why there is no comparison.
    """

    verdict: TransferVerdict
    loss_reductions: dict[Baseline, HypothesisTest]
    abstention: Abstention | None = None


def assess_transfer(sample: EvaluationSample | Abstention) -> TransferFinding:
    """Compare the model with each baseline on the rows of `sample`, unless it is the reason why there are none."""
    if not isinstance(sample, EvaluationSample):
        return TransferFinding(TransferVerdict.ABSTAINED, {}, sample)
    loss_reductions = {
        baseline: HypothesisTest(sample.evaluation.estimate_loss_reduction(effect), sample.comparison_count)
        for baseline, effect in sample.baseline_effects.items()
    }
    if Baseline.TARGET_ONLY not in loss_reductions:
        return TransferFinding(TransferVerdict.NOT_USED, loss_reductions)
    return TransferFinding(_VERDICTS_BY_SIGN[loss_reductions[Baseline.TARGET_ONLY].sign], loss_reductions)
