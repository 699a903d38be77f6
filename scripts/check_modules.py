"""Train four kinds of modules under several learners and every transfer method.

Run it as `PYTHONPATH=examples/plugin python -m scripts.check_modules`.
Each fit takes a few steps, so this checks that a combination trains, saves and loads, and not its accuracy.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from my_networks import ColumnTransformer, make_network, make_resnet
from torch import nn

from catebench import CATE, load
from catebench.core import registry
from catebench.nn.roles import NetworkFactory

ROW_COUNT = 96


def make_batch_norm_network(input_shape: tuple[int, ...], output_count: int) -> nn.Module:
    """Create an MLP with batch normalization."""
    return nn.Sequential(nn.Linear(input_shape[0], 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, output_count))


def check_method(factory: NetworkFactory, learner: str, transfer: str) -> float:
    """Return the mean effect of a short fit, after checking that it is not constant and survives saving."""
    rng = np.random.default_rng(0)
    is_resnet = factory is make_resnet
    x = rng.normal(size=(ROW_COUNT, 1, 8, 8) if is_resnet else (ROW_COUNT, 4))
    w = rng.integers(2, size=ROW_COUNT)
    site = np.arange(ROW_COUNT) % 2
    settings = {"steps": 2 if is_resnet else 6, "batch_size": 8, "early_stopping": False}
    if transfer in ("maml", "mlrw", "sf_reptile"):
        settings |= {"meta_steps": 2, "inner_steps": 1, "meta_batch": 1}
    model = CATE(learner, transfer, network=factory, bootstrap=0, **settings)
    effects = model.fit(w + rng.normal(0, 0.1, ROW_COUNT), w, x, experiment=site).effect(x, experiment=site)
    assert len(np.unique(effects)) > 2
    if not is_resnet or (learner, transfer) == ("t", "multi_head"):  # a ResNet's file has hundreds of megabytes
        with TemporaryDirectory() as directory:
            model.save(Path(directory, "model"))
            loaded = load(Path(directory, "model"), trusted=[factory])
        np.testing.assert_array_equal(loaded.effect(x, experiment=site), effects)
    return float(effects.mean())


def main() -> None:
    """Print one line per combination, and raise at the first that fails."""
    transfers = ["none", "pooled", *registry.list_names("transfer")]
    table_factories: list[NetworkFactory] = [make_network, make_batch_norm_network, ColumnTransformer]
    cases = [
        *product(table_factories, ["t", "y", "dr"], transfers),
        *product([make_batch_norm_network], ["tarnet", "cfr", "dragonnet"], transfers),
        *product([make_resnet], ["t", "y", "dr"], transfers),
    ]
    for factory, learner, transfer in cases:
        print(factory.__name__, learner, transfer, f"{check_method(factory, learner, transfer):.3f}", flush=True)


if __name__ == "__main__":
    main()
