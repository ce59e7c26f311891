"""`transpose`: the features of an input become the rows that are clustered."""

from dataclasses import dataclass, field, replace

import numpy as np

from bregma.data.arrays import convert_to_rows, is_sparse, validate_weights
from bregma.errors import InputError
from bregma.inputs.request import Request
from bregma.options.operations import ClusterOptions
from bregma.options.stored_formats import ModelColumn
from bregma.preprocessing.features import FeatureOrigin, Features
from bregma.preprocessing.pipeline import fit_preprocessing, read_features
from bregma.preprocessing.preprocessed_data import PreprocessedData


@dataclass(frozen=True)
class _TransposedFeatures(Features):
    """Features whose errors refer to the rows and columns of the input as it was sent."""

    untransposed: Features = field(kw_only=True)

    def build_error(
        self, code: str, detail: str, row: int | None = None, feature: int | None = None
    ) -> InputError:
        input_row = super().build_error(code, detail, None, feature).column
        return self.untransposed.build_error(code, detail, input_row, row)


def preprocess_transposed(request: Request[ClusterOptions]) -> PreprocessedData:
    """Transpose the input's features, then fit the preprocessing to them and apply it."""
    options = request.options
    if options.scale in ("auto", "none"):  # Each row now spans the columns, so all share a unit.
        options = options.model_copy(update={"scale": "none"})
    return fit_preprocessing(_read_transposed_features(request), options, request.limits)


def _read_transposed_features(request: Request[ClusterOptions]) -> Features:
    """Select the input's features, and return them with shape (feature_count, row_count).

    `options.weights` has one weight for each selected feature.
    """
    options = request.options
    features = read_features(replace(request, options=options.model_copy(update={"weights": None})))
    values, row_count, feature_count = features.values, features.feature_count, features.row_count
    if not (isinstance(values, np.ndarray) or is_sparse(values)):
        detail = f"transpose needs a table or a matrix, not {request.input_format.name}. Omit it."
        raise InputError("inapplicable_option", detail)
    request.limits.enforce("max_columns", feature_count, "With transpose, the number of rows")
    if isinstance(values, np.ndarray):
        request.limits.enforce_shape(row_count, feature_count)
    return _TransposedFeatures(
        np.ascontiguousarray(values.T)
        if isinstance(values, np.ndarray)
        else convert_to_rows(values.T),
        row_count,
        feature_count,
        features.has_missing_values,
        features.origin and _transpose_origin(features.origin, features.row_count, request),
        None if options.weights is None else validate_weights(options.weights, row_count),
        notices=features.notices,
        untransposed=replace(features, values=np.empty((0, 0))),
    )


def _transpose_origin(
    origin: FeatureOrigin, row_count: int, request: Request[ClusterOptions]
) -> FeatureOrigin:
    """Exchange the ids and the feature names. Rows without ids are named by their indices."""
    from bregma.tables.table import (  # Imports pyarrow.
        Table,
        enforce_table_shape,
        make_unique_names,
    )

    ids = origin.get_feature_names()
    enforce_table_shape(request.limits, len(ids), row_count)
    names = origin.ids() if origin.ids else [f"row_{index}" for index in range(row_count)]
    ignored = dict(origin.ignored)
    if origin.id_column in ignored:
        ignored[origin.id_column] = "It names the features, and is returned in columns."
    return FeatureOrigin(
        [ModelColumn(name=name) for name in make_unique_names(names)],
        list(range(row_count)),
        ignored,
        None,
        ids.copy,
        Table((), len(ids)).format_line_suffix,
        sum(len(name.encode()) for name in ids),
    )
