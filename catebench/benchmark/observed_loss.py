"""The score for hyperparameter tuning, which reads observed outcomes and no true effect."""

import numpy as np

from catebench.benchmark.protocols import ProtocolFit
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError


def compute_observed_loss(fit: ProtocolFit, train_data: ExperimentData, holdout_data: ExperimentData) -> float:
    """Compute the doubly robust loss on the holdout rows of `fit`'s experiment, minus that of predicting zero.

    It is an unbiased estimate of ``mse - mse_zero`` if either the propensities or the outcome models are correct.

    Parameters
    ----------
    fit : ProtocolFit
        The fit to score.
    train_data, holdout_data : ExperimentData
        The rows that the protocol received and those withheld from it, for all experiments.
    """
    from catebench.inference.aipw import compute_aipw_scores

    holdout = holdout_data[holdout_data.experiment == fit.experiment_index].pool_experiments()
    if not len(holdout):
        raise CatebenchError("holdout leaves an experiment with no held-out row: increase it")
    # The nuisance models may use all of the experiment's rows, because they are cross-fitted.
    combined = ExperimentData.concatenate(
        [holdout, train_data.select_experiment(fit.experiment_index)]
    ).pool_experiments()
    scores = compute_aipw_scores(combined, seed=0).scores[: len(holdout)]
    effect = fit.estimator.effect(holdout.x, np.full(len(holdout), fit.estimator_experiment_index))
    return float(np.mean(effect**2 - 2 * effect * scores))
