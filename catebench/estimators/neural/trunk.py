"""A network's last hidden layer as a feature map. Importing this module loads PyTorch.

The trunk is plain data that model files store, so its keys are literals that must not change.
"""

from functools import partial

import numpy as np
import torch

from catebench.core.data import ExperimentData
from catebench.core.storage import StateDict
from catebench.estimators.neural.estimator import NeuralEstimator
from catebench.estimators.neural.learners.t import TLearner
from catebench.estimators.neural.transfers.joint import JointTraining
from catebench.nn.architecture import Conv, Dense, Layer
from catebench.nn.config import CNN, MLP
from catebench.nn.fused.networks import compute_hidden_features
from catebench.nn.hardware import TrainerConfig
from catebench.nn.tensors import Standardizer

_ROWS_PER_JOB = 512

# The attribute behind each stored key.
_STANDARDIZER_ATTRIBUTES = {
    "centre": "x_center",
    "gain": "x_inverse_scale",
    "y_centre": "y_center",
    "y_spread": "y_scale",
}
_DENSE_ATTRIBUTES = {"inputs": "input_count", "outputs": "output_count"}
_CONV_ATTRIBUTES = {
    "height": "height",
    "width": "width",
    "channels": "channel_count",
    "outputs": "output_count",
    "kernel": "kernel_size",
    "stride": "stride",
}


def train_trunk(data: ExperimentData, seed: int, step_count: int) -> tuple[StateDict, np.ndarray]:
    """Train one trunk with an outcome head per arm and experiment.

    Parameters
    ----------
    data : ExperimentData
        Tables get the default `MLP`, and images the default `CNN`.
    seed : int
        The fit's seed.
    step_count : int
        The number of Adam steps.

    Returns
    -------
    trunk : StateDict
        The input of `compute_trunk_features`.
    heads : ndarray of shape (2 * experiment_count, feature_count)
        The heads' weights without their biases, those of the control arms first.
    """
    network = MLP(steps=step_count) if data.input_type == "table" else CNN(steps=step_count)
    estimator = NeuralEstimator(TLearner(), JointTraining(refit=False), network, seed=seed).fit(data)
    architecture = network.build_architecture(data.x.shape[1:], uses_treatment_input=False)
    trunk = {
        "scaling": _encode_attributes(estimator.standardizers_[0], _STANDARDIZER_ATTRIBUTES),
        "layers": [_encode_layer(layer) for layer in architecture.layers[:-1]],
        "weights": [layer.cpu().contiguous().numpy() for layer in estimator.pretrained_weights_[0][:-1]],
    }
    heads = [weights[-1].cpu().numpy()[0, :, 0, :-1] for weights in estimator.role_weights_.values()]
    return trunk, np.concatenate(heads)


def compute_trunk_features(trunk: StateDict, x: np.ndarray) -> np.ndarray:
    """Apply `trunk` to the covariates `x` on the CPU. The result is float32, of shape (row_count, feature_count)."""
    standardizer = Standardizer(**_decode_attributes(trunk["scaling"], _STANDARDIZER_ATTRIBUTES))
    layers = [_decode_layer(record) for record in trunk["layers"]]
    weights = [torch.tensor(layer_weights) for layer_weights in trunk["weights"]]
    chunks = torch.as_tensor(standardizer.transform_covariates(x)).split(_ROWS_PER_JOB)
    with TrainerConfig("cpu").open_executor() as executor:
        return torch.cat(list(executor.map(partial(compute_hidden_features, layers, weights), chunks))).numpy()


def _encode_layer(layer: Layer) -> StateDict:
    is_convolution = isinstance(layer, Conv)
    attributes = _CONV_ATTRIBUTES if is_convolution else _DENSE_ATTRIBUTES
    return {"convolution": is_convolution, "sizes": _encode_attributes(layer, attributes)}


def _decode_layer(record: StateDict) -> Layer:
    if record["convolution"]:
        return Conv(**_decode_attributes(record["sizes"], _CONV_ATTRIBUTES))
    return Dense(**_decode_attributes(record["sizes"], _DENSE_ATTRIBUTES))


def _encode_attributes(instance: object, attributes: dict[str, str]) -> StateDict:
    return {key: getattr(instance, name) for key, name in attributes.items()}


def _decode_attributes(record: StateDict, attributes: dict[str, str]) -> StateDict:
    return {name: record[key] for key, name in attributes.items()}
