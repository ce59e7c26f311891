"""`model` on `/cluster`: k-means that starts from a stored model and retains its numbering."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, LabelArray, Rows
from bregma.distances.bregman_transform import Space
from bregma.errors import InputError, Notice, format_values, quote_value
from bregma.inputs.request import Request
from bregma.methods.interface import DISTANCE_OPTIONS, FitRequest, FitResult
from bregma.methods.kmeans.method import fit_rows
from bregma.operations.scores import build_infinity_notices
from bregma.options.operations import ClusterOptions
from bregma.options.stored_formats import ModelDocument
from bregma.preprocessing.pipeline import apply_preprocessing
from bregma.results.model_document import read_model
from bregma.results.predictor import CenterPredictor
from bregma.results.prototypes import find_nearest

_CENTER_BASED_METHODS = ("auto", "kmeans", "agglomerative", "divisive")
_HINT = "or omit model to fit from the start."


def build_retraining_request(request: Request[ClusterOptions]) -> FitRequest:
    """Check the options against their `model`, and apply its preprocessing to the input."""
    options, document = request.options, request.options.model
    assert document
    options.model_copy(update={"method": "kmeans"}).resolve_method(request.input_format.name)
    old_k = len(_read_predictor(document).centers)
    k = options.k or old_k
    request.limits.enforce("max_k", k, "The number of clusters")
    if k < old_k:
        detail = f"k is {k}, but model has {old_k} clusters. Omit or raise k, "
        raise InputError("bad_option", detail + _HINT)
    fixed_options = _get_fixed_options(document)
    _check_conflicts(options, document, fixed_options)
    data = apply_preprocessing(request, document.preprocessing)
    if not data.row_count:
        raise InputError("empty_data", "Every row is skipped. Send rows without missing cells.")
    options = options.model_copy(update=fixed_options | {"k": k})
    max_k = min(k, data.row_count)
    return FitRequest("kmeans", data, options, document.distance, max_k, request.limits)


def _read_predictor(document: ModelDocument) -> CenterPredictor:
    predictor = read_model(document).predictor
    if document.method not in _CENTER_BASED_METHODS or not isinstance(predictor, CenterPredictor):
        raise InputError(
            "inapplicable_option",
            f"model must hold the centers of {' or '.join(_CENTER_BASED_METHODS)}, which this "
            f"{document.method} model does not. Send it to /assign, {_HINT}",
        )
    return predictor


def _get_fixed_options(document: ModelDocument) -> dict[str, Any]:
    """Return the option values that `document` determines."""
    return {
        "method": "kmeans",
        "distance": document.distance,
        "alpha": document.alpha,
        "smoothing": document.smoothing,
        "scale": document.preprocessing.scale,
    }


def _check_conflicts(
    options: ClusterOptions, document: ModelDocument, fixed_options: dict[str, Any]
) -> None:
    """Reject options that contradict `document`. Those of the original request may be repeated."""
    for name, value in options.get_set_values(fixed_options).items():
        if value not in (fixed_options[name], "auto"):
            raise InputError(
                "inapplicable_option",
                f"{name} is {quote_value(value)}, but model requires "
                f"{quote_value(fixed_options[name])}. Omit {name}, {_HINT}",
            )
    if not (options.columns or options.ignore_columns or options.categorical):
        return
    from bregma.tables.table import normalize_name  # Imports pyarrow.

    columns = document.preprocessing.columns or []
    names = {normalize_name(column.name) for column in columns}
    categorical_names = {normalize_name(column.name) for column in columns if column.categories}
    requested, ignored, categorical = (
        set(map(normalize_name, option_value or ()))
        for option_value in (options.columns, options.ignore_columns, options.categorical)
    )
    conflicts = {
        "columns": requested and requested | categorical != names,
        "ignore_columns": ignored & names,
        "categorical": categorical - categorical_names,
    }
    for name in filter(conflicts.get, conflicts):
        model_names = format_values(column.name for column in columns) or "unnamed"
        detail = f"{name} would change the model's columns ({model_names}). Omit {name}, {_HINT}"
        raise InputError("inapplicable_option", detail)


def retrain_model(request: FitRequest) -> FitResult:
    """Run Lloyd's algorithm from the model's centers, followed by seeds for any added clusters."""
    options, data = request.options, request.data
    assert options.model
    assert options.k
    predictor = _read_predictor(options.model)
    space = _make_invertible(predictor.space, data.rows)
    objective = Objective(space.divergence, space.is_spherical, options.order or 1.0)
    old_centers = centers = predictor.centers[np.argsort(predictor.labels)]
    arguments: dict[str, Any] = {
        name: value
        for name, value in request.get_arguments().items()
        if name not in DISTANCE_OPTIONS
    } | {"distance": space, "seed": options.seed}
    if options.k > len(old_centers):
        seeds = _select_seeds(old_centers, fit_rows(request, arguments), data.weights, objective)
        centers = np.vstack([old_centers, seeds])
    arguments["initial_centers"] = space.restore_centers(centers)
    result = fit_rows(request, arguments | {"history": request.includes("history")})
    new_centers = _get_embedded_centers(result)[: len(old_centers)]
    shifts = space.loss_factor * objective.compute_center_divergences(new_centers, old_centers)
    if space.distance in ("euclidean", "mahalanobis"):
        shifts = np.sqrt(shifts)
    notices = (
        *result.notices,
        *build_infinity_notices("center_shifts", shifts),
        *_build_relocation_notices(predictor, request, result.labels),
    )
    return replace(result, fields=result.fields | {"center_shifts": shifts}, notices=notices)


def _get_embedded_centers(result: FitResult) -> FloatArray:
    assert result.partition
    return result.partition.predictor.centers


def _make_invertible(space: Space, rows: Rows) -> Space:
    """Add the pseudoinverse of the whitening, which a model document does not store."""
    if not (whitening := space.whitening):
        return space
    # Equilibration makes the pseudoinverse's rank threshold independent of the columns' units.
    norms = np.abs(whitening.forward).max(axis=1)
    norms[norms == 0] = 1
    backward = np.linalg.pinv(whitening.forward / norms[:, None]) / norms
    offset = rows.mean(axis=0) + space.smoothing - whitening.origin
    discarded = offset - offset @ whitening.forward @ backward
    return replace(space, whitening=replace(whitening, backward=backward, discarded=discarded))


def _select_seeds(
    old_centers: FloatArray, fresh: FitResult, weights: FloatArray | None, objective: Objective
) -> FloatArray:
    """Select the k − len(`old_centers`) centers of the unconstrained fit `fresh` to add.

    The selection is greedy. A candidate's gain is its cluster's weight times its divergence from
    the nearest existing center. The candidate nearest an old center is that center's successor,
    and is never added. Returns an array of shape (added_count, column_count).
    """
    candidates = _get_embedded_centers(fresh)
    cluster_weights = np.bincount(fresh.labels + 1, weights, len(candidates) + 1)[1:]
    divergences = find_nearest(candidates, old_centers, objective.divergence)[1]
    is_available = np.ones(len(candidates), np.bool_)
    is_available[find_nearest(old_centers, candidates, objective.divergence)[0]] = False
    selected = []
    for _ in range(len(candidates) - len(old_centers)):
        gains = cluster_weights ** (1 / objective.order) * divergences
        index = int(np.where(is_available, gains, -1).argmax())
        selected.append(index)
        is_available[index] = False
        to_seed = objective.compute_center_divergences(candidates, candidates[[index]])
        divergences = np.minimum(divergences, to_seed)
    return candidates[selected]


def _build_relocation_notices(
    predictor: CenterPredictor, request: FitRequest, labels: LabelArray
) -> Iterator[Notice]:
    """Yield a notice of the old clusters with none of the rows that `predictor` assigns them."""
    old_labels = predictor.assign(request.data.rows).labels
    retained_counts = np.bincount(
        old_labels[(old_labels == labels) & (labels >= 0)], minlength=len(predictor.centers)
    )
    if relocated := np.flatnonzero(retained_counts == 0).tolist():
        yield Notice(
            "relocated_clusters",
            f"Clusters that now hold only rows that model assigns to other clusters: "
            f"{format_values(relocated)}. Add rows of these clusters to retain their meaning.",
        )
