"""Bayesian causal forests (Hahn, Murray and Carvalho 2020), and a hierarchy of them over experiments.

    y = baseline(x, propensity) + (w - treated_fraction) * effect(x) + noise,  or its probit

Under ``transfer=hierarchical`` each experiment adds an experiment-specific baseline and effect to the shared ones.
Their scales are learned, overall and per experiment, so the fit ranges from complete pooling to no pooling.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.core.parallel import map_in_threads
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.bayesian.bart import require_both_arms
from catebench.trees.bart.chain import OffsetFunction, SamplingSchedule
from catebench.trees.bart.inputs import TrainingData
from catebench.trees.bart.posterior import TreePosterior
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.bart.propensity import BARTPropensity, append_propensity, make_chain_seed
from catebench.trees.bart.summaries import (
    DrawFunction,
    compute_posterior_interval,
    compute_posterior_mean,
    map_row_blocks,
)
from catebench.trees.bart.surface import Link

# The forest indices of every stored posterior.
BASELINE_FOREST = 0
EFFECT_FOREST = 1


@dataclass(eq=False)
class BayesianCausalForest(Estimator):
    """One sum of trees for the baseline outcome, and one for the effect.

    Each of the two is the sum of an intercept, a forest of many trees with small values, and a forest of a few trees
    whose values may be large. Each of these six terms learns its scale, so a constant effect, a smooth effect and a
    step function can each dominate.

    Parameters
    ----------
    baseline_trees, effect_trees : int
        The number of trees in the main forests of the baseline and of the effect.
    own_trees : int
        The number of trees in an experiment-specific effect. An experiment-specific baseline has twice as many.
    large_trees : int
        The number of trees in the small forest that accompanies each of those, and that fits step functions.
    baseline_scale, effect_scale : float
        The medians of the half-Cauchy priors on the terms' scales, in standard deviations of the outcome, or of the
        latent noise for a binary outcome.
    own_scale : float
        The prior scale of the experiment-specific terms, relative to `baseline_scale` and `effect_scale`.
    alpha, beta, sparsity, nu, q, cuts, burn_in, draws, thin, chains, seed
        As in `catebench.BART`.
    propensity : bool
        Whether the baseline takes the estimated propensity as a covariate.
    hierarchical : bool
        Whether to add experiment-specific terms.

    Attributes
    ----------
    link_ : Link
        The map from the sum of trees to the mean outcome.
    treated_fraction_ : float
        The value at which the treatment is centered.
    shared_posterior_ : TreePosterior
        The shared baseline and effect.
    experiment_posteriors_ : list of TreePosterior
        The baseline and effect specific to each experiment. Empty unless `hierarchical`.
    experiment_scales_ : ndarray of shape (6,) or (0,)
        The posterior median scale of each experiment-specific term, which `adapt` keeps fixed.
    propensity_models_ : list of BARTPropensity or None
        The propensity model of each experiment.
    """

    baseline_trees: int = 100
    effect_trees: int = 50
    own_trees: int = 25
    large_trees: int = 5
    baseline_scale: float = 1.0
    effect_scale: float = 0.5
    own_scale: float = 0.5
    alpha: float = 0.95
    beta: float = 1.5
    sparsity: float | None = 4.0
    nu: float = 3.0
    q: float = 0.9
    cuts: int = 64
    propensity: bool = True
    burn_in: int = 400
    draws: int = 250
    thin: int = 2
    chains: int = 2
    hierarchical: bool = False
    seed: int = 0

    parameter_constraints: ClassVar = {
        "baseline_trees": "integer >= 1 <= 10000",
        "effect_trees": "integer >= 1 <= 10000",
        "own_trees": "integer >= 1 <= 1000",
        "large_trees": "integer >= 1 <= 1000",
        "baseline_scale": "number >= 0.001 <= 1000",
        "effect_scale": "number >= 0.001 <= 1000",
        "own_scale": "number >= 0.001 <= 1000",
        "alpha": "number > 0 < 1",
        "beta": "number >= 0",
        "sparsity": "number >= 0.01 or null",
        "nu": "number >= 0.1",
        "q": "number > 0 < 1",
        "cuts": "integer >= 1 <= 255",
        "propensity": "boolean",
        "burn_in": "integer >= 0 <= 10000000",
        "draws": "integer >= 1 <= 1000000",
        "thin": "integer >= 1 <= 100000",
        "chains": "integer >= 1 <= 256",
    }
    storage_schema = StorageSchema(
        "learner/bcf",
        1,
        params=(
            "baseline_trees",
            "effect_trees",
            "own_trees",
            "large_trees",
            "baseline_scale",
            "effect_scale",
            "own_scale",
            "alpha",
            "beta",
            "sparsity",
            "nu",
            "q",
            "cuts",
            "propensity",
            "burn_in",
            "draws",
            "thin",
            "chains",
            "hierarchical",
            "seed",
        ),
        state={"treated_fraction": "treated_fraction_", "experiment_scales": "experiment_scales_"},
        children={
            "link": "link_",
            "shared_posterior": "shared_posterior_",
            "experiment_posteriors": "experiment_posteriors_",
            "propensity_models": "propensity_models_",
        },
    )

    def get_tags(self) -> EstimatorTags:
        """Declare posterior intervals, and `adapt` if `hierarchical`."""
        return EstimatorTags(
            transfers=("hierarchical", "none", "pooled") if self.hierarchical else ("none", "pooled", "hierarchical"),
            interval_method="posterior",
            supports_adapt=self.hierarchical,
        )

    def fit(self, data: ExperimentData) -> Self:
        """Sample the shared and the experiment-specific forests jointly."""
        require_both_arms(data)
        self.link_ = _fit_link(data)
        self.treated_fraction_ = float(data.w.mean())
        self.propensity_models_ = self._fit_propensity_models(data)
        # A continuous outcome's baseline cancels in the effect, and is stored only for `adapt`.
        store_baseline = self.link_.is_probit or self.hierarchical
        shared_terms = self._make_terms(data, self.baseline_trees, self.effect_trees, 1, store_baseline)
        experiment_terms = self._make_experiment_terms(data) if self.hierarchical else []
        terms = [*shared_terms, *experiment_terms]
        posterior = self._sample_posterior(data, self.propensity_models_, terms, self.link_.offset)

        self.shared_posterior_ = posterior.merge_forests(_group_forests(shared_terms))
        self.experiment_scales_ = np.median(posterior.forest_scales[:, len(shared_terms) :], axis=0)
        self.experiment_posteriors_ = []
        if self.hierarchical:
            for experiment_index in range(data.experiment_count):
                groups = _group_forests(experiment_terms, len(shared_terms) + experiment_index, data.experiment_count)
                self.experiment_posteriors_.append(posterior.merge_forests(groups))
        return self

    def adapt(self, data: ExperimentData) -> "BayesianCausalForest":
        """Sample each new experiment's specific forests conditional on the shared draws, which are not updated."""
        if not self.hierarchical:
            raise CatebenchError("learner=bcf adapts to a new experiment only with transfer=hierarchical")
        if self.link_.is_probit and not data.has_binary_outcome:
            raise CatebenchError("the earlier experiments' outcome was 0 or 1, and the new one's is not")
        if self.link_.scale == 0:
            raise CatebenchError("the earlier experiments' outcome never varied, so there is nothing to transfer")
        terms = [
            replace(term, scale=scale, learn_scale=False)
            for term, scale in zip(self._make_experiment_terms(data), self.experiment_scales_, strict=True)
        ]
        adapted = copy(self)
        adapted.propensity_models_ = self._fit_propensity_models(data)
        adapted.experiment_posteriors_ = []
        for experiment_index, propensity_model in enumerate(adapted.propensity_models_):
            target = data.select_experiment(experiment_index)
            bins = self.shared_posterior_.compute_bins(append_propensity(target.x, propensity_model))
            offset = partial(self._compute_shared_mean, bins, target.w)
            posterior = self._sample_posterior(target, [propensity_model], terms, offset)
            adapted.experiment_posteriors_.append(posterior.merge_forests(_group_forests(terms)))
        return adapted

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the posterior mean effect, of shape (row_count,)."""
        return self._apply_per_experiment(compute_posterior_mean, x, experiment)

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the central ``1 - alpha`` posterior interval of each row's effect."""
        lower, upper = self._apply_per_experiment(partial(compute_posterior_interval, alpha=alpha), x, experiment, 2)
        return lower, upper

    def sample_effects(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return joint posterior draws of the effect, of shape (chains * draws, row_count)."""
        return self._apply_per_experiment(map_row_blocks, x, experiment, self.shared_posterior_.draw_count)

    def _apply_per_experiment(
        self,
        summarize: Callable[[DrawFunction, np.ndarray], Any],
        x: np.ndarray,
        experiment: np.ndarray,
        *leading_shape: int,
    ) -> np.ndarray:
        results = np.empty((*leading_shape, len(x)))
        for experiment_index in np.unique(experiment):
            mask = experiment == experiment_index
            results[..., mask] = summarize(partial(self._compute_effect_draws, experiment_index), x[mask])
        return results

    def _compute_effect_draws(self, experiment_index: int, x: np.ndarray) -> np.ndarray:
        if self.link_.is_probit:  # only the baseline splits on the propensity
            x = append_propensity(x, self.propensity_models_[experiment_index])
        posteriors = [self.shared_posterior_]
        if self.experiment_posteriors_:
            posteriors.append(self.experiment_posteriors_[experiment_index])
        binned = [(posterior, posterior.compute_bins(x)) for posterior in posteriors]
        effect = np.sum([posterior.sum_forest(bins, len(x), EFFECT_FOREST) for posterior, bins in binned], axis=0)
        if not self.link_.is_probit:
            return np.float64(self.link_.scale) * effect
        baseline = sum(posterior.sum_forest(bins, len(x), BASELINE_FOREST) for posterior, bins in binned)
        control_sum = baseline - self.treated_fraction_ * effect
        return self.link_.compute_difference(control_sum + effect, control_sum)

    def _make_terms(
        self, data: ExperimentData, baseline_trees: int, effect_trees: int, scale_factor: float, store_baseline: bool
    ) -> list[ForestPrior]:
        """Return the three terms of the baseline, then those of the effect."""
        baseline_intercept = ForestPrior(1, scale_factor * self.baseline_scale, learn_scale=True, stored=store_baseline)
        effect_intercept = ForestPrior(
            1, scale_factor * self.effect_scale, column_count=data.x.shape[1], learn_scale=True, uses_multiplier=True
        )
        terms = []
        for intercept, tree_count in ((baseline_intercept, baseline_trees), (effect_intercept, effect_trees)):
            forest = replace(intercept, tree_count=tree_count, alpha=self.alpha, beta=self.beta, sparsity=self.sparsity)
            terms += [intercept, forest, replace(forest, tree_count=self.large_trees)]
        return terms

    def _make_experiment_terms(self, data: ExperimentData) -> list[ForestPrior]:
        terms = self._make_terms(data, 2 * self.own_trees, self.own_trees, self.own_scale, self.link_.is_probit)
        return [replace(term, per_experiment=True) for term in terms]

    def _fit_propensity_models(self, data: ExperimentData) -> list[BARTPropensity | None]:
        if not self.propensity:
            return [None] * data.experiment_count
        return map_in_threads(
            lambda experiment_index: BARTPropensity.fit(data.select_experiment(experiment_index), self.seed),
            range(data.experiment_count),
        )

    def _sample_posterior(
        self,
        data: ExperimentData,
        propensity_models: list[BARTPropensity | None],
        terms: list[ForestPrior],
        offset: float | OffsetFunction,
    ) -> TreePosterior:
        column_count = data.x.shape[1] + 1 if self.propensity else data.x.shape[1]
        x = np.empty((len(data), column_count), np.float32)
        for row_indices, propensity_model in zip(data.experiment_rows, propensity_models, strict=True):
            x[row_indices] = append_propensity(data.x[row_indices], propensity_model)
        target = self.link_.transform_outcome(data.y)
        # Centering the treatment makes the baseline and the effect nearly independent, so the chain mixes.
        centered_treatment = data.w - self.treated_fraction_
        return TreePosterior.sample(
            TrainingData(x, target, self.link_.is_probit, data.experiment, centered_treatment, data.cluster),
            terms,
            NoisePrior(self.nu, self.q),
            self.cuts,
            SamplingSchedule(self.burn_in, self.draws, self.chains, self.thin),
            make_chain_seed(data, self.seed, streams.BCF_CHAIN),
            offset,
            phase="bcf",
        )

    def _compute_shared_mean(self, bins: np.ndarray, w: np.ndarray, draw_index: int) -> np.ndarray:
        draw_indices = range(draw_index, draw_index + 1)
        baseline = self.shared_posterior_.sum_forest(bins, len(w), BASELINE_FOREST, draw_indices)[0]
        effect = self.shared_posterior_.sum_forest(bins, len(w), EFFECT_FOREST, draw_indices)[0]
        return self.link_.offset + baseline + (w - self.treated_fraction_) * effect


def _fit_link(data: ExperimentData) -> Link:
    if data.has_binary_outcome:
        return Link.fit_probit(data.y)
    within_squares = sum(len(row_indices) * data.y[row_indices].var() for row_indices in data.experiment_rows)
    # The lower bound keeps differences between experiments within the precision of float32.
    scale = max(np.sqrt(within_squares / len(data)), 1e-3 * data.y.std())
    return Link(is_probit=False, center=float(data.y.mean()), scale=float(scale))


def _group_forests(terms: list[ForestPrior], first_index: int = 0, stride: int = 1) -> list[list[int]]:
    """Return the baseline's forest indices and the effect's. Term ``i`` has index ``first_index + stride * i``."""
    groups: list[list[int]] = [[], []]
    for term_index, term in enumerate(terms):
        groups[EFFECT_FOREST if term.uses_multiplier else BASELINE_FOREST].append(first_index + stride * term_index)
    return groups
