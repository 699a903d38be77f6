"""Hypothesis tests with a Bonferroni correction."""

from dataclasses import dataclass

import numpy as np

from catebench.inference.estimate import Estimate

ALPHA = 0.05
# A treatment without any effect can yield a false effect or a false variation. The variation test is one-sided and so
# uses half of ALPHA. The effect test gets the other half.
EFFECT_ALPHA = ALPHA / 2
VARIATION_ALPHA = ALPHA - EFFECT_ALPHA


@dataclass(frozen=True)
class HypothesisTest:
    """A two-sided test of an estimate against zero.

    Attributes
    ----------
    estimate : Estimate
        The tested quantity.
    comparison_count : int
        The Bonferroni factor, which multiplies the p-value.
    alpha : float
        The significance level.
    """

    estimate: Estimate
    comparison_count: int
    alpha: float = ALPHA

    @property
    def sign(self) -> int:
        """1 or -1 if the estimate is significantly positive or negative, and 0 otherwise."""
        if self.estimate.p_value * self.comparison_count < self.alpha:
            return int(np.sign(self.estimate.value))
        return 0

    @property
    def is_only_nominally_significant(self) -> bool:
        """Whether the 95% interval excludes zero although the corrected test does not reject it."""
        return self.estimate.p_value < ALPHA and self.sign == 0
