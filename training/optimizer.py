"""Fits a `Network` by Adam."""

from collections.abc import Callable

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.auto.network import Network

type LossGradient = Callable[[FloatArray, IndexArray], FloatArray]
"""Maps the logits of a batch, and its indices in the examples, to the loss's gradient in them."""


def fit_network(
    features: FloatArray,
    compute_gradient: LossGradient,
    *,
    unit_count: int,
    step_count: int,
    batch_size: int,
    weight_decay: float,
    seed: int = 0,
) -> Network:
    """Fit a network to `features`, of shape (example_count, ..., feature_count)."""
    rng, feature_count = np.random.default_rng(seed), features.shape[-1]
    flat = features.reshape(-1, feature_count)
    flat = flat[:: len(flat) // 100_000 + 1]
    bounds = np.quantile(flat, [0.0005, 0.9995], axis=0)
    means, scales = flat.mean(axis=0), flat.clip(*bounds).std(axis=0) + 1e-3
    inputs = ((features.clip(*bounds) - means) / scales).astype(np.float32)
    parameters = [
        rng.normal(0, feature_count**-0.5, (feature_count, unit_count)).astype(np.float32),
        np.zeros(unit_count, np.float32),
        rng.normal(0, unit_count**-0.5, unit_count).astype(np.float32),
    ]
    moments = [(np.zeros_like(values), np.zeros_like(values)) for values in parameters]
    weights, biases, output_weights = parameters
    for step in range(step_count):
        indices = rng.integers(len(inputs), size=batch_size)
        batch = inputs[indices].reshape(-1, feature_count)
        hidden = np.maximum(batch @ weights + biases, 0)
        logits = (hidden @ output_weights).reshape(batch_size, *features.shape[1:-1]).clip(-30, 30)
        errors = compute_gradient(logits, indices).astype(np.float32).ravel() / batch_size
        hidden_errors = np.outer(errors, output_weights) * (hidden > 0)
        gradients = batch.T @ hidden_errors, hidden_errors.sum(axis=0), errors @ hidden
        rate = 0.01 * min((step + 1) / 100, 1 - step / step_count)
        for values, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            values -= rate * (mean / (np.sqrt(square) + 1e-8) + weight_decay * values)
    hidden_weights = np.ascontiguousarray(weights.T / scales)
    return Network(
        bounds, hidden_weights, biases - hidden_weights @ means, output_weights.astype(float)
    )
