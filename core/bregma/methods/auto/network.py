"""Perceptrons with one hidden layer, whose weights are fitted to simulated data."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.methods.auto.linear_algebra import compute_dot_product
from bregma.runtime.jit import subroutine


class Network(NamedTuple):
    """Weights of `relu(features @ hidden_weights.T + hidden_biases) @ output_weights`.

    Features are first clipped to `bounds`, of shape (2, feature_count): the range seen in training.
    """

    bounds: FloatArray
    hidden_weights: FloatArray
    hidden_biases: FloatArray
    output_weights: FloatArray


def get_weights_path(name: str) -> Path:
    """Return the file of the network `name`, which `python -m training` writes."""
    return Path(__file__).with_name(f"{name}_network.npz")


@cache
def load_network(name: str) -> Network:
    """Read the network `name`: "pair" or "ranking"."""
    with np.load(get_weights_path(name)) as arrays:
        return Network(
            *(np.array(arrays[field], np.float64, order="C") for field in Network._fields)
        )


def compute_logits(network: Network, features: FloatArray) -> FloatArray:
    """Evaluate `network` on `features`, of shape (example_count, feature_count)."""
    hidden = features.clip(*network.bounds) @ network.hidden_weights.T + network.hidden_biases
    return np.asarray(np.maximum(hidden, 0) @ network.output_weights)


@subroutine
def compute_logit(network: Network, features: FloatArray) -> float:
    """Evaluate `network` on one example, clipping `features` in place."""
    bounds = network.bounds
    for index in range(len(features)):
        features[index] = min(max(features[index], bounds[0, index]), bounds[1, index])
    logit = 0.0
    for unit in range(len(network.output_weights)):
        activation = compute_dot_product(features, network.hidden_weights[unit])
        logit += max(activation + network.hidden_biases[unit], 0.0) * network.output_weights[unit]
    return logit
