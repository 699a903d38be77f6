"""The base class of meta-estimators."""

from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.baselines import ConstantEffect


class MetaEstimator(Estimator):
    """An estimator that fits clones of another. An instance also serves as the `transfer` of a non-neural learner.

    Parameters
    ----------
    estimator : Estimator, default=ConstantEffect()
        The unfitted estimator to wrap. `catebench.CATE` replaces it with its learner.
    """

    def __init__(self, estimator: Estimator | None = None) -> None:
        self.estimator = ConstantEffect() if estimator is None else estimator

    def get_tags(self) -> EstimatorTags:
        """Inherit the wrapped estimator's inputs and intervals."""
        tags = self.estimator.get_tags()
        return EstimatorTags(input_types=tags.input_types, interval_method=tags.interval_method, transfers=("native",))
