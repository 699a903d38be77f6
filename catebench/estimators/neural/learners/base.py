"""The base class of neural learners."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from catebench.core.params import Parameterized
from catebench.core.tags import EstimatorTags
from catebench.nn.roles import FittedNetworks, Stage

if TYPE_CHECKING:
    from torch import Tensor


class Learner(Parameterized, ABC):
    """Base class of neural learners, which work with every transfer method.

    A learner declares regressions and holds no fitted state. Subclasses implement `make_stages` and `effect`, and
    optionally `catebench.nn.roles.BuildsModule.build_module`.

    Attributes
    ----------
    uses_treatment_input : bool
        Whether the treatment is an input of the networks.
    """

    uses_treatment_input = False

    def get_tags(self) -> EstimatorTags:
        """Declare that tables and images are accepted."""
        return EstimatorTags(input_types=("table", "images"))

    @abstractmethod
    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Return the stages in training order. If `known_propensity`, their formulas can read that column."""

    @abstractmethod
    def effect(self, networks: FittedNetworks) -> Tensor:
        """Compute the effect from the trained `networks`, in standardized units and of shape (row_count,)."""
