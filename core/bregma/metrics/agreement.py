"""Agreement between two labelings, invariant to permutations of the labels."""

from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray


@dataclass(frozen=True)
class Agreement:
    """Agreement of labels with reference labels. Both scores are 1 for equal partitions.

    Attributes
    ----------
    adjusted_rand : float
        The Rand index, adjusted for chance.
    normalized_mutual_information : float
        The mutual information divided by the mean of the two entropies.
    """

    adjusted_rand: float
    normalized_mutual_information: float


def measure_agreement(labels: LabelArray, reference: LabelArray, weights: FloatArray) -> Agreement:
    """Compute `Agreement` from a sparse contingency table. Labels are ≥ 0 and `weights` > 0."""
    weights = convert_weights_to_counts(weights)
    _, cell_indices = np.unique(
        labels.astype(np.int64) * (int(reference.max()) + 1) + reference, return_inverse=True
    )
    cell_weights, label_weights, reference_weights = (
        _sum_group_weights(groups, weights) for groups in (cell_indices, labels, reference)
    )
    if len(cell_weights) == len(label_weights) == len(reference_weights):
        return Agreement(1.0, 1.0)
    total_weight = weights.sum()
    shared_pairs, label_pairs, reference_pairs = (
        group_weights @ (group_weights - 1) / 2
        for group_weights in (cell_weights, label_weights, reference_weights)
    )
    total_pairs = total_weight * (total_weight - 1) / 2
    denominator = label_pairs * (total_pairs - reference_pairs) + reference_pairs * (
        total_pairs - label_pairs
    )
    adjusted_rand = (
        2 * (shared_pairs * total_pairs - label_pairs * reference_pairs) / denominator
        if denominator
        else 0.0
    )
    joint_entropy, label_entropy, reference_entropy = map(
        _compute_entropy, (cell_weights, label_weights, reference_weights)
    )
    mutual_information = (
        max(label_entropy + reference_entropy - joint_entropy, 0.0)
        if min(len(label_weights), len(reference_weights)) > 1
        else 0.0
    )
    return Agreement(
        float(adjusted_rand),
        min(2 * mutual_information / (label_entropy + reference_entropy), 1.0)
        if mutual_information
        else 0.0,
    )


def convert_weights_to_counts(weights: FloatArray) -> FloatArray:
    """Convert positive `weights` to counts. If any is below 1, the minimum is scaled to 1."""
    return weights / min(float(weights.min()), 1.0)


def _compute_entropy(group_weights: FloatArray) -> float:
    return float(group_weights @ np.log(group_weights.sum() / group_weights) / group_weights.sum())


def _sum_group_weights(groups: LabelArray | IndexArray, weights: FloatArray) -> FloatArray:
    group_weights = np.bincount(groups, weights).astype(np.float64)
    return group_weights[group_weights > 0]
