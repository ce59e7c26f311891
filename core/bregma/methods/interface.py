"""The interface between the driver and a method.

The package of a registered method has a module `method` with the members of `MethodModule`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.errors import Notice
from bregma.limits import Limits
from bregma.metrics.k_selection import ClusterTendency, KScore, get_default_k_max
from bregma.options.common import DistanceOptions, FeatureOptions
from bregma.options.methods import METHODS
from bregma.options.operations import ClusterOptions
from bregma.preprocessing.preprocessed_data import PreprocessedData
from bregma.results.partition import Partition
from bregma.results.predictor import Predictor
from bregma.results.tree import Tree

DISTANCE_OPTIONS = DistanceOptions.model_fields.keys() - FeatureOptions.model_fields.keys()


@dataclass(frozen=True)
class FitRequest:
    """Preprocessed rows and validated options, for the method named `method`."""

    method: str
    data: PreprocessedData
    options: ClusterOptions
    distance: str
    max_k: int
    """The largest k that the options allow: `k`, or else `k_max` or its default."""
    limits: Limits
    check_k: Callable[[int], None] | None = None
    """For a k that only the fit reveals: raises if so many clusters exceed `limits`."""

    def get_arguments(self) -> dict[str, Any]:
        """Return the method's and the distance's options that were set, as keyword arguments."""
        arguments = self.options.get_set_values(
            METHODS[self.method].model_fields.keys() | DISTANCE_OPTIONS
        )
        row_count = self.data.row_count
        default_k_max = min(get_default_k_max(row_count, self.options.k_min), row_count)
        if self.selects_k and self.max_k < default_k_max:  # The limits lowered the default.
            arguments.setdefault("k_max", max(self.max_k, self.options.k_min or 1))
        return arguments

    @property
    def selects_k(self) -> bool:
        """Whether the method selects k from `k_min` to `k_max`."""
        return (
            "k_max" in METHODS[self.method].model_fields and not self.options.fixes_cluster_count()
        )

    def includes(self, extra: str) -> bool:
        return extra in (self.options.include or ())


@dataclass(frozen=True)
class FitResult:
    """A method's result, with one label for each retained row. The label -1 marks noise."""

    labels: LabelArray
    sizes: IndexArray
    partition: Partition | None
    """The centers and metrics of the rows that are not noise. Precomputed distances have none."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The response fields that are particular to the method."""
    extras: dict[str, Any] = field(default_factory=dict)
    """The values of those of the method's extras that were requested."""
    k_scores: Sequence[KScore] = ()
    notices: Sequence[Notice] = ()
    tree: Tree | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    """The scores that are particular to the method."""
    build_predictor: Callable[[], Predictor] | None = None
    """Replaces the partition's predictor. It must be picklable, as a `functools.partial` is."""
    cluster_tendency: ClusterTendency | None = None
    """The evidence for more than one cluster, if the method selected k."""


class MethodModule(Protocol):
    WARMUP_STEPS: Sequence[Callable[[], object]]
    """Small independent fits that together compile all of the method's kernels."""

    def estimate_memory(self, request: FitRequest) -> int:
        """Return the peak bytes of `fit`, with its input. Raise if the request cannot be run."""

    def fit(self, request: FitRequest) -> FitResult: ...


@cache
def load_method(name: str) -> MethodModule:
    """Import the implementation of the registered method `name`."""
    return cast(MethodModule, import_module(f"bregma.methods.{name}.method"))


def generate_noise(row_count: int, column_count: int) -> FloatArray:
    """Return fixed uniform rows, for warm-up steps."""
    return np.random.default_rng(0).random((row_count, column_count))
