"""The neural T-learner through `CATE.fit`, compared with the same networks in a standard Lightning loop.

Both take the same number of Adam steps with batches of 64, under the same schedule and without early stopping. The
Lightning loop uses a DataLoader, trains the networks sequentially, and has logging, checkpoints and progress bar off.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from operator import matmul
from pkgutil import resolve_name

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import catebench
from catebench.nn.config import MLP
from catebench.nn.loop import suppress_lightning_output
from catebench.nn.roles import NetworkFactory

from .timing import BenchmarkResult, get_peak_megabytes, measure_time, run_in_subprocess

BATCH_SIZE = 64
# The learner, the transfer method, the number of experiments, and the rows of each.
DEVICE_CASES = [
    ("t", "none", 1, 600),
    ("t", "none", 34, 2000),
    ("t", "none", 500, 1000),
    ("y", "mlrw", 17, 4000),
    ("y", "sf_reptile", 17, 4000),
    ("x", "multi_head", 17, 4000),
]


class RegressionModule(pl.LightningModule):
    """Trains `network` under squared loss, with Adam at the learning rate ``schedule(step)``."""

    def __init__(self, network: nn.Module, schedule: Callable[[int], float]) -> None:
        super().__init__()
        self.network = network
        self.schedule = schedule

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        """Return the loss of `batch`."""
        x, y = batch
        return nn.functional.mse_loss(self.network(x), y)

    def configure_optimizers(self) -> tuple[list, list]:
        """Return Adam and its scheduler."""
        optimizer = torch.optim.Adam(self.parameters(), lr=1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, self.schedule)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def build_module(input_shape: tuple[int, ...]) -> nn.Module:
    """Build the `torch.nn` equivalent of the default MLP, or of the default CNN for images of shape (1, 28, 28)."""
    if len(input_shape) == 1:
        trunk = [nn.Linear(input_shape[0], 64), nn.ReLU(), nn.Linear(64, 64)]
    else:
        trunk = [
            nn.Conv2d(1, 16, 5, 2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 5, 2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(512, 64),
        ]
    return nn.Sequential(*trunk, nn.ReLU(), nn.Linear(64, 1), nn.Flatten(0))


def train_with_lightning(
    x: np.ndarray,
    y: np.ndarray,
    network_index: np.ndarray,
    step_count: int,
    accelerator: str,
    factory: NetworkFactory | None = None,
) -> list[nn.Module]:
    """Train one network per value of `network_index`, which assigns each row to a network.

    `factory` builds each module from the input shape and the output count. It defaults to the built-in network.
    """
    schedule = MLP(steps=step_count).get_learning_rate
    networks = []
    for index in range(network_index.max() + 1):
        row_mask = network_index == index
        dataset = TensorDataset(torch.tensor(x[row_mask]), torch.tensor(y[row_mask], dtype=torch.float32))
        input_shape = x.shape[1:]
        networks.append(nn.Sequential(factory(input_shape, 1), nn.Flatten(0)) if factory else build_module(input_shape))
        with suppress_lightning_output():
            trainer = pl.Trainer(
                accelerator=accelerator, devices=1, max_steps=step_count, max_epochs=-1, barebones=True
            )
            loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, drop_last=True)
            trainer.fit(RegressionModule(networks[-1], schedule), loader)
    return [network.eval() for network in networks]


def simulate_units(
    input_shape: tuple[int, ...], row_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return covariates, control means and effects. An image's two noisy halves encode two latent covariates."""
    if len(input_shape) == 1:
        latent = rng.normal(size=(row_count, input_shape[0]))
        x = latent
    else:
        latent = rng.normal(size=(row_count, 2))
        x = latent.repeat(np.prod(input_shape) // 2, 1).reshape(row_count, *input_shape)
        x += rng.normal(0, 0.3, x.shape)
    return x.astype(np.float32), np.sin(latent[:, 0]), np.tanh(2 * latent[:, 1])


def simulate_experiments(
    input_shape: tuple[int, ...], experiment_count: int, rows_per_experiment: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the covariates, treatments, outcomes and experiments of randomized experiments."""
    x, control_means, effects = simulate_units(input_shape, experiment_count * rows_per_experiment, rng)
    w = rng.integers(2, size=len(x))
    return x, w, control_means + w * effects + rng.normal(0, 0.1, len(x)), np.arange(len(x)) % experiment_count


def compare_with_lightning(
    name: str,
    input_shape: tuple[int, ...],
    experiment_count: int,
    rows_per_experiment: int,
    step_count: int,
    accelerator: str = "cpu",
    factory: NetworkFactory | None = None,
) -> BenchmarkResult:
    """Time both implementations on simulated data, with the modules of `factory` or the built-in network."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    x, w, y, experiment = simulate_experiments(input_shape, experiment_count, rows_per_experiment, rng)
    test_x, _, test_effects = simulate_units(input_shape, 1000, rng)

    model = catebench.CATE("t", steps=step_count, early_stopping=False, accelerator=accelerator, network=factory)
    seconds, _ = measure_time(partial(model.fit, y, w, X=x, experiment=experiment), repeat_count=3)
    megabytes = get_peak_megabytes()
    peer_seconds, networks = measure_time(
        partial(train_with_lightning, x, y, 2 * experiment + w, step_count, accelerator, factory)
    )

    estimates = np.array([model.effect(test_x, experiment=index) for index in range(experiment_count)])
    with torch.no_grad():
        peer_outcomes = np.array([network(torch.tensor(test_x)).numpy() for network in networks])
    mse = np.mean((estimates - test_effects) ** 2)
    peer_mse = np.mean((peer_outcomes[1::2] - peer_outcomes[::2] - test_effects) ** 2)
    total_step_count = len(networks) * step_count
    note = (
        f"MSE {mse:.3f} against {peer_mse:.3f}; {1e6 * seconds / total_step_count:.0f} against "
        f"{1e6 * peer_seconds / total_step_count:.0f} µs per network and step"
    )
    return BenchmarkResult(name, "Lightning loop", seconds, peer_seconds, note, megabytes)


def compare_devices(
    learner: str, transfer: str, experiment_count: int, rows_per_experiment: int, step_count: int
) -> BenchmarkResult:
    """Time a default fit on CUDA and on the CPU, and also on CUDA without graphs."""
    rng = np.random.default_rng(0)
    x, w, y, experiment = simulate_experiments((11,), experiment_count, rows_per_experiment, rng)
    test_x, _, test_effects = simulate_units((11,), 1000, rng)

    def measure_fit(**settings: object) -> tuple[float, float]:
        model = catebench.CATE(learner, transfer, steps=step_count, **settings)
        seconds, _ = measure_time(partial(model.fit, y, w, X=x, experiment=experiment), repeat_count=3)
        estimates = np.array([model.effect(test_x, experiment=index) for index in range(min(experiment_count, 20))])
        return seconds, np.mean((estimates - test_effects) ** 2)

    seconds, mse = measure_fit(accelerator="cuda")
    cpu_seconds, cpu_mse = measure_fit(accelerator="cpu")
    eager_seconds, _ = measure_fit(accelerator="cuda", cuda_graphs=False)
    name = f"{learner}-{transfer} on {experiment_count} x {rows_per_experiment:,} rows, on CUDA"
    note = f"MSE {mse:.4f} against {cpu_mse:.4f}; {eager_seconds:.2f} s without graphs"
    return BenchmarkResult(name, "the CPU", seconds, cpu_seconds, note)


def estimate_matmul_seconds(network_count: int, step_count: int) -> float:
    """Estimate the time of the matrix products of 11-64-64-1 networks, at the peak throughput of large products."""
    matrix = torch.randn(2048, 2048)
    best_seconds = min(
        measure_time(partial(matmul, operand, operand), repeat_count=10)[0] for operand in (matrix, matrix.numpy())
    )
    multiplications_per_second = len(matrix) ** 3 / best_seconds
    # The forward pass, the weight gradients and, above the first layer, the input gradients.
    multiplications_per_row = 2 * 11 * 64 + 3 * (64 * 64 + 64)
    return network_count * step_count * BATCH_SIZE * multiplications_per_row / multiplications_per_second


def compare_with_catenets(realization_count: int, learner: str = "t", peer: str = "TNet") -> BenchmarkResult:
    """Time `learner` and CATENets' class `peer`, both with their defaults, on IHDP, and score them out of sample."""
    from catebench.datasets.ihdp import load_ihdp

    dataset = load_ihdp("standard", realization_count, 0)
    train = dataset.train
    test = dataset.test

    def estimate_with_catebench() -> np.ndarray:
        model = catebench.CATE(learner).fit(train.y, train.w, X=train.x, experiment=train.experiment)
        return model.effect(test.x, experiment=test.experiment)

    def estimate_with_catenets(model_class: type) -> np.ndarray:
        effects = np.empty(len(test.x))
        for experiment_index in range(realization_count):
            data = train.select_experiment(experiment_index)
            model = model_class()
            model.fit(data.x, data.y, data.w.astype(float))
            test_mask = test.experiment == experiment_index
            effects[test_mask] = np.ravel(model.predict(test.x[test_mask]))
        return effects

    def compute_root_pehe(effects: np.ndarray) -> float:
        pehe = np.bincount(test.experiment, (effects - test.effect) ** 2) / np.bincount(test.experiment)
        return np.sqrt(pehe).mean()

    seconds, effects = measure_time(estimate_with_catebench, repeat_count=2)
    megabytes = get_peak_megabytes()
    peer_seconds, peer_effects = measure_time(
        partial(estimate_with_catenets, resolve_name(f"catenets.models.jax.{peer}"))
    )
    name = f"learner={learner} on {realization_count} IHDP realizations"
    note = f"root PEHE {compute_root_pehe(effects):.2f} against {compute_root_pehe(peer_effects):.2f}"
    return BenchmarkResult(name, f"CATENets' {peer}", seconds, peer_seconds, note, megabytes)


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield the benchmark's results, from far fewer steps if `quick`."""
    mlp_step_count = 20 if quick else 1000
    cnn_step_count = mlp_step_count * 2 // 5
    mlp_arguments = ((11,), 34, 2000, mlp_step_count)
    cnn_arguments = ((1, 28, 28), 2, 4000, cnn_step_count)

    def compare_in_subprocess(name: str, *arguments: object) -> BenchmarkResult:
        return run_in_subprocess(compare_with_lightning, name, *arguments)[0]

    matmul_seconds = estimate_matmul_seconds(68, mlp_step_count)  # just before the fit: a shared host's speed drifts
    mlp_result = compare_in_subprocess(f"68 networks of 11-64-64-1, {mlp_step_count} steps", *mlp_arguments)
    yield mlp_result
    yield BenchmarkResult("The same", "their matrix products at peak", mlp_result.ours_seconds, matmul_seconds)
    yield compare_in_subprocess(f"One T-learner on 600 rows, {mlp_step_count} steps", (25,), 1, 600, mlp_step_count)
    yield compare_in_subprocess(f"4 CNNs, {cnn_step_count} steps", *cnn_arguments)
    if torch.cuda.is_available():
        yield compare_in_subprocess("68 networks on CUDA", *mlp_arguments, "cuda")
        yield compare_in_subprocess("4 CNNs on CUDA", *cnn_arguments, "cuda")
        yield from (compare_devices(*case, mlp_step_count) for case in DEVICE_CASES)
    if find_spec("catenets"):
        yield run_in_subprocess(compare_with_catenets, 1 if quick else 10)[0]
