"""Simulated sites: many experiments whose response surfaces are random, nonlinear and partly shared.

A site's baseline and effect are each

    sqrt(r) * (the shared surface, each weight times 1 + spread * N(0, 1)) + sqrt(1 - r) * (a site-specific surface),

with r = `relatedness`. At r = 0 the sites' surfaces are independent, and at r = 1 with spread = 0 they are identical.
"""

import numpy as np
from scipy.special import expit

from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.datasets.base import BenchmarkDataset, GroundTruth
from catebench.datasets.response_surfaces import ResponseSurface

MAX_CELL_COUNT = 500_000_000  # rows times columns: 2 GB of covariates
BINARY_COLUMN_FRACTION = 0.3
ADJACENT_COLUMN_CORRELATION = 0.3
BASELINE_TERM_COUNT = 8
EFFECT_TERM_COUNT = 4
REFERENCE_ROW_COUNT = 4000

# These enter the seeds, so changing a value changes seeded results.
_REFERENCE_STREAM = 0
_SHARED_SURFACE_STREAM = 1
_SITE_SURFACE_STREAM = 2
_SITE_SAMPLE_STREAM = 3
_BASELINE_INDEX = 0
_EFFECT_INDEX = 1


def draw_covariates(rng: np.random.Generator, row_count: int, mean: np.ndarray) -> np.ndarray:
    """Draw correlated normal covariates around `mean`, and threshold the last columns to -1 or 1.

    Returns
    -------
    float32 ndarray of shape (row_count, len(mean))
    """
    column_count = len(mean)
    x = rng.normal(size=(row_count, column_count))
    innovation_scale = np.sqrt(1 - ADJACENT_COLUMN_CORRELATION**2)
    for index in range(1, column_count):
        x[:, index] = ADJACENT_COLUMN_CORRELATION * x[:, index - 1] + innovation_scale * x[:, index]
    x += mean
    continuous_count = column_count - int(BINARY_COLUMN_FRACTION * column_count)
    x[:, continuous_count:] = np.where(x[:, continuous_count:] > 0, 1, -1)
    return x.astype(np.float32)


def simulate_sites(
    experiments: int,
    rows: int,
    test_rows: int,
    columns: int,
    relatedness: float,
    spread: float,
    shift: float,
    effect: str,
    outcome: str,
    confounding: float,
    seed: int,
) -> BenchmarkDataset:
    """Simulate one experiment per site.

    Each site has separate random streams, so that changing one parameter leaves the rest of the draw unchanged.

    Parameters
    ----------
    experiments : int
        The number of sites.
    rows, test_rows : int
        The numbers of training and test rows per site.
    columns : int
        The number of covariates.
    relatedness : float
        The fraction of a surface's variance that comes from the shared terms.
    spread : float
        The standard deviation of a shared term's weight between sites, relative to its mean.
    shift : float
        The standard deviation of the sites' covariate means.
    effect : {"smooth", "step", "none"}
        The form of the effect surface.
    outcome : {"continuous", "binary"}
        A continuous outcome has N(0, 1) noise. For a binary outcome the surfaces are log odds.
    confounding : float
        The increase in the log odds of treatment per unit of baseline.
    seed : int
        Seeds the whole draw.
    """
    if experiments * (rows + test_rows) * columns > MAX_CELL_COUNT:
        raise CatebenchError(
            f"dgp=sites generates at most {MAX_CELL_COUNT:,} covariate values: lower dgp.rows or dgp.columns"
        )
    reference_rng = np.random.default_rng([seed, _REFERENCE_STREAM])
    x_reference = draw_covariates(reference_rng, REFERENCE_ROW_COUNT, np.zeros(columns))

    def draw_surface(rng: np.random.Generator, surface_index: int) -> ResponseSurface:
        if surface_index == _BASELINE_INDEX:
            return ResponseSurface(rng, x_reference, BASELINE_TERM_COUNT, piecewise_constant=False)
        return ResponseSurface(rng, x_reference, EFFECT_TERM_COUNT, piecewise_constant=effect == "step")

    shared_surfaces = [
        draw_surface(np.random.default_rng([seed, _SHARED_SURFACE_STREAM, surface_index]), surface_index)
        for surface_index in (_BASELINE_INDEX, _EFFECT_INDEX)
    ]

    def evaluate_site_surface(site_index: int, surface_index: int, x: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([seed, _SITE_SURFACE_STREAM, site_index, surface_index])
        shared_surface = shared_surfaces[surface_index]
        multipliers = (1 + spread * rng.normal(size=len(shared_surface.weights))) / np.hypot(1, spread)
        specific_surface = draw_surface(rng, surface_index)
        return np.sqrt(relatedness) * shared_surface(x, multipliers) + np.sqrt(1 - relatedness) * specific_surface(x)

    site_data = []
    test_covariates = []
    test_effects = []
    for site_index in range(experiments):
        rng = np.random.default_rng([seed, _SITE_SAMPLE_STREAM, site_index])
        x = draw_covariates(rng, rows + test_rows, shift * rng.normal(size=columns))
        baseline = evaluate_site_surface(site_index, _BASELINE_INDEX, x)
        contrast = np.zeros(len(x)) if effect == "none" else evaluate_site_surface(site_index, _EFFECT_INDEX, x)
        mu = np.stack([baseline - contrast / 2, baseline + contrast / 2])
        if outcome == "binary":
            mu = expit(mu)
        propensity = 0.05 + 0.9 * expit(confounding * (baseline[:rows] - baseline.mean()))
        w = (rng.random(rows) < propensity).astype(np.int8)
        w[:2] = [0, 1]  # no arm is empty, however few the rows
        factual_mu = mu[w, np.arange(rows)]
        if outcome == "binary":
            y = (rng.random(rows) < factual_mu).astype(np.float64)
        else:
            y = factual_mu + rng.normal(size=rows)
        site_data.append(ExperimentData(x[:rows], w, y, np.zeros(rows, np.int32)))
        test_covariates.append(x[rows:])
        test_effects.append((mu[1] - mu[0])[rows:])

    test_experiment = np.repeat(np.arange(experiments), test_rows)
    ground_truth = GroundTruth(np.concatenate(test_covariates), test_experiment, np.concatenate(test_effects))
    labels = tuple(f"site{index + 1}" for index in range(experiments))
    return BenchmarkDataset(ExperimentData.concatenate(site_data), labels, ground_truth, "simulated sites")
