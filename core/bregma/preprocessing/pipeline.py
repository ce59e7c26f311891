"""The preprocessing of a request's input: feature selection, missing values, then scaling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bregma.data.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    build_cell_error,
    is_sparse,
    validate_weights,
)
from bregma.data.formats import Condensed, Fingerprints
from bregma.distances.divergences import get_divergence
from bregma.distances.gower import encode_rows
from bregma.errors import InputError, Notice
from bregma.inputs.dense import DenseInput
from bregma.inputs.input_formats import Input
from bregma.inputs.request import Request
from bregma.limits import Limits
from bregma.options.common import DistanceOptions, FeatureOptions, RowOptions
from bregma.options.option_values import BREGMAN_DISTANCES, Missing
from bregma.options.stored_formats import ModelColumn, Preprocessing
from bregma.preprocessing.features import Features, Values, get_feature_slices
from bregma.preprocessing.missing_columns import exclude_mostly_empty_columns, mark_sentinels
from bregma.preprocessing.missing_values import (
    MissingMask,
    compute_fill_values,
    find_missing_values,
)
from bregma.preprocessing.moments import ColumnMoments, compute_column_moments
from bregma.preprocessing.preprocessed_data import PreprocessedData, translate_errors
from bregma.preprocessing.scaling import Scaling
from bregma.preprocessing.scaling_fit import fit_scaling, get_distance, resolve_scale
from bregma.preprocessing.sentinels import mask_sentinels

_TEXT_COLUMN_OPTIONS = ("id_column", "label_column", "reference_column")
_SCALES_BY_DISTANCE = {"haversine": ("auto", "none"), "gower": ("auto", "none", "range")}


def read_features(request: Request[DistanceOptions]) -> Features:
    """Read the input, and return the features that the options select."""
    options = request.options
    check_scale(options)
    column_names = [getattr(options, option, None) for option in _TEXT_COLUMN_OPTIONS]
    parsed_input = request.read_input(
        [name for name in (*column_names, *(options.categorical or ())) if name]
    )
    if not (features := _convert_array_input(parsed_input)):
        from bregma.preprocessing.column_selection import select_features
        from bregma.preprocessing.distance_table import read_distance_table

        table: Any = parsed_input
        features = read_distance_table(table, options) or select_features(
            table, options, request.limits
        )
    if options.weights is None:
        return features
    return replace(features, weights=validate_weights(options.weights, features.row_count))


def fit_preprocessing(
    features: Features,
    options: FeatureOptions,
    limits: Limits,
    is_excluded: BoolArray | None = None,
) -> PreprocessedData:
    """Fit the preprocessing and apply it. A matrix that needs none is not copied."""
    missing, scale = options.missing or "auto", resolve_scale(features, options)
    distance = get_distance(options)
    if distance == "gower" and is_sparse(features.values):
        raise InputError("bad_pairing", "gower needs a table or dense rows, not sparse rows.")
    if missing == "auto" and distance == "haversine":  # A mean coordinate is a false location.
        missing = "skip"
    retains_missing = missing == "auto" and distance == "gower"
    values = features.values if scale == "none" else _get_scalable_values(features, scale, limits)
    weights, is_excluded = _validate_row_weights(features, missing, is_excluded)
    means = moments = missing_mask = None
    is_table = features.origin is not None and isinstance(values, np.ndarray)
    if (
        is_table
        and missing == "auto"
        and not (features.has_missing_values or options.missing_values)
    ):
        moments = compute_column_moments(np.asarray(values), None)
    # Finite extremes make validation, which is another pass over the rows, unnecessary.
    if moments is None or not np.isfinite([moments.minimum, moments.maximum]).all():
        values, missing_mask = _validate_values(features, values, options, scale)
    # A complete matrix needs no means under `auto`.
    needs_means = missing == "mean" or (missing == "auto" and (is_table or missing_mask))
    if (needs_means or retains_missing) and isinstance(values, np.ndarray):
        if moments is None or weights is not None:
            moments = compute_column_moments(values, weights, _get_mask_array(missing_mask))
        if missing == "auto" and features.origin:
            reviewed, moments = _review_columns(features, missing_mask, weights, moments, options)
            if reviewed is not features:
                features = reviewed
                values, missing_mask = _validate_values(features, features.values, options, scale)
        means = compute_fill_values(features, moments)
        if missing_mask and scale == "none" and means.min() < 0:
            _reject_negative_values(features, missing_mask, options)
    if missing_mask and missing == "error":
        missing_mask.raise_error(". Fill it, or set missing to auto, skip or mean.")
    values, retained_indices, notices = _impute_or_skip(
        features, values, missing_mask, missing, means, is_excluded, retains_missing
    )
    if retained_indices is not None and not len(retained_indices):
        if missing_mask:
            missing_mask.raise_error(
                ", and no row is complete. Leave out such columns or set missing=mean."
            )
        raise InputError("empty_data", "Every row is excluded.")
    weights = _select_weights(weights, retained_indices)
    scaling, scaled = Scaling(), values
    if scale != "none":
        assert isinstance(values, np.ndarray) or is_sparse(values)
        is_unchanged = not missing_mask and retained_indices is None
        with translate_errors(features, retained_indices):
            reduce_rows = partial(_apply_to_rows, values, weights)
            scaling = fit_scaling(features, options, reduce_rows, moments if is_unchanged else None)
            scaled = scaling.apply(values)
    data = PreprocessedData(
        features, values, scaled, weights, retained_indices, scaling, means, notices
    )
    if distance != "gower":
        return data
    columns = features.origin.columns if features.origin else ()
    return _add_gower_encoding(data, columns, missing_mask if retains_missing else None)


def _add_gower_encoding(
    data: PreprocessedData, columns: Sequence[ModelColumn], missing_mask: MissingMask | None
) -> PreprocessedData:
    """Return `data` with its `encoded` rows, in which the cells of `missing_mask` are missing."""
    if not isinstance(data.values, np.ndarray):
        return data  # `resolve_distance` rejects it.
    is_missing = data.select_retained(missing_mask.is_missing) if missing_mask else None
    blocks = zip(columns, get_feature_slices(columns), strict=True)
    one_hot_slices = [block for column, block in blocks if column.categories]
    return replace(data, encoded=encode_rows(data.values, is_missing, one_hot_slices))


def _reject_negative_values(
    features: Features, missing_mask: MissingMask, options: FeatureOptions
) -> None:
    """Locate a domain error at the negative cell, not at a cell imputed with the negative mean."""
    if isinstance(options, DistanceOptions) and options.distance in BREGMAN_DISTANCES:
        divergence = get_divergence(options.distance)
        if divergence.domain != "real":
            values = np.where(missing_mask.is_missing, 1, np.asarray(features.values, np.float64))
            with translate_errors(features, None):
                divergence.check_domain(values + (options.smoothing or 0), options.distance)


def _review_columns(
    features: Features,
    missing_mask: MissingMask | None,
    weights: FloatArray | None,
    moments: ColumnMoments,
    options: FeatureOptions,
) -> tuple[Features, ColumnMoments]:
    """Mark the sentinels of a table and exclude its mostly empty columns."""
    rows = np.asarray(features.values)
    if missing_mask and options.missing_values:
        rows = np.where(missing_mask.is_missing, np.nan, rows)
    if marked := mark_sentinels(features, moments, partial(_apply_to_rows, rows, weights)):
        features, rows = marked, np.asarray(marked.values)
        missing_mask = find_missing_values(features, rows, options.missing_values)
        moments = compute_column_moments(rows, weights, _get_mask_array(missing_mask))
    if get_distance(options) == "gower" and moments.total_weight.all():
        return features, moments
    return exclude_mostly_empty_columns(features, moments, options)


def _apply_to_rows[Total](
    rows: Any,
    weights: FloatArray | None,
    function: Callable[[FloatArray, FloatArray | None], Total],
) -> Total:
    return function(rows, weights)


def _get_mask_array(missing_mask: MissingMask | None) -> BoolArray | None:
    return missing_mask.is_missing if missing_mask else None


def _validate_row_weights(
    features: Features, missing: Missing, is_excluded: BoolArray | None
) -> tuple[FloatArray | None, BoolArray | None]:
    """Return the weights with 0 for a missing one, and `is_excluded` with those rows added."""
    if features.weights is None:
        return None, is_excluded
    if (is_missing := np.isnan(features.weights)).any():
        if missing not in ("auto", "skip"):
            row = int(is_missing.argmax())
            raise features.build_error("missing_cell", "The weight is missing.", row)
        is_excluded = is_missing if is_excluded is None else is_missing | is_excluded
    weights = np.where(is_missing, 0, features.weights)
    return validate_weights(weights, features.row_count), is_excluded


def _select_weights(weights: FloatArray | None, indices: IndexArray | None) -> FloatArray | None:
    if weights is None or indices is None:
        return weights
    return validate_weights(weights[indices], len(indices))


def apply_preprocessing(
    request: Request[RowOptions], preprocessing: Preprocessing, distance: str | None = None
) -> PreprocessedData:
    """Read the input, and apply the fitted `preprocessing` of a model under `distance` to it.

    If the request's options have weights or a `reference_column`, the result has them too.
    """
    options, limits = request.options, request.limits
    if preprocessing.missing_values and "missing_values" in request.input_format.options:
        tokens = [*preprocessing.missing_values, *(options.missing_values or ())]
        options = options.model_copy(update={"missing_values": tokens})
    categorical = (column.name for column in preprocessing.columns or () if column.categories)
    role_names = (getattr(options, option, None) for option in _TEXT_COLUMN_OPTIONS)
    text_columns = [name for name in (*role_names, preprocessing.id_column, *categorical) if name]
    parsed_input = replace(request, options=options).read_input(text_columns)
    if not (features := _convert_array_input(parsed_input)):
        from bregma.preprocessing.column_selection import match_features

        features = match_features(parsed_input, preprocessing, options, limits)  # type: ignore[arg-type]
    if features.feature_count != preprocessing.n_features:
        detail = (
            f"The model takes {preprocessing.n_features} features, not {features.feature_count}."
        )
        raise InputError("column_mismatch", detail)
    if (row_weights := getattr(options, "weights", None)) is not None:
        features = replace(features, weights=validate_weights(row_weights, features.row_count))
    missing = options.missing or preprocessing.missing
    if missing == "mean" and preprocessing.means is None:
        detail = "missing=mean needs a model that holds the means. Fit it with missing=mean."
        raise InputError("inapplicable_option", detail)
    if missing == "auto" and preprocessing.means is None:
        missing = "skip"
    retains_missing = missing == "auto" and distance == "gower"
    columns = preprocessing.columns or ()
    if isinstance(features.values, np.ndarray) and any(column.sentinels for column in columns):
        masked = mask_sentinels(features.values, columns)
        features = replace(features, values=masked, has_missing_values=True)
    values = features.values
    if preprocessing.scale != "none" or isinstance(values, Fingerprints):
        values = _get_scalable_values(features, preprocessing.scale, limits)
    if preprocessing.missing == "mean":
        features = replace(features, has_missing_values=True)
    values, missing_mask = _validate_values(features, values, options, preprocessing.scale)
    means = None if preprocessing.means is None else np.array(preprocessing.means, np.float64)
    weights, is_excluded = _validate_row_weights(features, missing, None)
    if missing_mask and missing == "error":
        missing_mask.raise_error(
            f". Fill it, or set missing to skip{'' if means is None else ' or mean'}."
        )
    values, retained_indices, notices = _impute_or_skip(
        features, values, missing_mask, missing, means, is_excluded, retains_missing
    )
    assert isinstance(values, np.ndarray) or is_sparse(values)
    scaling = Scaling.from_preprocessing(preprocessing)
    weights = _select_weights(weights, retained_indices)
    with translate_errors(features, retained_indices):
        scaled = scaling.apply(values)
    data = PreprocessedData(
        features, values, scaled, weights, retained_indices, scaling, means, notices
    )
    if distance != "gower":
        return data
    return _add_gower_encoding(data, columns, missing_mask if retains_missing else None)


def _convert_array_input(parsed_input: Input) -> Features | None:
    """Return the features of an array input, or None for a table."""
    if isinstance(parsed_input, DenseInput):
        if not parsed_input.values.size:
            raise InputError("empty_data", "data needs at least one row and one column.")
        return Features(
            parsed_input.values,
            len(parsed_input.values),
            parsed_input.values.shape[1],
            parsed_input.has_missing_values,
        )
    if is_sparse(parsed_input):
        return Features(parsed_input, *parsed_input.shape)
    if isinstance(parsed_input, Fingerprints):
        return Features(parsed_input, len(parsed_input.packed), 8 * parsed_input.packed.shape[1])
    if isinstance(parsed_input, Condensed):
        return Features(parsed_input, parsed_input.n_rows, 0)
    return None


def check_scale(options: DistanceOptions) -> None:
    """Reject a `scale` whose output is outside the domain of `distance`."""
    if (scales := _SCALES_BY_DISTANCE.get(options.distance or "")) and options.scale not in scales:
        detail = f"scale={options.scale} does not apply to {options.distance}; omit scale."
        raise InputError("inapplicable_option", detail)
    produces_negatives = options.scale in ("standard", "robust")
    produces_zeros = options.scale == "range" and not options.smoothing
    domain = (
        get_divergence(options.distance).domain if options.distance in BREGMAN_DISTANCES else "real"
    )
    rejects_negatives = domain != "real" or options.distance == "tanimoto"
    if (produces_negatives and rejects_negatives) or (produces_zeros and domain == "positive"):
        raise InputError(
            "outside_domain",
            f"scale={options.scale} makes {'negative values' if produces_negatives else 'zeros'}, "
            f"which are outside the domain of {options.distance}. Use scale=auto, log, "
            "row_sum or range (with smoothing under itakura_saito).",
        )


def _get_scalable_values(features: Features, scale: str, limits: Limits) -> Values:
    values = features.values
    if isinstance(values, Fingerprints):
        return _unpack_bits(values, limits)
    if isinstance(values, Condensed):
        raise InputError("inapplicable_option", "scale does not apply to distances.")
    if is_sparse(values) and scale != "row_sum":
        detail = f"scale={scale} needs dense rows. Send those, or fit with none or row_sum."
        raise InputError("inapplicable_option", detail)
    return values


def unpack_fingerprints(data: PreprocessedData, limits: Limits) -> PreprocessedData:
    """Return `data` with any fingerprints unpacked, for a method that accepts only rows."""
    if not isinstance(data.values, Fingerprints):
        return data
    rows = _unpack_bits(data.values, limits)
    return replace(data, unscaled=rows, values=rows)


def _unpack_bits(fingerprints: Fingerprints, limits: Limits) -> FloatArray:
    """Return a (row_count, bit_count) matrix of zeros and ones."""
    limits.enforce_shape(len(fingerprints.packed), 8 * fingerprints.packed.shape[1])
    return np.unpackbits(fingerprints.packed, axis=1).astype(np.float64)


def _validate_values(
    features: Features, values: Values, options: RowOptions, scale: str
) -> tuple[Values, MissingMask | None]:
    """Return `values` and the mask of missing ones.

    Values that need preprocessing are converted to float64 and checked for infinities.
    """
    # A NaN in an array may be a failed computation, so it is missing only if `missing` is set.
    allows_missing = features.has_missing_values or options.missing is not None
    needs_conversion = allows_missing or options.missing_values or scale != "none"
    if not isinstance(values, np.ndarray) or not needs_conversion:
        return values, None
    with np.errstate(over="ignore"):
        converted = np.ascontiguousarray(values, np.float64)
    missing_mask = None
    is_finite = np.isfinite(converted.min()) and np.isfinite(converted.max())
    if not is_finite or options.missing_values:
        missing_mask = find_missing_values(features, converted, options.missing_values)
    if not is_finite:
        is_invalid = np.isinf(converted) & (~missing_mask.is_missing if missing_mask else True)
        is_invalid = is_invalid if allows_missing else is_invalid | np.isnan(converted)
        if is_invalid.any():
            with translate_errors(features, None):
                raise build_cell_error(
                    converted, is_invalid, "not_finite", "is not a finite number."
                )
    return converted, missing_mask


def _impute_or_skip(
    features: Features,
    values: Any,
    missing_mask: MissingMask | None,
    missing: Missing,
    means: FloatArray | None,
    is_excluded: BoolArray | None,
    retains_missing: bool,
) -> tuple[Values, IndexArray | None, list[Notice]]:
    """Return the complete rows, their input indices (None if all are retained), and notices.

    With `retains_missing`, the distance ignores imputed values, so only empty rows are skipped.
    """
    notices = list(features.notices)
    if missing_mask:
        is_skipped = (
            np.asarray(missing_mask.is_missing.all(axis=1))
            if retains_missing
            else missing_mask.find_skipped_rows(missing)
        )
        summary = missing_mask.summarize(is_skipped)
        notices += [
            notice
            for notice in summary.build_notices(features.row_count, features.origin)
            if not (retains_missing and notice.code == "cells_filled")
        ]
        if summary.imputed.row_count:
            assert means is not None
            values = np.where(missing_mask.is_missing, means, values)
        is_excluded = is_skipped if is_excluded is None else is_excluded | is_skipped
    if is_excluded is None or not is_excluded.any():
        return values, None, notices
    retained_indices = np.flatnonzero(~is_excluded)
    if isinstance(values, Fingerprints):
        return Fingerprints(values.packed[retained_indices]), retained_indices, notices
    return values[retained_indices], retained_indices, notices


def describe_preprocessing(data: PreprocessedData, options: RowOptions) -> Preprocessing:
    """Return the fitted state of `data`, from which `apply_preprocessing` repeats it."""
    origin, scaling = data.features.origin, data.scaling
    missing = options.missing or "auto"
    vectors = {"means": data.means, "offsets": scaling.offsets, "divisors": scaling.divisors}
    return Preprocessing(
        n_features=data.features.feature_count,
        columns=scaling.annotate_columns(origin.columns) if origin else None,
        id_column=origin.id_column if origin else None,
        missing="skip" if missing == "auto" and data.means is None else missing,
        missing_values=options.missing_values,
        scale=scaling.scale,
        **{name: vector.tolist() for name, vector in vectors.items() if vector is not None},
    )
