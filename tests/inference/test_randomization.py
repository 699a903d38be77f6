import numpy as np
import pandas as pd
import pytest

from catebench import CatebenchError
from catebench.inference.randomization import check_randomization
from catebench.tabular.encoder import encode_table


def check_table(w, covariates, propensity="randomized", **design):
    y = np.random.default_rng(1).normal(size=len(w))
    table = encode_table(y, w, pd.DataFrame(covariates), propensity=propensity, **design)
    check_randomization(table.select_contrast(0)[1], table.encoder.schema)


def test_post_treatment_covariate_raises():
    rng = np.random.default_rng(0)
    w = rng.integers(2, size=4000)
    covariates = {"age": rng.normal(size=4000), "opened": rng.binomial(1, 0.2 + 0.15 * w)}
    with pytest.raises(CatebenchError, match="column 'opened' differs between the arms"):
        check_table(w, covariates)
    check_table(w, covariates, propensity=None)


def test_rare_category_in_small_arm_passes():
    """The normal approximation gives these four rows a z statistic of 8.7."""
    check_table(np.arange(1200) < 60, {"rare": np.arange(1200) < 4})


def test_cluster_level_covariate_passes_only_with_clusters():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(120), 60)
    covariates = {"size": (rng.normal(size=120) + 0.4 * (np.arange(120) % 2))[cluster]}
    check_table(cluster % 2, covariates, cluster=cluster)
    with pytest.raises(CatebenchError, match="cluster"):
        check_table(cluster % 2, covariates)


def test_unequal_allocation_between_experiments_or_strata_passes():
    rng = np.random.default_rng(0)
    group = np.arange(4000) % 2
    propensity = 0.2 + 0.6 * group
    w = rng.random(4000) < propensity
    covariates = {"income": 3 * group + rng.normal(size=4000)}
    check_table(w, covariates, experiment=group)
    check_table(w, covariates, propensity=propensity)
