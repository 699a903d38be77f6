"""The priors and the sampling schedule of one BART model."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from catebench.core.errors import CatebenchError
from catebench.core.params import Parameterized

# The parameters of `BARTSettings` as stored keys, for the schemas of its subclasses.
STORED_PARAMS = (
    "trees",
    "burn_in",
    "draws",
    "chains",
    "seed",
    "thin",
    "alpha",
    "beta",
    "k",
    "nu",
    "q",
    "cuts",
    "sparsity",
    "outcome",
)


@dataclass(eq=False)
class BARTSettings(Parameterized):
    """The parameters that `catebench.BART` and ``learner=bart`` share. `catebench.BART` documents them."""

    trees: int = 200
    burn_in: int = 1000
    draws: int = 1000
    chains: int = 1
    seed: int = 0
    thin: int = 1
    alpha: float = 0.95
    beta: float = 2.0
    k: float = 2.0
    nu: float = 3.0
    q: float = 0.9
    cuts: int = 100
    sparsity: float | None = None
    outcome: str = "auto"

    parameter_constraints: ClassVar = {
        "trees": "integer >= 1 <= 10000",
        "burn_in": "integer >= 0 <= 10000000",
        "draws": "integer >= 1 <= 1000000",
        "chains": "integer >= 1 <= 256",
        "thin": "integer >= 1 <= 100000",
        "alpha": "number > 0 < 1",
        "beta": "number >= 0",
        "k": "number >= 0.001 <= 1000",
        "nu": "number >= 0.1",
        "q": "number > 0 < 1",
        "cuts": "integer >= 1 <= 255",
        "sparsity": "number >= 0.01 or null",
        "outcome": "one of auto, continuous, binary",
        "seed": "integer >= 0",
    }

    def is_binary_outcome(self, y: np.ndarray) -> bool:
        """Return whether the `outcome` parameter selects a probit model for `y`."""
        has_binary_values = bool(((y == 0) | (y == 1)).all())
        if self.outcome == "binary" and not has_binary_values:
            raise CatebenchError("outcome=binary needs an outcome of 0 and 1 only")
        return has_binary_values and self.outcome != "continuous"
