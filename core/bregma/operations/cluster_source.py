"""`/cluster` on a `source`: k-means over shards, with the labels written beside them."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial

from bregma.data.arrays import FloatArray, validate_weights
from bregma.data.json_encoding import encode_json
from bregma.distances.cluster_sums import LabeledRows
from bregma.errors import InputError
from bregma.inputs.request import Request
from bregma.limits import Limits
from bregma.methods.interface import FitRequest
from bregma.methods.kmeans.method import describe_partition, get_k_means_arguments
from bregma.operations import cluster
from bregma.operations.clustering import Clustering
from bregma.operations.execution_plan import ExecutionPlan, format_warnings
from bregma.operations.memory_estimates import estimate_extras_memory
from bregma.operations.scores import Scoring
from bregma.options.common import RowOptions
from bregma.options.compatibility import check_pairing
from bregma.options.methods import METHODS
from bregma.options.operations import ClusterOptions
from bregma.options.stored_formats import Preprocessing
from bregma.preprocessing.features import Features
from bregma.preprocessing.pipeline import check_scale
from bregma.preprocessing.preprocessed_data import PreprocessedData
from bregma.runtime.progress import report_progress, track_stage
from bregma.sharded.fit import fit_sharded_k_means
from bregma.sharded.partition import LabeledShard, ShardedPartition
from bregma.sharded.runner import Runner
from bregma.sources.dataset import Dataset, open_dataset
from bregma.sources.filesystem import SourceRoot
from bregma.sources.labels import require_writable, write_labels
from bregma.sources.preprocessing import build_empty_data, fit_source_preprocessing
from bregma.sources.runner_factory import ShardLayout, open_runner, plan_shard_layout
from bregma.sources.schema_inference import SchemaSample
from bregma.sources.settings import SourceSettings
from bregma.sources.shards import Shards, lift_row_limits

_OPTIONS_NEEDING_ALL_ROWS = (
    "silhouette",
    "pairwise",
    "stability",
    "reference_labels",
    "reference_column",
)


def plan_source_clustering(request: Request[ClusterOptions]) -> ExecutionPlan[Clustering]:
    """Read the files' footers and first rows, and return the plan for clustering all rows."""
    options, settings = request.options, SourceSettings()
    cluster.get_max_k(options, request.limits)  # Rejects an excessive k before any file is read.
    if settings.source_root is None:
        detail = "source is off, since the operator has not set BREGMA_SOURCE_ROOT."
        raise InputError("source_disabled", detail)
    _check_options(options)
    root = SourceRoot.open(settings.source_root.get_secret_value(), request.client)
    dataset = open_dataset(root, request.read_input())
    schema_sample = SchemaSample(dataset, options, request.limits)
    weights = (
        None if options.weights is None else validate_weights(options.weights, dataset.row_count)
    )
    job = _SourceJob(
        dataset,
        schema_sample,
        weights,
        options,
        request.limits,
        settings,
        min(cluster.get_max_k(options, request.limits, dataset.row_count), dataset.row_count),
        request.job_id,
    )
    if schema_sample.is_sufficient:
        features = schema_sample.infer_features()
        return ExecutionPlan(job.plan_fit_layout(features).memory_bytes, partial(job.run, features))
    # The feature count, on which the memory depends, is known only after a scan.
    dask_memory = (
        job.plan_layout(schema_sample.raw_column_count, job.k, 0).memory_bytes
        if settings.dask_scheduler
        else 0
    )
    return ExecutionPlan(
        dask_memory or request.limits.max_job_memory_bytes, lambda: job.run(job.scan_features())
    )


def _check_options(options: ClusterOptions) -> None:
    spec = METHODS[options.resolve_method("source")].spec
    requested_names = {*options.get_set_names(), *(options.include or ())}
    if "source" not in spec.input_formats:
        raise InputError("inapplicable_option", "source takes only method=kmeans.")
    check_pairing(spec.name, options.distance or "euclidean", spec.distances)
    if inapplicable := [name for name in _OPTIONS_NEEDING_ALL_ROWS if name in requested_names]:
        detail = (
            f"{inapplicable[0]} does not apply to source. Send a sample of the rows to /evaluate."
        )
        raise InputError("inapplicable_option", detail)
    check_scale(options)


