"""IHDP: real covariates of 747 premature infants, with simulated outcomes (Hill 2011)."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from catebench.core.errors import CatebenchError
from catebench.datasets.base import BenchmarkDataset
from catebench.datasets.download import fetch_file
from catebench.datasets.realizations import Realization, combine_realizations, draw_test_mask

BASE_URL = "https://www.fredjo.com/files/"
SHA256 = {
    "train": "750697c71b4f8d7a3aafff771b56a4ac4cd83ec649bf69afb04f8a5aee41a240",
    "test": "a70a8acbcc4e8deb677cc9bf9e9dabeb17caaa37cdbb1d7ba06be7ffb929c41c",
}
STANDARD_REALIZATION_COUNT = 100
TEST_FRACTION = 0.1
ATT = 4.0  # the average effect on the treated, in both response surfaces


def load_ihdp(surface: str, realisations: int, seed: int) -> BenchmarkDataset:
    """Load or simulate IHDP, with one experiment per realization.

    Parameters
    ----------
    surface : {"standard", "a", "b"}
        The published realizations of Shalit et al. (2017), or new draws of Hill's response surface A or B.
    realisations : int
        The number of realizations.
    seed : int
        Seeds the new draws. Ignored for ``"standard"``.
    """
    if surface == "standard":
        return combine_realizations(_load_standard_realizations(realisations), "IHDP-100")
    draw_surface = {"a": draw_surface_a, "b": draw_surface_b}[surface]
    x, w = load_covariates()
    realizations = []
    for index in range(realisations):
        rng = np.random.default_rng([seed, index])
        mu0, mu1 = draw_surface(x, w, rng)
        y = np.where(w == 1, mu1, mu0) + rng.standard_normal(len(x))
        realizations.append(Realization(x, w, y, mu1 - mu0, draw_test_mask(len(x), TEST_FRACTION, rng)))
    return combine_realizations(realizations, f"IHDP covariates, generated surface {surface.upper()}")


def load_covariates() -> tuple[np.ndarray, np.ndarray]:
    """Return the bundled covariates, of shape (747, 25) and encoded as in the standard files, and the treatment."""
    trial = pd.read_csv(Path(__file__).parent / "bundled" / "ihdp_covariates.csv")
    # Removing the treated children of non-white mothers is what turns the trial into an observational study.
    sample = trial[(trial["treat"] == 0) | (trial["momwhite"] == 1)]
    x = sample.loc[:, "bw":"site7"].astype(float)
    continuous = x.loc[:, "bw":"momage"]
    x[continuous.columns] = (continuous - continuous.mean()) / continuous.std()
    x["first"] += 1
    return x.to_numpy(), sample["treat"].to_numpy()


def draw_surface_a(x: np.ndarray, w: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw each unit's mean outcomes under control and treatment, which are linear in `x` and parallel."""
    coefficients = rng.choice(5, x.shape[1] + 1, p=[0.5, 0.2, 0.15, 0.1, 0.05])
    mu0 = coefficients[0] + x @ coefficients[1:]
    return mu0, mu0 + ATT


def draw_surface_b(x: np.ndarray, w: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw each unit's mean outcomes, which are exponential in `x` under control and linear under treatment."""
    intercept = rng.choice(np.linspace(-1, 1, 9))
    slopes = rng.choice([0, 0.1, 0.2, 0.3, 0.4], x.shape[1], p=[0.6, 0.1, 0.1, 0.1, 0.1])
    mu0 = np.exp(intercept + (x + 0.5) @ slopes)
    mu1 = intercept + x @ slopes
    return mu0, mu1 + ATT - (mu1 - mu0)[w == 1].mean()


def _load_standard_realizations(realization_count: int) -> list[Realization]:
    if realization_count > STANDARD_REALIZATION_COUNT:
        raise CatebenchError(
            f"dgp.realisations={realization_count} is more than the {STANDARD_REALIZATION_COUNT} standard ones: "
            "dgp.surface=b generates any number"
        )
    train_arrays = _read_split("train")
    test_arrays = _read_split("test")
    x, w, y, effect = (np.concatenate(pair) for pair in zip(train_arrays, test_arrays, strict=True))
    test_mask = np.arange(len(x)) >= len(train_arrays[0])
    return [
        Realization(x[..., index], w[:, index], y[:, index], effect[:, index], test_mask)
        for index in range(realization_count)
    ]


def _read_split(split_name: str) -> tuple[np.ndarray, ...]:
    """Return the covariates, treatment, outcome and effect, with realizations on the last axis."""
    file_name = f"ihdp_npci_1-100.{split_name}.npz"
    try:
        path = fetch_file(f"ihdp/{file_name}", BASE_URL + file_name, SHA256[split_name])
    except CatebenchError as error:
        raise CatebenchError(f"{error} (dgp.surface=b generates similar data without a download)") from error
    try:
        with np.load(path) as file:
            return file["x"], file["t"], file["yf"], file["mu1"] - file["mu0"]
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise CatebenchError(f"{path} is not an IHDP file ({error}): delete it to download it again") from error
