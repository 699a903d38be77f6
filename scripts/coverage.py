"""The coverage of 95% intervals that docs/python.md and docs/bart.md quote.

python -m scripts.coverage effects t_lm t/multi_head   `effect_interval` and `ate_interval(X)` (default: every learner)
python -m scripts.coverage clusters                    `CausalBART`'s average effect in a cluster-randomized experiment

The calibration's constants were chosen on other effects: dgp=sites, a sine plus a product, and a single step.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from catebench import CATE, CausalBART
from catebench.core import registry
from catebench.estimators.external.base import ExternalEstimator
from catebench.estimators.meta.support import ExtrapolationWarning

FIRST_SEED = 1000
COLUMN_COUNT = 6
TEST_ROW_COUNT = 500


class Design(NamedTuple):
    """A simulation with uniform covariates of variance 1, and noise of variance 1.

    Attributes
    ----------
    compute_effect : callable
        Maps covariates and experiment indices to the effect, which is in log odds if `is_binary`.
    row_counts : tuple of int
        The size of each experiment.
    is_binary : bool
        Whether the outcome is Bernoulli.
    confounding : float
        The increase in the log odds of treatment per unit of the baseline outcome.
    """

    compute_effect: Callable[[np.ndarray, np.ndarray], np.ndarray]
    row_counts: tuple[int, ...] = (1000,)
    is_binary: bool = False
    confounding: float = 0.0


DESIGNS = {
    "Bump": Design(lambda x, _: 2 * np.exp(-(x[:, 0] ** 2) - x[:, 1] ** 2)),
    "Checkerboard": Design(lambda x, _: 0.6 * np.sign(x[:, 0] * x[:, 3])),
    "Confounded": Design(lambda x, _: np.maximum(x[:, 0] + x[:, 2], 0) - np.abs(x[:, 4]) / 2, confounding=0.8),
    "Binary": Design(lambda x, _: 1.5 * np.cos(1.5 * x[:, 1]) - x[:, 3], is_binary=True),
    "Three sites": Design(lambda x, site: np.tanh(2 * x[:, 0]) * (1 - site / 2) + x[:, 5] ** 2 / 3, (400, 400, 200)),
}


def measure_draw(method_name: str, design: Design, seed: int) -> list[float]:
    """Fit ``LEARNER[/TRANSFER]`` to one draw of `design`, and score it on new rows.

    Returns
    -------
    list of float
        The coverage and the width of the calibrated intervals, those of the learner's own intervals, and the coverage
        of `ate_interval` on the rows whose first covariate is positive.
    """
    rng = np.random.default_rng(seed)
    row_count = sum(design.row_counts)
    site_count = len(design.row_counts)
    site = np.append(np.repeat(range(site_count), design.row_counts), rng.integers(site_count, size=TEST_ROW_COUNT))
    x = rng.uniform(-np.sqrt(3), np.sqrt(3), (len(site), COLUMN_COUNT))
    baseline = x[:, 2] + np.sin(2 * x[:, 1]) / 2
    means = np.array([baseline, baseline + design.compute_effect(x, site)])
    if design.is_binary:
        means = expit(means)
    w = rng.binomial(1, expit(design.confounding * baseline))
    factual_mean = means[w, np.arange(len(w))]
    y = rng.binomial(1, factual_mean) if design.is_binary else rng.normal(factual_mean)

    train = slice(row_count)
    test = slice(row_count, None)
    model = CATE(*method_name.split("/"), seed=seed).fit(y[train], w[train], x[train], experiment=site[train])
    effect = (means[1] - means[0])[test]
    is_selected = x[test, 0] > 0
    mean_lower, mean_upper = model.ate_interval(x[test][is_selected], experiment=site[test][is_selected])
    calibrated_bounds = model.effect_interval(x[test], experiment=site[test])
    model.contrasts_[0].calibration = None
    own_bounds = model.effect_interval(x[test], experiment=site[test])
    scores = []
    for lower, upper in (calibrated_bounds, own_bounds):
        scores += [np.mean((lower <= effect) & (effect <= upper)), np.mean(upper - lower)]
    return [*scores, mean_lower <= effect[is_selected].mean() <= mean_upper]


def print_effect_coverage(method_names: list[str], repeat_count: int) -> None:
    """Print a Markdown table of coverage and width, with one row per method."""
    print(f"| Learner | {' | '.join(DESIGNS)} | Mean | Uncalibrated mean |\n|---|{'--:|' * (len(DESIGNS) + 2)}")
    mean_coverages = []
    for method_name in method_names:
        scores = np.zeros((len(DESIGNS), 5))
        for design_index, design in enumerate(DESIGNS.values()):
            seeds = FIRST_SEED + design_index + len(DESIGNS) * np.arange(repeat_count)
            scores[design_index] = np.mean([measure_draw(method_name, design, int(seed)) for seed in seeds], axis=0)
        means = scores.mean(axis=0)
        cells = [f"{coverage:.0%} ({width:.2f})" for coverage, width in (*scores[:, :2], means[:2], means[2:4])]
        print(f"| `{method_name}` | {' | '.join(cells)} |", flush=True)
        mean_coverages.append(means[4])
    fit_count = len(method_names) * len(DESIGNS) * repeat_count
    print(f"ate_interval(X) covered {np.mean(mean_coverages):.1%} in {fit_count} fits")


def print_cluster_coverage(repeat_count: int) -> None:
    """Print the coverage of `CausalBART`'s average effect, on 20 clusters of 30 rows with a correlation of 0.5."""
    cluster = np.repeat(np.arange(20), 30)
    for effect in (0, 1):
        scores = []
        for seed in range(FIRST_SEED + effect * repeat_count, FIRST_SEED + (effect + 1) * repeat_count):
            rng = np.random.default_rng(seed)
            w = rng.permutation(np.arange(20) % 2)[cluster]
            x = rng.normal(size=(len(cluster), 3))
            y = rng.normal(x[:, 0] + effect * w + rng.normal(size=20)[cluster])
            lower, upper = CausalBART().fit(y, w, X=x, cluster=cluster).summary().loc["ate", ["low", "high"]]
            scores.append([lower <= effect <= upper, upper - lower])
        coverage, width = np.mean(scores, axis=0)
        print(f"effect {effect}: {coverage:.1%} of {repeat_count} draws, at width {width:.2f}", flush=True)


def list_internal_learners() -> list[str]:
    """List the learners that do not wrap another library."""
    names = registry.list_names("learner")
    return [name for name in names if not issubclass(registry.resolve("learner", name), ExternalEstimator)]


def main() -> None:
    """Run the check that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["effects", "clusters"])
    parser.add_argument("methods", nargs="*", metavar="LEARNER[/TRANSFER]")
    parser.add_argument("--repeats", type=int, help="draws per design (default: 2 for effects, 50 for clusters)")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ExtrapolationWarning)
    if options.check == "effects":
        print_effect_coverage(options.methods or list_internal_learners(), options.repeats or 2)
    else:
        print_cluster_coverage(options.repeats or 50)


if __name__ == "__main__":
    main()
