import numpy as np
import pytest

from catebench.core.data import ExperimentData
from catebench.nn.hardware import TrainerConfig
from catebench.nn.problem import TrainingContext
from catebench.nn.tensors import Standardizer, TensorData


@pytest.fixture(scope="session")
def make_problem():
    """Return a function that creates the problem of `stage` on random rows of three experiments."""

    def make(stage, network, input_shape, uses_treatment_input=False, **trainer_settings):
        rng = np.random.default_rng(0)
        experiment = np.repeat(np.arange(3), [50, 90, 70])
        x = rng.normal(size=(len(experiment), *input_shape)).astype(np.float32)
        source = ExperimentData(x, rng.integers(2, size=len(x), dtype=np.int8), rng.normal(size=len(x)), experiment)
        trainer = TrainerConfig(**{"accelerator": "cpu"} | trainer_settings)
        data = TensorData(source, [Standardizer.from_data(x, source.y)] * 3, 0, trainer.device)
        architecture = network.build_architecture(input_shape, uses_treatment_input)
        context = TrainingContext(data, rng.random(len(x)) < 0.3, network, architecture, trainer, executor=None)
        return context.make_problem("test", stage, np.ones(len(x), bool))

    return make
