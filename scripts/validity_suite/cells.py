"""The cells of the suite, and the data that each draws."""

import zlib
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from catebench.core.data import ExperimentData

OUTCOMES = ("normal", "rare", "skewed", "zero_inflated", "heavy_tailed", "count")
DESIGNS = ("50/50", "95/5", "clusters", "tiny_sites", "strata", "confounded", "poor_overlap")
COVARIATES = ("clean", "outliers", "cluster_level", "wide")
SIZES = {"small": 180, "large": 600}
OBSERVATIONAL_DESIGNS = ("confounded", "poor_overlap")

_COLUMN_COUNT = 5
_GROUP_COLUMN_COUNT = 15
_GROUP_COUNTS = {"small": 8, "large": 30}
_SITE_ROW_COUNT = 30
_STRATUM_PROPENSITIES = np.array([0.15, 0.5, 0.8])
_CONFOUNDING_STRENGTHS = {"confounded": 0.8, "poor_overlap": 1.8}  # standard deviations of the log odds of treatment
_RARE_EVENT_COUNTS = {"small": 4, "large": 7}  # expected without treatment
_EFFECT_SIZE = 5  # in outcome standard deviations, times the square root of the row count


class Cell(NamedTuple):
    """One level of each factor."""

    outcome: str
    design: str
    covariates: str
    size: str

    @property
    def name(self) -> str:
        """The levels, separated by spaces."""
        return " ".join(self)


class Draw(NamedTuple):
    """Simulated `data`, and the true average `effect`."""

    data: ExperimentData
    effect: float


def list_cells(full_factorial: bool = False) -> list[Cell]:
    """List all 336 cells, or else a fraction that has each outcome with each design and size, and every pair of levels.

    The fraction has wide covariates at the small size only, and includes the plain cells.
    """
    if full_factorial:
        return [Cell(*levels) for levels in product(OUTCOMES, DESIGNS, COVARIATES, SIZES)]
    cells = []
    for (outcome_index, outcome), (design_index, design) in product(enumerate(OUTCOMES), enumerate(DESIGNS)):
        cells.append(Cell(outcome, design, COVARIATES[(outcome_index + design_index) % 4], "small"))
        cells.append(Cell(outcome, design, COVARIATES[(outcome_index + 2 * design_index) % 3], "large"))
    return cells


def draw_data(cell: Cell, seed: int, has_effect: bool) -> Draw:
    """Simulate `cell`. Without `has_effect`, the treatment changes no outcome."""
    rng = np.random.default_rng([seed, has_effect, zlib.crc32(cell.name.encode())])
    row_count = SIZES[cell.size]
    group = _draw_groups(rng, row_count, _GROUP_COUNTS[cell.size])
    x = rng.normal(size=(row_count, _COLUMN_COUNT))
    index = 0.6 * x[:, 0] + 0.3 * x[:, 1] + 0.3 * (np.abs(x[:, 2]) - np.sqrt(2 / np.pi))
    w, experiment, propensity, design_shift = _assign_treatment(rng, cell.design, x, group)

    # Cluster effects are random, so the estimand is the average over them. All else is conditioned on.
    cluster_std = 0.4 if cell.design == "clusters" else 0.0
    cluster_effect = cluster_std * rng.normal(size=group.max() + 1)[group]
    effect_size = has_effect * _EFFECT_SIZE / np.sqrt(row_count)
    y, effect = _draw_outcome(rng, cell, index + design_shift, cluster_effect, cluster_std, w, effect_size, x[:, 1])
    x = _distort_covariates(rng, cell.covariates, x, group).astype(np.float32)
    cluster = group if cell.design == "clusters" else None
    return Draw(ExperimentData(x, w.astype(np.int8), y.astype(float), experiment, propensity, cluster), effect)


def _draw_groups(rng: np.random.Generator, row_count: int, group_count: int) -> np.ndarray:
    """Assign the rows to groups whose expected sizes differ by up to a factor of four."""
    probabilities = np.linspace(1, 4, group_count)
    extra_rows = rng.choice(group_count, row_count - group_count, p=probabilities / probabilities.sum())
    return np.append(np.arange(group_count), extra_rows)


