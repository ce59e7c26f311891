"""Response schemas. Responses are encoded directly from arrays, and validated only in tests."""

from typing import Literal

from bregma.options.base import Double, Int64, Integers, Matrix, Names, Schema, Vector
from bregma.options.methods import ResultMethod
from bregma.options.methods.mixture import Covariance
from bregma.options.option_values import DistanceName, Linkage, Transform
from bregma.options.stored_formats import ModelDocument, TreeDocument
from bregma_service.schemas.requests import NumberOrRow


class ResultWarning(Schema):
    """A warning about a result that is nonetheless valid."""

    code: str
    message: str


class IgnoredColumn(Schema):
    """A table's column that gave no feature."""

    name: str
    reason: str


class ColumnScaling(Schema):
    """What `scale` did to a table's column: a value became (value - offset) / divisor."""

    name: str
    transform: Transform
    offset: Double | None = None
    divisor: Double | None = None


class Scatter(Schema):
    """The traces of the scatter matrices and, with `include=scatter_matrices`, the matrices."""

    within_trace: Double
    between_trace: Double
    total_trace: Double
    within: Matrix | None = None
    between: Matrix | None = None
    total: Matrix | None = None
    clusters: list[Matrix] | None = None
    within_eigenvalues: Vector | None = None


class Metrics(Schema):
    """Scores of the rows as clustered, so after scaling. A warning says why any is null."""

    distortion: Double | None
    """The weighted sum of each row's divergence from its center, to the power `order`."""
    cluster_distortions: Vector | None
    total_distortion: Double | None
    between_distortion: Double | None
    scatter: Scatter | None
    csm: Double | None
    """The cluster separating measure of the least separated pair."""
    calinski_harabasz: Double | None
    davies_bouldin: Double | None
    noise_count: Int64 | None = None
    """The number of rows labeled as noise, if any are. The other scores leave them out."""
    noise_fraction: Double | None = None
    log_likelihood: Double | None = None
    """For a mixture: the weighted mean of the rows' log densities."""
    bic: Double | None = None
    """For a mixture: the Bayesian information criterion. Lower is better."""
    silhouette: Double | None = None
    silhouette_sample: Int64 | None = None
    """The number of rows scored, when the silhouette comes from a stratified sample."""
    pairwise_distortion: Double | None = None
    closest_pair_distortion: Double | None = None
    adjusted_rand: Double | None = None
    normalized_mutual_information: Double | None = None


class KScore(Schema):
    """One candidate for k. Higher scores are better; null is infinite if `distortion` is 0."""

    k: Int64
    distortion: Double | None
    score: Double | None


class Candidate(Schema):
    """A partition that `method=auto` considered."""

    method: ResultMethod
    k: Int64
    score: Double | None
    """From 0 to 1; the highest is chosen. Null if there was nothing to compare it with."""


class ClusterTendency(Schema):
    """The evidence that the rows form more than one cluster."""

    level: Literal["none", "weak", "strong"]
    """With `none`, k is 1, unless `k_min` forbids that."""
    statistic: Double
    """The test statistic from which `level` is derived. Higher is more evidence."""


class RowsResult(Schema):
    """The fields of every response about rows."""

    columns: Names | None = None
    """For a table: the features, in the order of a center's numbers."""
    ignored_columns: list[IgnoredColumn] | None = None
    scaling: list[ColumnScaling] | None = None
    id_column: str | None = None
    warnings: list[ResultWarning]


class LabeledResult(RowsResult):
    """A response that labels rows."""

    labels: Integers
    """One per input row, in input order. Noise and skipped rows have -1."""
    skipped_rows: Integers | None = None
    """The rows that were skipped for missing values, if any were."""
    ids: Names | None = None
    """For a table with an id column: its cells, as typed."""
    input: str | None = None
    """With `include=input`: the table as sent, as CSV text with a `cluster` column added."""


class ScoredResult(RowsResult):
    """A response that describes clusters."""

    distance: Literal[DistanceName, "precomputed"]
    k: Int64
    sizes: Integers
    centers: Matrix | None = None
    """In the input's units, regardless of `scale`. Precomputed distances give none."""
    metrics: Metrics
    csm_matrix: list[list[Double | None]] | None = None


class ClusterResult(LabeledResult, ScoredResult):
    """A clustering. Cluster 0 is the largest, unless `initial_centers` or `model` numbered them."""

    labels: Integers | None = None  # type: ignore[assignment]
    """One per input row, in input order. Noise and skipped rows have -1. See `labels_path`."""
    labels_path: str | None = None
    """For a `source`: a Parquet data set of rows' labels, relative to the source root."""
    metrics: Metrics | None = None  # type: ignore[assignment]
    """Absent only with `exclude=metrics`."""
    center_shifts: list[Double | None] | None = None
    """With `model`: the distance that each of its centers moved, after scaling."""
    method: ResultMethod
    """Under `auto`, the method that was chosen: `kmeans`, `mixture` or `density`."""
    candidates: list[Candidate] | None = None
    """Under `auto`: the partitions that were compared, best first."""
    seed: Int64
    linkage: Linkage | None = None
    covariance: Covariance | None = None
    proportions: Vector | None = None
    """For a mixture: each component's prior probability."""
    covariances: list[Matrix] | None = None
    """For a Gaussian mixture: each component's covariance matrix, in the input's units."""
    radius: Double | None = None
    """The radius that was given or selected."""
    core_rows: Integers | None = None
    """The rows that have `min_samples` neighbors within `radius`."""
    medoids: Integers | None = None
    """For each cluster, the row that is its center."""
    iterations: Int64 | None = None
    converged: bool | None = None
    tree: TreeDocument | None = None
    k_scores: list[KScore] | None = None
    cluster_tendency: ClusterTendency | None = None
    """Present if k was selected automatically."""
    stability: list[Double | None] | None = None
    """Each cluster's mean Jaccard index with its best match in fits of resampled rows."""
    row_distances: list[Double | None] | None = None
    """Each row's divergence from its center; under `euclidean`, the squared distance."""
    exemplars: Integers | None = None
    """For each cluster, the row nearest its center."""
    model: ModelDocument | None = None
    min_cluster_size: Double | None = None
    min_samples: Double | None = None
    probabilities: list[NumberOrRow] | None = None
    """For each row: HDBSCAN's membership strength, or a mixture's posterior for each cluster."""
    outlier_scores: list[Double | None] | None = None
    """Each row's GLOSH score, from 0 to 1."""
    spanning_tree: Matrix | None = None
    """The minimum spanning tree's edges: row, row, length."""
    leaf_order: Integers | None = None
    newick: str | None = None
    history: list[Double | None] | None = None
    """The distortion after each Lloyd iteration of the final run."""


class EvaluateResult(ScoredResult):
    """The scores of given labels. Clusters are in the order of `clusters`."""

    clusters: Names
    """The distinct labels, as text."""


class AssignResult(LabeledResult):
    """The nearest center of each row, or its nearest stored row under a density model."""

    row_distances: list[Double | None]
    """Each row's divergence from that center (under `euclidean`, the squared distance), or its
    distance to that stored row."""


class CutResult(Schema):
    """A tree's clusters. Cluster 0 has the most leaves."""

    k: Int64
    labels: Integers
    """One per row, with -1 for a skipped one; for a divisive tree, one per leaf cluster."""
    sizes: Integers
