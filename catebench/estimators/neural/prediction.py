"""Predictions of trained networks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from catebench.nn.architecture import Architecture
from catebench.nn.fused.networks import predict_outputs
from catebench.nn.losses import invert_logit_link
from catebench.nn.modules.architecture import ModuleArchitecture
from catebench.nn.modules.stack import predict_module_outputs
from catebench.nn.problem import TrainingContext
from catebench.nn.roles import OUTPUT_KEY
from catebench.nn.weights import Weights, select_weights


@dataclass
class ExperimentNetworks:
    """The implementation of `FittedNetworks`: one experiment's networks, bound to some rows.

    Parameters
    ----------
    architecture : Architecture or ModuleArchitecture
        The layers.
    logit_role_names : frozenset of str
        The roles that have the logit link.
    role_weights : dict of Weights
        The networks of all experiments, by role name.
    experiment_index : int
        The experiment whose networks predict.
    x : Tensor of shape (row_count, feature_count)
        Standardized covariates.
    treated_fraction : float
        The fraction of treated rows in the experiment's training data.
    outcome_moments : Tensor of shape (2,)
        The center and the scale that standardize the experiment's outcomes.
    """

    architecture: Architecture | ModuleArchitecture
    logit_role_names: frozenset[str]
    role_weights: dict[str, Weights]
    experiment_index: int
    x: Tensor
    treated_fraction: float
    outcome_moments: Tensor

    def predict(self, role_name: str, w: int | Tensor = 0, key: str = OUTPUT_KEY) -> Tensor:
        """Return a role's prediction, or its module's result `key`. `w` is the treatment of all rows, or of each."""
        experiments = slice(self.experiment_index, self.experiment_index + 1)
        weights = select_weights(self.role_weights[role_name], experiments=experiments)
        treatments = torch.as_tensor(w, dtype=torch.float32, device=self.x.device).expand(len(self.x))
        if isinstance(self.architecture, Architecture):
            output = predict_outputs(self.architecture, weights, self.x, treatments)
        else:
            output = predict_module_outputs(self.architecture, weights, self.x, treatments, key)
        if key == OUTPUT_KEY and role_name in self.logit_role_names:
            return invert_logit_link(output, *self.outcome_moments)
        return output


def predict_training_rows(
    context: TrainingContext, role_weights: dict[str, Weights], row_mask: np.ndarray
) -> np.ndarray:
    """Predict some rows of ``context.data`` with their experiments' networks, under their observed treatments.

    Parameters
    ----------
    context : TrainingContext
        The data and the thread pool.
    role_weights : dict of Weights
        The networks, by role name.
    row_mask : bool ndarray of shape (row_count,)
        The rows to predict.

    Returns
    -------
    float32 ndarray of shape (selected_count, role_count)
    """
    data = context.data

    def predict_experiment(experiment_index: int, row_indices: np.ndarray) -> Tensor:
        if not len(row_indices):
            return data.x.new_empty(0, len(role_weights))
        indices = torch.as_tensor(row_indices, device=data.device)
        treated_fraction = data.treated_fractions[experiment_index]
        networks = ExperimentNetworks(
            context.architecture,
            context.logit_role_names,
            role_weights,
            experiment_index,
            data.x[indices],
            treated_fraction,
            data.outcome_moments[:, row_indices[0]],
        )
        return torch.stack([networks.predict(name, data.columns["w"][indices]) for name in role_weights], 1)

    experiment_rows = data.get_row_indices(row_mask)
    predictions = context.executor.map(predict_experiment, range(len(experiment_rows)), experiment_rows)
    return torch.cat(list(predictions)).cpu().numpy()
