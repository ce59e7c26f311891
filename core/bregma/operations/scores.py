"""The response fields that describe clusters, shared by `/cluster` and `/evaluate`."""

import math
from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregma.data.arrays import IndexArray, convert_to_dense, validate_weights
from bregma.data.formats import Condensed
from bregma.distances.spherical import convert_to_coordinates, embed_coordinates
from bregma.errors import InputError, Notice
from bregma.evaluation import pair_scores
from bregma.metrics.agreement import measure_agreement
from bregma.metrics.labels import encode_labels
from bregma.options.common import ScoringOptions
from bregma.options.methods import EXTRAS_NEEDING_ROWS
from bregma.preprocessing.features import Classes, Features
from bregma.preprocessing.preprocessed_data import PreprocessedData
from bregma.results.partition import Partition

_INFINITY_CAUSES = {
    "row_distances": (
        "under kl a row is infinitely far from a center that is zero where it is not, or the "
        "model has no clusters"
    ),
    "csm_matrix": "a pair of clusters has no spread, or a cluster no weight",
    "k_scores": "the clusters have no spread, or k is 1 or the number of rows",
    "center_shifts": "under kl a new center is positive where the old one is zero",
    "history": "under kl a row was infinitely far from every center",
    "metrics": "the value overflows, or under kl a row is infinitely far from its center",
}
_DISTORTIONS = ("distortion", "cluster_distortions", "total_distortion", "between_distortion")
_TRACES = ("within_trace", "between_trace", "total_trace")
_SEPARATIONS = ("csm", "calinski_harabasz", "davies_bouldin")


