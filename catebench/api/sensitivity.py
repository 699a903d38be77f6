"""`CATE.estimate_sensitivity`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from catebench.api.scores import ScoredRows
from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError
from catebench.core.parallel import map_in_threads
from catebench.inference.average import estimate_average_effect
from catebench.inference.sensitivity import BiasModel, ConfoundingStrength, EffectBounds
from catebench.tabular.values import find_columns

_DEFAULT_BENCHMARK_COUNT = 5
_BENCHMARK_COLUMNS = ["covariate", "outcome_strength", "treatment_strength", *EffectBounds._fields]


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How strong an omitted confounder must be to explain an average effect away.

    A confounder's strength is two fractions: of the outcome's residual variance, and of the variance of the inverse
    propensity weights, that it would explain.

    Attributes
    ----------
    ate : float
        The average effect if no confounder is omitted.
    robustness_value : float
        A confounder with both fractions below this value cannot reduce the effect to zero.
    robustness_value_at_alpha : float
        The same for the one-sided confidence limit.
    benchmarks : DataFrame
        Per observed covariate: its two fractions, and the bounds and confidence limits under an equally strong
        confounder.
    """

    ate: float
    robustness_value: float
    robustness_value_at_alpha: float
    benchmarks: pd.DataFrame
    _model: BiasModel = field(repr=False)
    _outcome_scale: float = field(repr=False)

    def get_bounds(self, outcome_strength: float, treatment_strength: float, alpha: float = 0.05) -> EffectBounds:
        """Bound the effect under a confounder with the given fractions, each in [0, 1)."""
        arguments = {"outcome_strength": outcome_strength, "treatment_strength": treatment_strength, "alpha": alpha}
        validate_constraints(arguments, dict.fromkeys(arguments, "number >= 0 < 1") | {"alpha": "number > 0 < 0.5"})
        strength = ConfoundingStrength(outcome_strength, treatment_strength)
        return EffectBounds(*(self._outcome_scale * end for end in self._model.compute_bounds(strength, alpha)))


def estimate_sensitivity(scored: ScoredRows, benchmarks: Any, alpha: float) -> Sensitivity:
    """Analyze the average effect on `scored`. `CATE.estimate_sensitivity` documents the other parameters."""
    validate_constraints({"alpha": alpha}, {"alpha": "number > 0 < 0.5"})
    scored.require_overlap()
    effect = estimate_average_effect(scored.data, scored.aipw)
    model = BiasModel.from_scores(effect, scored.data, scored.aipw)
    schema = scored.table.encoder.schema
    if benchmarks is None:
        column_indices = select_benchmarks(scored)[:_DEFAULT_BENCHMARK_COUNT]
    elif schema.image_shape and len(benchmarks):
        raise CatebenchError("benchmarks names columns, and the covariates are images")
    else:
        names = [benchmarks] if np.isscalar(benchmarks) else benchmarks
        column_indices = find_columns([str(name) for name in names], schema.names, "X")

    def compute_benchmark(column_index: int) -> tuple:
        x = scored.data.x.copy()
        x[:, schema.feature_slices[column_index]] = 0
        strength = model.compute_benchmark_strength(BiasModel.from_scores(effect, scored.data, scored.rescore(x=x)))
        bounds = [scored.outcome_scale * end for end in model.compute_bounds(strength, alpha)]
        return schema.names[column_index], *strength, *bounds

    return Sensitivity(
        effect.value * scored.outcome_scale,
        model.compute_robustness_value(),
        model.compute_robustness_value(alpha),
        pd.DataFrame(map_in_threads(compute_benchmark, column_indices), columns=_BENCHMARK_COLUMNS),
        model,
        scored.outcome_scale,
    )


def select_benchmarks(scored: ScoredRows) -> list[int]:
    """Sort the column indices by their features' product of correlations with treatment and outcome, largest first."""
    data = scored.data
    schema = scored.table.encoder.schema
    relevance = {}
    for column_index, feature_slice in enumerate(schema.feature_slices):
        features = data.x[:, feature_slice] - data.x[:, feature_slice].mean(axis=0, dtype=np.float64)
        if features.any():
            squares = np.square(features).sum(axis=0).clip(1e-300)
            relevance[column_index] = np.abs((data.w @ features) * (data.y @ features) / squares).sum()
    return sorted(relevance, key=lambda index: -relevance[index])
