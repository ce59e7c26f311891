"""Systematic and stratified sampling of rows with unequal probabilities, in one pass."""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.distances.cluster_sums import LabeledRows
from bregma.runtime.jit import kernel

_OFFSET_COUNT = 1021


def sample_rows(
    labeled_rows: LabeledRows,
    divergences: FloatArray,
    loss_rate: float,
    weight_rates: FloatArray,
    order: IndexArray | None,
    seed: int,
) -> tuple[IndexArray, FloatArray]:
    """Sample rows with probability w·(divergence·loss_rate + weight_rates[label]).

    Return their indices and importance weights. One row is sampled per unit of cumulative
    probability, which covers the space evenly if `order` is spatial. Without `order`, each unit has
    its own random offset, so that periodic rows cannot bias the sample.
    """
    rng, row_count = np.random.default_rng(seed), len(divergences)
    offsets = rng.random(_OFFSET_COUNT if order is None else 1)
    # Pages that are never written cost nothing.
    sampled_rows, weights = np.empty(row_count, np.int64), np.empty(row_count)
    sample_count = _sample_systematically(
        labeled_rows.weights,
        labeled_rows.labels,
        divergences,
        float(loss_rate),
        weight_rates,
        sampled_rows[:0] if order is None else order,
        offsets,
        sampled_rows,
        weights,
    )
    return sampled_rows[:sample_count], weights[:sample_count].copy()


@kernel
def _sample_systematically(
    weights: FloatArray,
    labels: LabelArray,
    divergences: FloatArray,
    loss_rate: float,
    weight_rates: FloatArray,
    order: IndexArray,
    offsets: FloatArray,
    sampled_rows: IndexArray,
    new_weights: FloatArray,
) -> int:
    sample_count, draw_count, cumulative_probability, threshold = 0, 0, 0.0, offsets[0]
    for position in range(len(weights)):
        row = order[position] if len(order) else position
        probability = weights[row] * (divergences[row] * loss_rate + weight_rates[labels[row]])
        if not probability < 1:
            sampled_rows[sample_count], new_weights[sample_count] = row, weights[row]
            sample_count += 1
            continue
        cumulative_probability += probability
        if cumulative_probability > threshold:
            hit_count = 0
            while cumulative_probability > threshold:
                hit_count, draw_count = hit_count + 1, draw_count + 1
                threshold = draw_count + offsets[draw_count % len(offsets)]
            sampled_rows[sample_count], new_weights[sample_count] = (
                row,
                hit_count * weights[row] / probability,
            )
            sample_count += 1
    return sample_count
