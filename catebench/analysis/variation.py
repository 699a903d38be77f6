"""Whether the effect varies, with the covariates or between experiments."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from catebench.analysis.between_experiments import BetweenExperimentsTest
from catebench.analysis.out_of_fold import EvaluationSample
from catebench.analysis.scope import Abstention
from catebench.analysis.significance import HypothesisTest
from catebench.inference.uplift import QuantileGroup

_QUANTILE_GROUP_COUNT = 5


class VariationVerdict(Enum):
    """The evidence that the effect varies. The first that applies is the verdict."""

    FOUND = auto()  # with the covariates, within experiments
    FOUND_BETWEEN_EXPERIMENTS = auto()
    FOUND_IN_SOME_EXPERIMENTS = auto()  # with the covariates, but not in all experiments together
    ABSTAINED = auto()
    NOT_FOUND = auto()


@dataclass(frozen=True)
class CovariateVariation:
    """How the held-out predictions agree with the scores, within experiments.

    Attributes
    ----------
    slope : HypothesisTest
        The slope of the scores on the predictions.
    is_constant : bool
        Whether the model predicts one effect for all rows of an experiment.
    quintiles : list of QuantileGroup
        In increasing order of the predicted effect.
    """

    slope: HypothesisTest
    is_constant: bool
    quintiles: list[QuantileGroup]


@dataclass(frozen=True)
class VariationFinding:
    """The evidence for heterogeneous effects.

    Attributes
    ----------
    verdict : VariationVerdict
    within : CovariateVariation or None
        None if there is an `abstention`.
    between : BetweenExperimentsTest or None
        None unless several experiments could be compared.
    abstention : Abstention or None
        Why variation with the covariates could not be tested.
    """

    verdict: VariationVerdict
    within: CovariateVariation | None
    between: BetweenExperimentsTest | None
    abstention: Abstention | None

    @property
    def varies_with_covariates(self) -> bool:
        """Whether the slope on these rows is positive."""
        return self.verdict is VariationVerdict.FOUND

    @property
    def varies_between_experiments(self) -> bool:
        """Whether the experiments' average effects differ."""
        return self.between is not None and self.between.is_significant


def assess_variation(
    sample: EvaluationSample | Abstention,
    between: BetweenExperimentsTest | None = None,
    experiment_findings: Sequence[VariationFinding] = (),
) -> VariationFinding:
    """Test for variation.

    Parameters
    ----------
    sample : EvaluationSample or Abstention
        The held-out rows, or the reason why there are none.
    between : BetweenExperimentsTest, optional
        The comparison of the experiments, if there are several.
    experiment_findings : sequence of VariationFinding
        Those of the single experiments, if there are several.
    """
    within = None
    abstention = None
    if isinstance(sample, EvaluationSample):
        evaluation = sample.evaluation
        within = CovariateVariation(
            HypothesisTest(evaluation.estimate_calibration_slope(), sample.comparison_count),
            evaluation.is_constant,
            evaluation.estimate_quantile_groups(_QUANTILE_GROUP_COUNT),
        )
    else:
        abstention = sample

    if within is not None and within.slope.sign > 0:
        verdict = VariationVerdict.FOUND
    elif between is not None and between.is_significant:
        verdict = VariationVerdict.FOUND_BETWEEN_EXPERIMENTS
    elif any(finding.varies_with_covariates for finding in experiment_findings):
        verdict = VariationVerdict.FOUND_IN_SOME_EXPERIMENTS
    elif abstention is not None:
        verdict = VariationVerdict.ABSTAINED
    else:
        verdict = VariationVerdict.NOT_FOUND
    return VariationFinding(verdict, within, between, abstention)