@dataclass(frozen=True)
class Scoring:
    """The scores that a request selects, and the data on which they are computed."""

    data: PreprocessedData
    options: ScoringOptions
    include: Collection[str]
    distance: str
    reference: IndexArray | None
    """The true class of each retained row; -1 for none."""

    @classmethod
    def from_options(
        cls,
        data: PreprocessedData,
        options: ScoringOptions,
        include: Collection[str],
        distance: str,
    ) -> Scoring:
        for extra in include:
            if extra in EXTRAS_NEEDING_ROWS and isinstance(data.values, Condensed):
                detail = f"include={extra} needs rows; distances take silhouette and pairwise."
                raise InputError("inapplicable_option", detail)
        classes = get_input_classes(data.features, options, "reference_labels", "reference_column")
        reference = None if classes is None else data.select_retained(classes.codes)
        return cls(data, options, include, distance, reference)

    def excludes(self, field: str) -> bool:
        """Return whether `exclude` names the response field `field`."""
        return field in (getattr(self.options, "exclude", None) or ())

    def get_distance_arguments(self) -> dict[str, Any]:
        """Return the distance options and weights, as arguments of `evaluate` and `pair_scores`."""
        names = ("distance", "p", "alpha", "precision", "smoothing")
        return self.options.get_set_values(names) | {"weights": self.data.weights}

    def compute_fields(
        self,
        labels: NDArray[Any],
        partition: Partition | None,
        notices: list[Notice],
        has_distortion: bool = False,
    ) -> dict[str, Any]:
        """Return the fields `centers`, `metrics` and `csm_matrix`, and append to `notices`.

        With `has_distortion`, the method supplies the distortion, so no notice calls it null.
        """
        metrics: dict[str, Any] = dict.fromkeys((*_DISTORTIONS, "scatter", *_SEPARATIONS))
        fields: dict[str, Any] = {}
        if partition is None and not self.excludes("metrics"):
            cause = "The result has no centers" if labels.max() >= 0 else "Every row is noise"
            notices.append(
                Notice("undefined_score", f"{cause}, so the scores built on centers are null.")
            )
        if partition is not None:
            if self.distance == "haversine" and not self.excludes("centers"):
                data = self.data.exclude_noise(labels)
                vectors = embed_coordinates(convert_to_dense(data.rows))
                means = data.compute_cluster_means(vectors, partition.labels)
                fields["centers"] = convert_to_coordinates(means)
            elif not self.excludes("centers"):
                fields["centers"] = self.data.exclude_noise(labels).unscale_centers(
                    partition.centers,
                    partition.labels,
                    self.options.smoothing or 0,
                    are_directions=self.distance == "cosine",
                )
                if (count := len(fields["centers"])) < partition.k:
                    # Mixture components without rows have no mean of unscaled rows.
                    exemplars = self.data.unscaled_rows[partition.exemplars()[count:]]
                    fields["centers"] = np.vstack([fields["centers"], convert_to_dense(exemplars)])
            if not self.excludes("metrics"):
                metrics |= self._compute_center_scores(partition, notices, has_distortion)
            if "csm_matrix" in self.include:
                fields["csm_matrix"] = partition.csm_matrix()
                notices += build_infinity_notices("csm_matrix", fields["csm_matrix"])
        if labels.max() < 0:
            return {"metrics": metrics}
        if "silhouette" in self.include or "pairwise" in self.include:
            metrics |= self._compute_pair_scores(labels, notices)
        if self.reference is not None:
            metrics |= self._compute_agreement(labels, self.reference)
        return fields | {"metrics": metrics}

    def _compute_center_scores(
        self, partition: Partition, notices: list[Notice], has_distortion: bool
    ) -> dict[str, Any]:
        distortion, scatter = partition.distortion, partition.scatter
        traces = {name: getattr(scatter, name) for name in _TRACES}
        if "scatter_matrices" in self.include:
            traces |= vars(partition.scatter_matrices())
        separation = partition.separation
        notices += separation.notices
        scores = {"scatter": traces} | {name: getattr(separation, name) for name in _SEPARATIONS}
        if has_distortion:
            return scores
        if distortion is None:
            message = (
                f"The distortions are null, as {self.distance} has none; include=pairwise serves."
            )
            notices.append(Notice("undefined_score", message))
            return scores
        if not math.isfinite(
            distortion_sum := distortion.within + distortion.total + distortion.between
        ):
            notices += build_infinity_notices("metrics", distortion_sum)
        values = (distortion.within, distortion.per_cluster, distortion.total, distortion.between)
        return scores | dict(zip(_DISTORTIONS, values, strict=True))

    def _compute_pair_scores(self, labels: NDArray[Any], notices: list[Notice]) -> dict[str, Any]:
        scores = pair_scores(
            self.data.items,
            labels,
            silhouette="silhouette" in self.include,
            pairwise="pairwise" in self.include,
            seed=self.options.seed,
            **self.get_distance_arguments(),
        )
        notices += scores.notices
        names = ["silhouette"] if "silhouette" in self.include else []
        names += ["silhouette_sample"] if scores.silhouette_sample else []
        if "pairwise" in self.include:
            names += ["pairwise_distortion", "closest_pair_distortion"]
        return {name: getattr(scores, name) for name in names}

    def _compute_agreement(self, labels: NDArray[Any], reference: IndexArray) -> dict[str, Any]:
        weights = validate_weights(self.data.weights, len(labels))
        is_compared = (labels >= 0) & (reference >= 0) & (weights > 0)
        if not is_compared.any():
            raise InputError("bad_labels", "No row has both a label and a reference label.")
        return vars(
            measure_agreement(
                labels[is_compared].astype(np.int32),
                reference[is_compared].astype(np.int32),
                weights[is_compared],
            )
        )


def get_input_classes(
    features: Features, options: ScoringOptions, labels_option: str, column_option: str
) -> Classes | None:
    """Return each input row's class from `labels_option` or `column_option`, if one is set."""
    labels: list[int] | None = getattr(options, labels_option)
    if labels is None:
        return features.classes.get(column_option)
    if len(labels) != features.row_count:
        detail = (
            f"{labels_option} needs one label per row: {features.row_count:,}, not {len(labels):,}."
        )
        raise InputError("bad_labels", detail)
    try:
        values = np.frombuffer(array("q", labels), np.int64)
    except OverflowError:
        raise InputError("bad_labels", f"{labels_option} must fit in 64 bits.") from None
    names, codes = encode_labels(values)
    return Classes(codes.astype(np.int64), [str(name) for name in names.tolist()])


def build_infinity_notices(field: str, values: ArrayLike) -> Iterator[Notice]:
    """Yield a notice if `values` has a non-finite number, which JSON encodes as null."""
    if not np.isfinite(values).all():
        yield Notice("undefined_score", f"{field} holds null where {_INFINITY_CAUSES[field]}.")
