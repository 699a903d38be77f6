import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from train_command import TrainCommand

from catebench.api.methods import resolve_method
from catebench.config.options import load_config_option
from catebench.core.data import ExperimentData

ROOT = Path(__file__).resolve().parent.parent

os.environ["CATEBENCH_OFFLINE"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)
with suppress(ImportError):  # the CUDA tests run without it
    from hypothesis import settings

    settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
    settings.load_profile("quick")


def _simulate(sizes=(300, 200, 250), columns=3, seed=0, noise=0.3, sign=1):
    """Simulate experiments that share the effect sign * (1 + x1 / 2), and that effect."""
    rng = np.random.default_rng(seed)
    row_count = sum(sizes)
    x = rng.normal(size=(row_count, columns)).astype(np.float32)
    w = (rng.random(row_count) < 0.5 + 0.15 * np.tanh(x[:, 0])).astype(np.int8)
    effect = sign * (1 + x[:, 1] / 2)
    y = x[:, 0] + w * effect + rng.normal(0, noise, row_count)
    return ExperimentData(x, w, y, np.repeat(np.arange(len(sizes)), sizes)), effect


@pytest.fixture(scope="session")
def simulate():
    return _simulate


@pytest.fixture
def train(tmp_path):
    return TrainCommand(tmp_path / "outputs")


@pytest.fixture(scope="session")
def make_train_command(tmp_path_factory):
    return lambda: TrainCommand(tmp_path_factory.mktemp("train") / "outputs")


@contextmanager
def _run_server(command, **options):
    """Run a server whose port `command` takes, on loopback, and yield its address and process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen([*command, "--port", str(port)], start_new_session=True, **streams | options)
    try:
        for _ in range(600):
            assert server.poll() is None
            with suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            time.sleep(0.3)
        yield f"http://127.0.0.1:{port}", server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, 9)
        server.wait()


@pytest.fixture(scope="session")
def run_server():
    return _run_server


@pytest.fixture
def shops():
    """Return three large experiments and a small one, which share an effect that falls with age."""
    rng = np.random.default_rng(0)
    shop = np.repeat(["a", "b", "c", "new"], [190, 190, 190, 60])
    row_count = len(shop)
    table = pd.DataFrame({"customer": [f"{i:05}" for i in range(row_count)], "shop": shop})
    table["age"], table["channel"] = rng.integers(18, 80, row_count), rng.choice(["web", "phone", "store"], row_count)
    table[[f"x{i}" for i in range(8)]] = rng.normal(size=(row_count, 8)).round(3)
    table["group"] = rng.choice(["coupon", "nothing"], row_count)
    effect = 2 - 0.15 * (table["age"] - 48)
    return table.assign(
        spend=(table["x0"] + effect * (table["group"] == "coupon") + rng.normal(size=row_count)).round(3)
    )


@pytest.fixture
def make_table_config(tmp_path):
    """Return a function that writes a table like `shops` to a file, and returns the config of a run on it."""

    def make(table, learner="t_lm", transfer=None, **dgp):
        table.to_csv(tmp_path / "shops.csv", index=False)
        defaults = {"path": str(tmp_path / "shops.csv"), "outcome": "spend", "treatment": "group", "control": "nothing"}
        defaults |= {"experiment": "shop", "covariates": ["age", "channel", "x*"]}
        options = {"learner": learner, "transfer": transfer or ("auto" if learner == "auto" else "none")}
        options |= {"network": "mlp", "trainer": "default", "dgp": "table"}
        config = {group: load_config_option(group, name) for group, name in options.items()}
        return config | {"dgp": config["dgp"] | defaults | dgp, "seed": 0, "bootstrap": 3}

    return make


_QUICK_SETTINGS = {
    "hidden": [4, 4],
    "steps": 10,
    "meta_steps": 2,
    "inner_steps": 2,
    "trees": 3,
    "burn_in": 10,
    "draws": 10,
    "baseline_trees": 2,
    "effect_trees": 2,
    "own_trees": 1,
    "inducing": 6,
    "terms": 4,
    "features": 3,
}


@pytest.fixture(scope="session")
def get_quick_settings():
    """Return a function that gives a method's settings for a fit of a fraction of a second."""

    def get_settings(learner, transfer):
        names = {name for section in resolve_method(learner, transfer).get_settings().values() for name in section}
        return {name: value for name, value in _QUICK_SETTINGS.items() if name in names}

    return get_settings