@dataclass(frozen=True)
class _SourceJob:
    dataset: Dataset
    schema_sample: SchemaSample
    weights: FloatArray | None
    options: ClusterOptions
    limits: Limits
    settings: SourceSettings
    k: int
    job_id: str

    @property
    def _response_options(self) -> ClusterOptions:
        """The options without `row_distances`, which are written to the label files instead."""
        include = [extra for extra in self.options.include or () if extra != "row_distances"]
        return self.options.model_copy(update={"include": include})

    def plan_fit_layout(self, features: Features) -> ShardLayout:
        include = self._response_options.include or ()
        extras_bytes = estimate_extras_memory(
            build_empty_data(features), self.k, include, self.options.distance
        )
        return self.plan_layout(features.feature_count, self.k, extras_bytes)

    def plan_layout(self, feature_count: int, k: int, extras_bytes: int) -> ShardLayout:
        return plan_shard_layout(
            (self.dataset.row_count, feature_count),
            k,
            extras_bytes,
            self.options,
            self.limits,
            self.settings,
        )

    def scan_features(self) -> Features:
        layout = self.plan_layout(self.schema_sample.raw_column_count, 1, 0)
        with open_runner(layout, self.settings) as runner:
            return self.schema_sample.scan_features(runner, layout.boundaries)

    def run(self, features: Features) -> Clustering:
        layout = self.plan_fit_layout(features)
        require_writable(self.dataset.root)
        with open_runner(layout, self.settings) as runner:
            shards, data = self._fit_preprocessing(runner, features, layout.boundaries)
            with track_stage(0.02, 0.95):
                partition = fit_sharded_k_means(
                    runner,
                    shards,
                    len(layout.boundaries) - 1,
                    data.features.feature_count,
                    **get_k_means_arguments(self._build_fit_request(data)),
                )
            clustering = self._build_clustering(partition, shards, data)
        report_progress(1)
        return clustering

    def _build_fit_request(self, data: PreprocessedData) -> FitRequest:
        distance = self.options.distance or "euclidean"
        return FitRequest("kmeans", data, self._response_options, distance, self.k, self.limits)

    def _fit_preprocessing(
        self, runner: Runner, features: Features, boundaries: list[int]
    ) -> tuple[Shards, PreprocessedData]:
        options, origin = self.options, features.origin
        assert origin
        missing = options.missing or "auto"
        shards = Shards(
            self.dataset,
            boundaries,
            origin.positions,
            Preprocessing(
                n_features=features.feature_count,
                columns=origin.columns,
                missing=missing,
                scale="none",
            ),
            RowOptions(
                missing=missing, missing_values=options.missing_values, decimal=options.decimal
            ),
            lift_row_limits(self.limits),
            self._get_column_position(options.weight_column),
            self.weights,
        )
        return fit_source_preprocessing(runner, shards, features, options)

    def _get_column_position(self, name: str | None) -> int | None:
        return (
            None
            if name is None
            else self.schema_sample.table.get_column(name, "An option").position
        )

    def _build_clustering(
        self, partition: ShardedPartition, shards: Shards, data: PreprocessedData
    ) -> Clustering:
        options, origin = self.options, data.features.origin
        assert origin
        scale = data.scaling.scale
        if scale == "row_sum" or (scale != "none" and options.distance == "cosine"):
            sums, total_weights = partition.map_reduce(
                partial(_compute_unscaled_totals, partition.k)
            )
            data = replace(data, unscaled=sums / total_weights[:, None])
        request = self._build_fit_request(data)
        scoring = Scoring.from_options(
            data, request.options, request.options.include or (), request.distance
        )
        clustering = cluster.build_clustering(
            request, describe_partition(partition, request), scoring
        )
        document = clustering.document
        del document["labels"]
        # A job has its own path, which is deleted with it. Equal /cluster requests share one.
        identity = [
            options.model_dump_json(),
            [list(file) for file in self.dataset.files],
            document,
        ]
        document["labels_path"], missing_summary = write_labels(
            partition,
            self.dataset.root,
            self.job_id or hashlib.sha256(encode_json(identity)).hexdigest()[:32],
            self._get_column_position(origin.id_column),
            "row_distances" in (options.include or ()),
        )
        notices = missing_summary.build_notices(self.dataset.row_count, origin)
        index = len(data.notices)
        document["warnings"][index:index] = format_warnings(notices)
        return clustering


def _compute_unscaled_totals(k: int, shard: LabeledShard) -> tuple[FloatArray, FloatArray]:
    """Return each cluster's weighted sum of unscaled rows, and its total weight."""
    data, _ = shard.loader.prepare(shard.shard_index)
    return LabeledRows(data.unscaled, shard.weights, shard.labels, k).compute_totals()
