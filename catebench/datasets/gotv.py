"""Get-out-the-vote simulations (Künzel et al. 2018, A.2): real or synthetic voters, with simulated turnout."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from catebench.core import streams
from catebench.core.cache import compute_digest, get_or_compute
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.datasets.base import BenchmarkDataset, GroundTruth
from catebench.datasets.voters import load_voters
from catebench.inference.regressions import fit_least_squares
from catebench.inference.splitting import draw_split_ranks, include_both_arms

Responses = tuple[np.ndarray, np.ndarray]  # mu0 and mu1: each voter's turnout probability without and with the mailer
FitPredict = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # (x, y, x_new) to predictions for x_new

# Per experiment
TEST_FRACTION = 0.2
MAX_TEST_ROW_COUNT = 5_000
MIN_ARM_ROW_COUNT = 5


def _mix_components(shared: np.ndarray, specific: np.ndarray, relatedness: float) -> np.ndarray:
    """Preserve the variance, and make `relatedness` the correlation between experiments."""
    return np.sqrt(relatedness) * shared + np.sqrt(1 - relatedness) * specific


def _fit_predict_linear(x: np.ndarray, y: np.ndarray, x_new: np.ndarray) -> np.ndarray:
    coefficients = fit_least_squares(x, y)
    return x_new @ coefficients[:-1] + coefficients[-1]


def _fit_predict_forest(x: np.ndarray, y: np.ndarray, x_new: np.ndarray) -> np.ndarray:
    from catebench.trees.forest import RandomForest, predict_forest

    def compute_predictions() -> np.ndarray:
        return predict_forest(
            RandomForest(tree_count=100, min_leaf_size=50, column_fraction=1 / 3).fit(x, y, seed=0), x_new
        )

    return get_or_compute(lambda: compute_digest("response forest", x, y, x_new), compute_predictions)


def draw_logistic_responses(voters: ExperimentData, rng: np.random.Generator, relatedness: float) -> Responses:
    """Draw simulation LM, where each arm is logistic in the standardized covariates with N(0, 1) coefficients."""
    center = voters.x.mean(0, dtype=np.float64)
    scale = voters.x.std(0, dtype=np.float64)
    scale[scale == 0] = 1
    shared_coefficients = rng.normal(size=(voters.x.shape[1], 2))
    mu = np.empty((len(voters), 2))
    for row_indices in voters.experiment_rows:
        standardized = (voters.x[row_indices] - center) / scale
        coefficients = _mix_components(shared_coefficients, rng.normal(size=shared_coefficients.shape), relatedness)
        mu[row_indices] = expit(standardized @ coefficients)
    return mu[:, 0], mu[:, 1]


def draw_step_responses(voters: ExperimentData, rng: np.random.Generator, relatedness: float) -> Responses:
    """Draw simulation RF.

    A random forest gives the control turnout. Treatment shifts its log odds by a draw from N(0, 4) where a random
    covariate is at least a random threshold.
    """
    supports = [np.unique(column) for column in voters.x.T]

    def draw_step_function() -> Callable[[np.ndarray], np.ndarray]:
        column_index = rng.integers(voters.x.shape[1])
        threshold = rng.choice(supports[column_index])
        shift = rng.normal(0, 2)
        return lambda x: np.where(x[:, column_index] >= threshold, shift, 0.0)

    control_mask = voters.w == 0
    mu0 = _fit_predict_forest(voters.x[control_mask], voters.y[control_mask], voters.x).clip(0.01, 0.99)
    shared_step = draw_step_function()
    shifts = np.empty(len(voters))
    for row_indices in voters.experiment_rows:
        specific_step = draw_step_function()
        x = voters.x[row_indices]
        shifts[row_indices] = _mix_components(shared_step(x), specific_step(x), relatedness)
    return mu0, np.where(shifts == 0, mu0, expit(logit(mu0) + shifts))


def fit_responses(voters: ExperimentData, rng: np.random.Generator, fit_predict: FitPredict) -> Responses:
    """Regress the observed outcome with `fit_predict` in each experiment and arm (A.2.1). `rng` is unused."""
    mu = np.empty((2, len(voters)))
    for row_indices in voters.experiment_rows:
        for arm in (0, 1):
            arm_rows = row_indices[voters.w[row_indices] == arm]
            mu[arm, row_indices] = fit_predict(voters.x[arm_rows], voters.y[arm_rows], voters.x[row_indices]).clip(0, 1)
    return mu[0], mu[1]


RESPONSE_FUNCTIONS: dict[str, Callable[..., Responses]] = {
    "logistic": draw_logistic_responses,
    "step": draw_step_responses,
    "fitted_lm": partial(fit_responses, fit_predict=_fit_predict_linear),
    "fitted_rf": partial(fit_responses, fit_predict=_fit_predict_forest),
}


def simulate_gotv(
    responses: str, voters: str, arm: str, fraction: float, seed: int, **response_settings: float
) -> BenchmarkDataset:
    """Simulate turnout for voters who keep their covariates and treatment assignment.

    Parameters
    ----------
    responses : str
        A key of `RESPONSE_FUNCTIONS`.
    voters, arm : str
        The population, as in `load_voters`.
    fraction : float
        The fraction of each experiment's voters to train on, at most all that are not in the test set.
    seed : int
        Seeds the response functions, the outcomes and the split.
    **response_settings : float
        Passed to the response function: `relatedness` for ``"logistic"`` and ``"step"``.
    """
    population, labels, source_name = load_voters(voters, arm)
    arm_row_counts = np.bincount(2 * population.experiment + population.w, minlength=2 * len(labels))
    if arm_row_counts.min() < MIN_ARM_ROW_COUNT:
        label = labels[arm_row_counts.argmin() // 2]
        raise CatebenchError(f"experiment {label} has an arm with fewer than {MIN_ARM_ROW_COUNT} voters")
    rng = np.random.default_rng([seed, 2018])
    mu0, mu1 = RESPONSE_FUNCTIONS[responses](population, rng, **response_settings)
    y = rng.random(len(population)) < np.where(population.w == 1, mu1, mu0)

    ranks = draw_split_ranks(population, seed, streams.TEST_SAMPLE)
    test_fractions = np.minimum(TEST_FRACTION, MAX_TEST_ROW_COUNT / np.bincount(population.experiment))
    test_thresholds = 1 - test_fractions[population.experiment]
    test_mask = ranks >= test_thresholds
    train_mask = include_both_arms(population, ranks, ranks < np.minimum(fraction, test_thresholds))
    ground_truth = GroundTruth(population.x[test_mask], population.experiment[test_mask], (mu1 - mu0)[test_mask])
    train_data = replace(population, y=y.astype(np.float64))[train_mask]
    return BenchmarkDataset(train_data, labels, ground_truth, source_name)
