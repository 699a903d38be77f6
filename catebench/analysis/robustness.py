"""How much an omitted confounder could change an average effect."""

from catebench.api.scores import ScoredRows
from catebench.api.sensitivity import Sensitivity, estimate_sensitivity, select_benchmarks

_BENCHMARK_COUNT = 2
_ALPHA = 0.05


def assess_sensitivity(scored: ScoredRows) -> Sensitivity | None:
    """Analyze the identified rows `scored`. Return None unless the covariates were found to predict the treatment."""
    propensity = scored.aipw.propensity
    if scored.data.propensity is not None or all(
        propensity[rows].min() == propensity[rows].max() for rows in scored.data.experiment_rows
    ):
        return None
    schema = scored.table.encoder.schema
    names = [schema.names[index] for index in select_benchmarks(scored)[:_BENCHMARK_COUNT]]
    return estimate_sensitivity(scored, names, _ALPHA)
