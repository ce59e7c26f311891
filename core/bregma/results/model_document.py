"""Conversion between a `Model` and its stored document.

Doubles are written in their shortest exact form, so a round trip preserves every bit.
"""

import math
import sys
from typing import Any

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.data.formats import Fingerprints
from bregma.distances.bregman_transform import Space
from bregma.distances.gower import MISSING_CODE
from bregma.distances.pairwise import SPHERICAL_EMBEDDINGS
from bregma.distances.whitening import Whitening
from bregma.errors import InputError
from bregma.options.option_values import BREGMAN_DISTANCES
from bregma.options.stored_formats import (
    ModelDocument,
    ModelLabeledRows,
    ModelMixture,
    Preprocessing,
)
from bregma.results.mixture_predictor import MixturePredictor
from bregma.results.model import Model
from bregma.results.predictor import POINT_ERROR_HINTS, CenterPredictor, Predictor
from bregma.results.prototypes import Prototypes
from bregma.results.row_predictor import RowPredictor
from bregma.results.trimmed_predictor import TrimmedPredictor

_VERSION_2_FIELDS = ("prototypes", "labeled_rows", "mixture", "trimming")


def write_model(model: Model) -> dict[str, Any]:
    """Return the fields of a `ModelDocument`, with arrays in place of lists."""
    match predictor := model.predictor:
        case CenterPredictor():
            space, fields = predictor.space, _write_centers(predictor)
        case RowPredictor():
            space, fields = predictor.space, _write_labeled_rows(predictor)
        case _:
            raise TypeError(f"{type(predictor).__name__} has no stored format.")
    whitening, preprocessing = space.whitening, model.get_preprocessing()
    min_version = preprocessing.get_min_format_version()
    fields = {
        "format_version": max(1 + any(map(fields.get, _VERSION_2_FIELDS)), min_version),
        "method": model.method,
        "distance": predictor.distance,
        "alpha": space.alpha if space.distance == "norm_like" else None,
        "smoothing": space.smoothing,
        "whitening": whitening and {"origin": whitening.origin, "forward": whitening.forward},
        **fields,
        "preprocessing": preprocessing.model_dump(exclude_none=True),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _write_centers(predictor: CenterPredictor) -> dict[str, Any]:
    prototypes = predictor.prototypes and dict(vars(predictor.prototypes))
    fields = {"centers": predictor.centers, "labels": predictor.labels, "prototypes": prototypes}
    match predictor:
        case MixturePredictor(proportions=proportions, covariances=covariances):
            name = "covariances" if covariances.ndim == 3 else "variances"
            return fields | {"mixture": {"proportions": proportions, name: covariances}}
        case TrimmedPredictor(max_distance=max_distance):
            return fields | {"trimming": {"max_distance": max_distance}}
    return fields


def _write_labeled_rows(predictor: RowPredictor) -> dict[str, Any]:
    points, radius = predictor.points, predictor.radius
    stored: dict[str, Any] = (
        {"fingerprints": [row.tobytes().hex() for row in points.packed]}
        if isinstance(points, Fingerprints)
        else {"points": points}
    )
    stored["labels"] = predictor.labels
    if isinstance(radius, np.ndarray):
        stored["radii"] = np.minimum(radius, sys.float_info.max)  # JSON has no infinity.
    elif radius < math.inf:
        stored["radius"] = radius
    return {"p": predictor.p if predictor.distance == "minkowski" else None, "labeled_rows": stored}


def read_model(document: ModelDocument) -> Model:
    """Return the model of `document`, after checking that its fields are consistent."""
    if document.distance not in BREGMAN_DISTANCES and not document.labeled_rows:
        raise _build_error(f"no model has the distance {document.distance} without labeled_rows")
    for name, distance in (("alpha", "norm_like"), ("p", "minkowski")):
        if (getattr(document, name) is None) == (document.distance == distance):
            raise _build_error(f"{name} is required for distance={distance}, and invalid otherwise")
    field_count = sum(bool(getattr(document, name)) for name in _VERSION_2_FIELDS)
    if field_count > 1:
        raise _build_error(f"only one of {', '.join(_VERSION_2_FIELDS)} is allowed")
    version = max(1 + field_count, document.preprocessing.get_min_format_version())
    if document.format_version != version:
        raise _build_error(f"these fields need format_version {version}")
    whitening = None
    if document.whitening:
        forward = _convert_matrix(document.whitening.forward, "whitening.forward")
        # Assignment never maps back from the whitened space.
        whitening = Whitening(np.array(document.whitening.origin), forward, np.empty((0, 0)))
    space_name = document.distance if document.distance in BREGMAN_DISTANCES else "euclidean"
    space = Space(space_name, document.alpha or 3.0, document.smoothing, whitening)
    predictor: Predictor
    if document.labeled_rows:
        predictor = _read_labeled_rows(document, document.labeled_rows, space)
    else:
        predictor = _read_centers(document, space)
    _check_preprocessing(document.preprocessing, predictor.n_columns)
    return Model(predictor, document.method, document.preprocessing)


def _read_centers(document: ModelDocument, space: Space) -> CenterPredictor:
    if document.centers is None or document.labels is None:
        raise _build_error("centers and labels are required")
    if sorted(document.labels) != list(range(len(document.centers))):
        raise _build_error("labels must number the centers from 0")
    prototypes = None
    if document.prototypes:
        if set(document.prototypes.labels) != set(document.labels):
            raise _build_error("prototypes.labels must contain each of labels, and no other value")
        points = _convert_matrix(document.prototypes.points, "prototypes.points")
        prototypes = Prototypes(points, np.array(document.prototypes.labels, np.int32))
    centers = _convert_matrix(document.centers, "centers")
    labels = np.array(document.labels, np.int32)
    if mixture := document.mixture:
        proportions, covariances = np.array(mixture.proportions), _read_covariances(mixture)
        return MixturePredictor(
            space, centers, labels, proportions=proportions, covariances=covariances
        )
    if trimming := document.trimming:
        return TrimmedPredictor(space, centers, labels, max_distance=trimming.max_distance)
    return CenterPredictor(space, centers, labels, prototypes)


def _read_covariances(mixture: ModelMixture) -> FloatArray:
    if mixture.variances is not None and mixture.covariances is None:
        return _convert_matrix(mixture.variances, "mixture.variances")
    if mixture.variances is not None or len(set(map(len, mixture.covariances or ()))) != 1:
        raise _build_error("mixture needs either variances, or covariances of equal shape")
    assert mixture.covariances
    rows = [row for matrix in mixture.covariances for row in matrix]
    return np.stack(
        np.split(_convert_matrix(rows, "mixture.covariances"), len(mixture.covariances))
    )


def _read_labeled_rows(
    document: ModelDocument, stored: ModelLabeledRows, space: Space
) -> RowPredictor:
    row_count, column_count = len(stored.labels), document.preprocessing.n_features
    if document.centers is not None or document.labels is not None:
        raise _build_error("centers and labels are invalid with labeled_rows")
    if not all(-1 <= label < row_count for label in set(stored.labels)):
        raise _build_error(f"labeled_rows.labels must be from -1 to {row_count - 1}")
    radius = math.inf if stored.radius is None else stored.radius
    radii = None if stored.radii is None else np.array(stored.radii, np.float64)
    if radii is not None and (len(radii) != row_count or (radii < 0).any() or radius < math.inf):
        raise _build_error(f"labeled_rows.radii must be {row_count} radii, in place of radius")
    whitening = space.whitening
    if (whitening is not None) != (document.distance == "mahalanobis") or (
        whitening and not len(whitening.origin) == len(whitening.forward) == column_count
    ):
        raise _build_error(f"whitening of {column_count} features goes with distance=mahalanobis")
    shape = row_count, whitening.forward.shape[1] if whitening else column_count
    if document.distance == "gower" and (columns := document.preprocessing.columns):
        shape = row_count, sum(column.length or 1 for column in columns)
    return RowPredictor(
        document.distance,
        space,
        column_count,
        _read_points(stored, shape, document.distance, space),
        np.array(stored.labels, np.int32),
        radius if radii is None else radii,
        document.p or 2.0,
    )


def _read_points(
    stored: ModelLabeledRows, shape: tuple[int, int], distance: str, space: Space
) -> FloatArray | Fingerprints:
    """Return the stored rows, after checking their `shape` and the domain of `distance`."""
    rows = stored.points if stored.fingerprints is None else stored.fingerprints
    if rows is None or len(rows) != shape[0]:
        raise _build_error("labeled_rows needs one of points or fingerprints for each label")
    if stored.fingerprints is not None:
        if stored.points is not None or distance != "tanimoto":
            raise _build_error("labeled_rows.fingerprints replaces points, under tanimoto only")
        digit_count = 2 * -(-shape[1] // 8)
        if not all(len(text) == digit_count for text in stored.fingerprints):
            raise _build_error(f"labeled_rows.fingerprints must have {digit_count} digits each")
    elif not (shape[1] and all(len(row) == shape[1] for row in rows)):
        raise _build_error(f"labeled_rows.points must have shape {shape}")
    try:
        if stored.fingerprints:
            return Fingerprints.from_hex(stored.fingerprints)
        points = np.array(rows, np.float64).reshape(shape)
        if len(points):
            space.divergence.check_domain(points, distance, 1, POINT_ERROR_HINTS)
            if distance in SPHERICAL_EMBEDDINGS:
                SPHERICAL_EMBEDDINGS[distance](points)
    except InputError as error:
        raise InputError("bad_model", f"In the model's labeled_rows, {error}") from None
    if distance == "tanimoto" and (points < 0).any():
        raise _build_error("labeled_rows.points must not be negative under tanimoto")
    if distance == "gower" and ((points < -1) & (points != MISSING_CODE)).any():
        raise _build_error(f"labeled_rows.points must be {MISSING_CODE:g} or at least -1")
    return points


def _check_preprocessing(preprocessing: Preprocessing, feature_count: int) -> None:
    if preprocessing.n_features != feature_count:
        raise _build_error(f"n_features must be {feature_count}; got {preprocessing.n_features}")
    columns = preprocessing.columns
    if columns is not None and sum(column.feature_count for column in columns) != feature_count:
        raise _build_error(f"preprocessing.columns must give {feature_count} features")
    is_affine = preprocessing.scale in ("auto", "standard", "robust", "range")
    required = {
        "means": preprocessing.missing in ("auto", "mean"),
        "offsets": is_affine,
        "divisors": is_affine,
    }
    for name, is_required in required.items():
        vector = getattr(preprocessing, name)
        if (None if vector is None else len(vector)) != (feature_count if is_required else None):
            expected = f"have {feature_count} numbers" if is_required else "be absent"
            raise _build_error(f"preprocessing.{name} must {expected}")
    if min(preprocessing.divisors or [0]) < 0:
        raise _build_error("preprocessing.divisors must not be negative")


def _convert_matrix(rows: list[list[float]], name: str) -> FloatArray:
    if len(set(map(len, rows))) != 1:
        raise _build_error(f"{name} must be rows of equal length")
    return np.array(rows, np.float64)


def _build_error(reason: str) -> InputError:
    return InputError("bad_model", f"The model is invalid: {reason}. Send it as it was returned.")
