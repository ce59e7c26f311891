"""`method=hdbscan`: the adapter between the driver and `fit_hdbscan`."""

from typing import Any

import numpy as np

from bregma.data.arrays import FloatArray, LabelArray, validate_weights
from bregma.distances.pairwise import Pairs, prepare_pairs
from bregma.errors import Notice
from bregma.methods.agglomerative.memory import estimate_merge_tree_memory
from bregma.methods.hdbscan.fit import DensityFit, fit_hdbscan
from bregma.methods.interface import FitRequest, FitResult, generate_noise
from bregma.methods.noise import describe_labels, renumber_by_size
from bregma.methods.row_model import defer_row_predictor, prepare_request_pairs
from bregma.neighbors.edge_list import build_linkage_matrix
from bregma.neighbors.mutual_reachability import MAX_BLOCK_ELEMENTS, WEIGHT_TOLERANCE
from bregma.neighbors.radius_search import RadiusSearch
from bregma.results.tree import Tree
from bregma.runtime.progress import report_progress, track_stage


def estimate_memory(request: FitRequest) -> int:
    options, row_count = request.options, request.data.row_count
    tree_bytes = estimate_merge_tree_memory(request.data.values, "single", options.distance)
    neighbor_bytes = 32 * min(MAX_BLOCK_ELEMENTS, row_count**2)
    return tree_bytes + neighbor_bytes + (100 if options.k else 0) * row_count


def fit(request: FitRequest) -> FitResult:
    options, data, pairs = request.options, request.data, prepare_request_pairs(request)
    weights = validate_weights(data.weights, data.row_count)
    with track_stage(0, 0.95):
        density_fit = fit_hdbscan(
            pairs, weights, options.k, options.min_cluster_size, options.min_samples
        )
    cluster_count = len(density_fit.clusters.birth_distances)
    if request.check_k:
        request.check_k(cluster_count)
    with track_stage(0.95, 1):
        labels, numbering = renumber_by_size(_label_noise(density_fit, pairs, options.noise))
    report_progress(1)
    document = _describe_tree(density_fit, numbering)
    radii = None
    if options.noise != "assign" and cluster_count > 1:
        # New rows join a cluster within the distance at which it appears.
        radii = np.append(density_fit.clusters.birth_distances, 0)[density_fit.labels]
    return describe_labels(
        request,
        labels,
        pairs.space,
        fields={
            "min_cluster_size": density_fit.min_cluster_size,
            "min_samples": density_fit.min_samples,
            "tree": document,
        },
        extras={
            name: data.expand_to_input_rows(getattr(density_fit, name), np.nan)
            for name in filter(request.includes, ("probabilities", "outlier_scores"))
        },
        notices=_build_notices(density_fit, labels, weights, request),
        tree=Tree(document["linkage"], "clusters") if len(numbering) else None,
        build_predictor=defer_row_predictor(request, pairs, labels, radius=radii),
    )


def _label_noise(density_fit: DensityFit, pairs: Pairs, noise: str | None) -> LabelArray:
    """Return the labels, with noise as -1 or, for `assign`, in a cluster."""
    labels, is_noise = density_fit.labels.copy(), density_fit.is_noise
    if noise != "assign":
        labels[is_noise] = -1
    elif is_noise.all():
        labels[:] = 0
    elif (labels < 0).any():  # With k given, every row is already in a part of the tree.
        labels[is_noise] = labels[RadiusSearch(pairs).find_nearest(~is_noise)[0]]
    return labels


def _describe_tree(density_fit: DensityFit, numbering: LabelArray) -> dict[str, Any]:
    """Return the `TreeDocument`: the clusters' dendrogram and the condensed tree's nodes."""
    condensed, clusters = density_fit.condensed, density_fit.clusters
    merges = clusters.edges.map_vertices(numbering.astype(np.int64)).sort_by_cost()
    node_labels = np.full(len(condensed.parents), -1)
    if clusters.nodes is not None:
        node_labels[clusters.nodes if len(clusters.nodes) else slice(len(numbering))] = numbering
    return {
        "leaves": "clusters",
        "linkage": build_linkage_matrix(merges, max(len(numbering), 1))[0],
        "condensed": np.column_stack(
            [condensed.parents, condensed.end_distances, condensed.sizes, node_labels]
        ),
    }


def _build_notices(
    density_fit: DensityFit, labels: LabelArray, weights: FloatArray, request: FitRequest
) -> list[Notice]:
    size, options = density_fit.min_cluster_size, request.options
    if not len(density_fit.clusters.birth_distances):
        is_assigned = options.noise == "assign"
        outcome = "form one cluster" if is_assigned else "are noise"
        message = (
            f"No two dense regions of min_cluster_size={size:g} separate, so all rows {outcome}. "
            "Use a smaller min_cluster_size or min_samples, or set k."
        )
        return [Notice("single_cluster" if is_assigned else "all_noise", message)]
    if options.k and options.min_cluster_size:
        smallest_size = np.bincount(labels + 1, weights)[1:].min()
        if smallest_size < size * WEIGHT_TOLERANCE:
            message = (
                f"To give k={options.k} clusters, one has size {smallest_size:g}, below "
                f"min_cluster_size={size:g}."
            )
            return [Notice("small_cluster", message)]
    return []


def _compile_kdtree_search() -> None:
    weights = np.ones(200)
    fit_hdbscan(prepare_pairs(generate_noise(200, 2), weights), weights)


def _compile_scans_and_cut() -> None:
    weights = np.ones(8)
    fit_hdbscan(prepare_pairs(generate_noise(8, 2), weights), weights, k=2)
    _ = fit_hdbscan(
        prepare_pairs(generate_noise(8, 2), weights, "manhattan"), weights
    ).outlier_scores


WARMUP_STEPS = (_compile_kdtree_search, _compile_scans_and_cut)
