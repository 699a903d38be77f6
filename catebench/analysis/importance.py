"""What the fitted effects depend on: covariates, and the members of an ensemble."""

from dataclasses import dataclass, replace

import numpy as np

from catebench.api.contrast import Contrast
from catebench.core.data import ExperimentData
from catebench.core.tags import HasMemberWeights
from catebench.tabular.decoding import DecodedColumn

_PREDICTION_BUDGET = 40_000  # rows, divided among the covariates
_MIN_SAMPLE_SIZE = 100
_MAX_SAMPLE_SIZE = 2000
_QUANTILE_GROUP_COUNT = 3


@dataclass(frozen=True)
class CovariateGroup:
    """The rows with certain values of one covariate.

    Attributes
    ----------
    covariate : str
        The column's name.
    values : str
        A category, or the range of a numeric covariate's tercile.
    mean_effect : float
        The mean fitted effect, in the outcome's units.
    """

    covariate: str
    values: str
    mean_effect: float


@dataclass(frozen=True)
class CovariateImportance:
    """The permutation importance of one covariate.

    Attributes
    ----------
    name : str
        The column's name.
    importance : float
        Its fraction of the sum over all covariates.
    lowest_group, highest_group : CovariateGroup
        The groups with the lowest and the highest mean fitted effect.
    """

    name: str
    importance: float
    lowest_group: CovariateGroup
    highest_group: CovariateGroup


def compute_importances(contrast: Contrast, data: ExperimentData, outcome_scale: float) -> list[CovariateImportance]:
    """Measure the mean squared change of the fitted effects when a covariate is permuted within experiments.

    Parameters
    ----------
    contrast : Contrast
        The fitted model.
    data : ExperimentData
        The rows to sample from, with the experiment indices of `contrast`.
    outcome_scale : float
        Converts effects to the outcome's units.

    Returns
    -------
    list of CovariateImportance
        The covariates with a positive importance, in decreasing order.
    """
    schema = contrast.schema
    if not schema.feature_names:
        return []
    rng = np.random.default_rng(contrast.seed)
    sample_size = np.clip(_PREDICTION_BUDGET // len(schema.columns), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
    row_indices = rng.permutation(len(data))[:sample_size]
    row_indices = row_indices[np.argsort(data.experiment[row_indices], kind="stable")]
    x = data.x[row_indices]
    experiment = data.experiment[row_indices]
    effect = contrast.predict(x, experiment)[0]
    permutation = np.lexsort((rng.random(len(x)), experiment))

    covariates = []
    for column, feature_slice in zip(schema.columns, schema.feature_slices, strict=True):
        if not column.feature_names:
            continue
        permuted_x = x.copy()
        permuted_x[:, feature_slice] = x[permutation, feature_slice]
        squared_change = float(((contrast.predict(permuted_x, experiment)[0] - effect) ** 2).mean())
        if squared_change > 0:
            labels = DecodedColumn(column, x[:, feature_slice]).get_groups(_QUANTILE_GROUP_COUNT)
            groups = [
                CovariateGroup(
                    column.name, labels.names[index], float(effect[labels.codes == index].mean()) * outcome_scale
                )
                for index in np.unique(labels.codes)
            ]
            groups.sort(key=lambda group: group.mean_effect)
            covariates.append(CovariateImportance(column.name, squared_change, groups[0], groups[-1]))
    total = sum(covariate.importance for covariate in covariates)
    normalized = [replace(covariate, importance=covariate.importance / total) for covariate in covariates]
    return sorted(normalized, key=lambda covariate: -covariate.importance)


def collect_member_weights(contrast: Contrast) -> dict[str, dict[str, float]]:
    """Collect an ensemble's weights by experiment label and member name. Empty for other learners."""
    estimator = contrast.base_estimator
    weights_by_experiment = {}
    for experiment_index, label in enumerate(contrast.experiments):
        ensemble = estimator.get_experiment_estimator(experiment_index)
        # The protocol check also accepts a plugin with an array attribute of the method's name.
        if isinstance(ensemble, HasMemberWeights) and callable(ensemble.weights):
            # An ensemble inside a meta-estimator was fitted to a single experiment.
            index = experiment_index if ensemble is estimator else 0
            weights_by_experiment[label] = {name: float(weights[index]) for name, weights in ensemble.weights().items()}
    return weights_by_experiment
