import numpy as np
import pytest

from catebench.core.data import ExperimentData


@pytest.fixture
def make_data():
    """Return a function that builds `ExperimentData`, by default one randomized experiment without covariates."""

    def build_data(y, w, x=None, experiment=None, propensity="randomized", cluster=None, weight=None):
        w = np.asarray(w, np.int8)
        x = np.empty((len(w), 0)) if x is None else x
        experiment = np.zeros(len(w), np.int32) if experiment is None else experiment
        if isinstance(propensity, str):
            propensity = (np.bincount(experiment, w) / np.bincount(experiment))[experiment]
        return ExperimentData(x.astype(np.float32), w, np.asarray(y, float), experiment, propensity, cluster, weight)

    return build_data