def _assign_treatment(
    rng: np.random.Generator, design: str, x: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
    """Return the treatment, the experiment, the stated propensity, and the design's shift of the outcome's index."""
    row_count = len(x)
    experiment = np.zeros(row_count, np.int32)
    shift = np.zeros(row_count)
    if design in OBSERVATIONAL_DESIGNS:
        log_odds = _CONFOUNDING_STRENGTHS[design] * (0.8 * x[:, 0] + 0.6 * x[:, 1])
        return rng.random(row_count) < expit(log_odds), experiment, None, shift
    if design == "strata":
        stratum = rng.integers(len(_STRATUM_PROPENSITIES), size=row_count)
        propensity = _STRATUM_PROPENSITIES[stratum]
        return rng.random(row_count) < propensity, experiment, propensity, np.array([0.5, -0.5, 0.2])[stratum]
    if design == "clusters":
        w = rng.permutation(np.arange(group.max() + 1) % 2)[group]
    elif design == "tiny_sites":
        experiment = (np.arange(row_count) // _SITE_ROW_COUNT).astype(np.int32)
        w = np.arange(row_count) % _SITE_ROW_COUNT < 24
        shift = 0.4 * rng.normal(size=experiment.max() + 1)[experiment]
    else:
        w = rng.permutation(row_count) < row_count * (0.5 if design == "50/50" else 0.95)
    return w, experiment, np.full(row_count, w.mean()), shift


def _draw_outcome(
    rng: np.random.Generator,
    cell: Cell,
    index: np.ndarray,
    cluster_effect: np.ndarray,
    cluster_std: float,
    w: np.ndarray,
    effect_size: float,
    modifier: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return the outcomes and the average effect, which is additive for symmetric noise and else multiplicative."""
    row_count = len(w)
    if cell.outcome in ("normal", "heavy_tailed"):
        noise = rng.normal(size=row_count) if cell.outcome == "normal" else rng.standard_t(2.5, row_count)
        effect = effect_size * (1 if cell.outcome == "normal" else 2) * (1 + 0.5 * modifier)
        return index + cluster_effect + w * effect + noise, float(effect.mean())

    baseline = np.exp(0.7 * index)
    multiplier = np.exp(cluster_effect - cluster_std**2 / 2)
    if cell.outcome == "rare":
        baseline *= _RARE_EVENT_COUNTS[cell.size] / baseline.sum()
    variation = {"rare": 1 / np.sqrt(baseline.mean()), "skewed": 1.5, "zero_inflated": 4, "count": 1.3}[cell.outcome]
    relative_effect = effect_size * variation
    mean = baseline * multiplier * (1 + relative_effect * w)
    if cell.outcome == "rare":
        y = rng.random(row_count) < mean
    elif cell.outcome == "count":
        y = rng.poisson(mean * rng.gamma(2, 1 / 2, row_count))
    else:
        y = mean * rng.lognormal(-0.5, 1, row_count)
        if cell.outcome == "zero_inflated":
            y *= (rng.random(row_count) < 0.15) / 0.15
    return y, float(baseline.mean() * relative_effect)


def _distort_covariates(rng: np.random.Generator, covariates: str, x: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the recorded covariates. The outcome and the treatment depend on `x` itself."""
    row_count = len(x)
    if covariates == "outliers":
        x = x.copy()
        x[rng.choice(row_count, 3, replace=False), [0, 1, 3]] = [9999, -99, 999]
        x[:, 4] = rng.standard_cauchy(row_count)
    elif covariates == "cluster_level":
        x = np.column_stack([x, rng.normal(size=(group.max() + 1, _GROUP_COLUMN_COUNT))[group]])
    elif covariates == "wide":
        x = np.column_stack([x, rng.normal(size=(row_count, row_count + 20 - _COLUMN_COUNT))])
    return x
