"""Features from a hierarchical clustering of images by the predictions of a network's heads.

Images of one class still differ in their trunk features, and a linear regression passes that variation on as error.
Cluster membership does not. There is one feature per branch of the dendrogram, and scaling it by the branch's length
makes the prior a Brownian motion along the tree.
"""

from typing import TypedDict

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.special import softmax

# At 0, the heads' leading direction alone separates the clusters. At 1, noise does.
WHITENING_EXPONENT = 0.55


class ClusterTree(TypedDict):
    """A softmax classifier of clusters, and each cluster's path through the dendrogram. The keys are stored.

    Attributes
    ----------
    weights : ndarray of shape (trunk_feature_count, cluster_count)
    biases : ndarray of shape (cluster_count,)
    branch_features : ndarray of shape (cluster_count, branch_count)
        The square root of the branch's relative length if the cluster descends from it, and 0 otherwise.
    """

    weights: np.ndarray
    biases: np.ndarray
    branch_features: np.ndarray


def fit_cluster_tree(trunk_features: np.ndarray, head_weights: np.ndarray, max_cluster_count: int) -> ClusterTree:
    """Cluster rows by Ward's method on their partly whitened head predictions.

    Parameters
    ----------
    trunk_features : ndarray of shape (row_count, trunk_feature_count)
        Centered outputs of the trunk.
    head_weights : ndarray of shape (head_count, trunk_feature_count)
        The linear heads.
    max_cluster_count : int
        The number of clusters, if there are that many rows.
    """
    _, singular_values, axes = np.linalg.svd(trunk_features @ head_weights.T, full_matrices=False)
    whitening_scales = (singular_values / (singular_values[0] or 1) + 1e-3) ** WHITENING_EXPONENT
    embedding = head_weights.T @ axes.T / whitening_scales
    points = trunk_features @ embedding
    row_count = len(points)

    # Nodes are numbered as by SciPy: the rows, then the merges. The tree consists of the last merges.
    merges = linkage(points, "ward")
    heights = np.append(np.zeros(row_count), merges[:, 2])
    first_internal_node = 2 * row_count - min(max_cluster_count, row_count)
    node_rows = [[row] for row in range(row_count)]
    parents: dict[int, int] = {}
    for node, (left, right) in enumerate(merges[:, :2].astype(int).tolist(), row_count):
        node_rows.append(node_rows[left] + node_rows[right])
        if node >= first_internal_node:
            parents[left] = node
            parents[right] = node
    clusters = [node_rows[node] for node in parents if node < first_internal_node]
    is_descendant = np.array([[rows[0] in node_rows[node] for node in parents] for rows in clusters])
    branch_lengths = np.array([heights[parent] - heights[node] for node, parent in parents.items()])

    centroids = np.array([points[rows].mean(axis=0) for rows in clusters])
    inertia = sum(np.square(points[rows] - centroid).sum() for rows, centroid in zip(clusters, centroids, strict=True))
    temperature = max(inertia / row_count / 2, 1e-6)
    return ClusterTree(
        weights=2 * embedding @ centroids.T / temperature,
        biases=-np.square(centroids).sum(axis=1) / temperature,
        branch_features=np.where(is_descendant, np.sqrt(branch_lengths / (branch_lengths.max() or 1)), 0),
    )


def compute_cluster_features(tree: ClusterTree, trunk_features: np.ndarray) -> np.ndarray:
    """Compute the features of shape (row_count, branch_count) from centered `trunk_features`."""
    return softmax(trunk_features @ tree["weights"] + tree["biases"], axis=1) @ tree["branch_features"]
