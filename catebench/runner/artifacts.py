"""The files and metrics that some estimators add to a benchmark run."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from catebench.benchmark.protocols import ProtocolFit
from catebench.core import registry
from catebench.core.data import ExperimentData
from catebench.core.tags import HasMemberWeights


class EstimatorArtifacts(NamedTuple):
    """Metric values by metric name, and file contents by file name."""

    metrics: dict[str, float]
    files: dict[str, bytes]


def collect_artifacts(fit: ProtocolFit, data: ExperimentData) -> EstimatorArtifacts:
    """Collect an ensemble's member weights, or BART's per-row effects, plot and permutation test.

    Parameters
    ----------
    fit : ProtocolFit
        The fit of one experiment. The artifacts of any other estimator are empty.
    data : ExperimentData
        The rows that the protocol received.
    """
    estimator = fit.estimator.get_experiment_estimator(fit.estimator_experiment_index)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        metrics = {}
        # The protocol check also accepts a plugin with an array attribute of the method's name.
        if isinstance(estimator, HasMemberWeights) and callable(estimator.weights):
            metrics = _write_member_weights(estimator, directory)
        elif _is_bart_learner(estimator):
            metrics = _write_bart_effects(estimator, data[fit.train_rows].pool_experiments(), directory)
        files = {path.name: path.read_bytes() for path in directory.iterdir()}
    return EstimatorArtifacts({name: float(value) for name, value in metrics.items()}, files)


def _write_member_weights(ensemble: HasMemberWeights, directory: Path) -> dict[str, float]:
    """Write one row of weights per experiment, in index order, and return each member's mean weight."""
    weights = ensemble.weights()
    weight_matrix = np.column_stack(list(weights.values()))
    table = np.column_stack([np.arange(1, len(weight_matrix) + 1), weight_matrix])
    header = ",".join(["experiment", *weights])
    np.savetxt(directory / "weights.csv", table, fmt="%.6g", delimiter=",", header=header, comments="")
    return {f"weight/{name}": member_weights.mean() for name, member_weights in weights.items()}


def _is_bart_learner(estimator: Any) -> bool:
    """Compare registry names, because `isinstance` would import Numba in the run of every learner."""
    return any(registry.find_name("learner", cls) == "bart" for cls in type(estimator).__mro__)


def _write_bart_effects(learner: Any, data: ExperimentData, directory: Path) -> dict[str, float]:
    from catebench.api.causal_bart import CausalBART

    return CausalBART(learner.seed).set_fitted_learner(learner, data).write_artifacts(directory)
