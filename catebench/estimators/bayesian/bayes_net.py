"""``learner=bayes_net``: a Bayesian last layer on a network's features."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from catebench.core.data import ExperimentData, sample_indices
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.bayesian.cluster_features import compute_cluster_features, fit_cluster_tree
from catebench.estimators.bayesian.features import BASELINE_LOADING, FeatureGroup, make_effect_loading
from catebench.estimators.bayesian.regression import STORED_STATE, BayesianFeatureRegression
from catebench.estimators.neural.trunk import compute_trunk_features, train_trunk

MAX_SAMPLE_ROWS = 3000  # from which the axes and the clusters are estimated


@dataclass(eq=False)
class BayesianLastLayer(BayesianFeatureRegression):
    """A Bayesian regression on a network's last hidden layer, after ALPaCA (Harrison, Sharma and Pavone 2018).

    One trunk is trained with one head per experiment and arm. Those heads then only determine the axes along which the
    regression learns its prior.

    Parameters
    ----------
    steps : int
        The number of Adam steps.
    features : int
        The number of axes of the trunk's output that are retained.
    kinds : int
        The number of image clusters, whose memberships are additional features. Ignored for tables.
    noise, preserve_mean, hierarchical, seed
        As in `BayesianFeatureRegression`.

    Attributes
    ----------
    trunk_ : dict or None
        The result of `train_trunk`, or None if every column is constant.
    feature_center_ : ndarray of shape (trunk_feature_count,)
        The mean output of the trunk.
    feature_axes_ : ndarray of shape (trunk_feature_count, axis_count)
        Maps centered outputs to whitened features.
    clusters_ : ClusterTree or None
        The image clusters.
    """

    steps: int = 500
    features: int = 24
    kinds: int = 24

    parameter_constraints: ClassVar = {
        **BayesianFeatureRegression.parameter_constraints,
        "steps": "integer >= 1",
        "features": "integer >= 1",
        "kinds": "integer >= 2 <= 500",
    }
    storage_schema = StorageSchema(
        "learner/bayes_net",
        1,
        params=("steps", "features", "kinds", "noise", "preserve_mean", "hierarchical", "seed"),
        state={
            **STORED_STATE,
            "trunk": "trunk_",
            "clusters": "clusters_",
            "feature_center": "feature_center_",
            "feature_axes": "feature_axes_",
        },
    )

    def get_tags(self) -> EstimatorTags:
        """Also accept images."""
        return replace(super().get_tags(), input_types=("table", "images"))

    def _fit_features(self, data: ExperimentData) -> None:
        self.trunk_ = None
        self.clusters_ = None
        self.feature_center_: np.ndarray = np.empty(0)
        self.feature_axes_: np.ndarray = np.empty(0)
        data = replace(data, x=self._preprocess(data.x), y=self._create_likelihood(data).y)
        if not data.x.size:  # every column is constant
            return
        self.trunk_, head_weights = train_trunk(data, self.seed, self.steps)
        z = data.x[sample_indices(len(data), MAX_SAMPLE_ROWS, self.seed)]
        trunk_features = compute_trunk_features(self.trunk_, z).astype(np.float64)
        self.feature_center_ = trunk_features.mean(axis=0)
        centered = trunk_features - self.feature_center_
        self.feature_axes_ = _compute_whitening_axes(centered, head_weights)[:, : self.features]
        if data.input_type == "images":
            self.clusters_ = fit_cluster_tree(centered, head_weights, self.kinds)

    def _compute_features(self, z: np.ndarray) -> list[FeatureGroup]:
        if self.trunk_ is None:
            return []
        centered = compute_trunk_features(self.trunk_, z) - self.feature_center_
        effect_loading = make_effect_loading(self.treated_fraction_)
        whitened = centered @ self.feature_axes_
        axis_count = whitened.shape[1]
        groups = [
            FeatureGroup(whitened, loading, block_indices=np.arange(axis_count), random_effect_count=axis_count)
            for loading in (BASELINE_LOADING, effect_loading)
        ]
        if self.clusters_ is not None:
            branches = compute_cluster_features(self.clusters_, centered)
            branch_count = branches.shape[1]
            groups += [
                FeatureGroup(branches, BASELINE_LOADING, np.arange(branch_count), random_effect_count=branch_count),
                # A single block: a cluster that mixes two classes would otherwise get an extreme variance.
                FeatureGroup(branches, effect_loading, random_effect_count=branch_count),
            ]
        return groups


def _compute_whitening_axes(centered: np.ndarray, head_weights: np.ndarray) -> np.ndarray:
    """Compute the map to whitened features, ordered by their importance to the heads and then by their variance."""
    _, singular_values, axes = np.linalg.svd(centered / np.sqrt(len(centered)), full_matrices=False)
    whitened_heads = head_weights @ axes.T * singular_values
    head_importance = whitened_heads.T @ whitened_heads / max(np.square(whitened_heads).sum(), 1e-12)
    variance_importance = 1e-3 * np.diag(singular_values**2) / max(singular_values[0] ** 2, 1e-12)
    rotation = np.linalg.eigh(head_importance + variance_importance)[1][:, ::-1]
    return axes.T / (singular_values + 0.02 * singular_values[0] + 1e-9) @ rotation
