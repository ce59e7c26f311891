"""Selection of a table's feature, id, weight and class columns, by options or by a model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.errors import InputError, format_values, quote_value
from bregma.limits import Limits
from bregma.options.common import FeatureOptions, RowOptions, ScoringOptions
from bregma.options.stored_formats import ModelColumn, Preprocessing
from bregma.preprocessing.booleans import is_boolean_column
from bregma.preprocessing.column_roles import ROLE_REASONS, infer_column_roles
from bregma.preprocessing.distance_columns import find_coordinate_columns, is_category_column
from bregma.preprocessing.feature_matrix import (
    build_feature_matrix,
    build_model_column,
    build_spelling_notices,
    normalize_categories,
    validate_numeric_column,
)
from bregma.preprocessing.features import Classes, FeatureOrigin, Features
from bregma.preprocessing.scaling_fit import get_distance
from bregma.tables.identifiers import (
    find_id_columns,
    has_id_type,
    is_date_column,
    is_id_name,
    is_unique_column,
)
from bregma.tables.number_parsing import replace_missing_with_null
from bregma.tables.table import Column, Table
from bregma.tables.type_inference import get_missing_tokens

CLASS_OPTIONS = ("label_column", "reference_column")
_ROLE_OPTIONS = ("id_column", "weight_column", *CLASS_OPTIONS)
_ID_REASON = "It identifies the rows, and is returned in ids."


def select_features(
    table: Table, options: FeatureOptions, limits: Limits, infers_roles: bool = True
) -> Features:
    """Return the features that `options` select; by default, the measurements and booleans.

    With `infers_roles=False`, the default is every numeric column but ids and dates.
    """
    _check_nonempty(table)
    role_columns = _get_role_columns(table, options)
    reasons = {column.position: f"It is the {option}." for option, column in role_columns.items()}
    for column in _get_columns(table, options.ignore_columns, "ignore_columns"):
        reasons.setdefault(column.position, "It is in ignore_columns.")
    requested = _get_columns(table, options.columns, "columns")
    categorical = _get_columns(table, options.categorical, "categorical")
    for column in requested + categorical:
        if reason := reasons.get(column.position):
            raise column.build_error("bad_option", f"{reason} So it cannot also be a feature.")
    distance, unrequested_reason = get_distance(options), "It is not in columns."
    if distance == "haversine" and len(requested) == 2:
        requested = find_coordinate_columns(requested) or requested
    elif distance == "haversine" and not requested:
        available = [column for column in table.columns if column.position not in reasons]
        requested = find_coordinate_columns(available)
        unrequested_reason = "It is not the latitude or the longitude."
    requested_by_position = {column.position: column for column in requested + categorical}
    remaining = [
        column
        for column in table.columns
        if column.position not in requested_by_position and column.position not in reasons
    ]
    id_candidates = find_id_columns(table, remaining)
    id_positions = {column.position for column in id_candidates}
    id_column = role_columns.get("id_column") or next(iter(id_candidates), None)
    if distance == "gower":
        categorical += [
            column
            for column in requested or remaining
            if column.position not in id_positions
            and is_category_column(column, options, bool(requested))
        ]
    categorical_positions = {column.position for column in categorical}
    for column in remaining:
        if column.position in categorical_positions:
            continue
        if column is id_column:
            reasons[column.position] = _ID_REASON
        elif requested:
            reasons[column.position] = unrequested_reason
        elif not (infers_roles and is_boolean_column(column, options)) and (
            reason := _find_exclusion_reason(
                column, table, options, column.position in id_positions
            )
        ):
            reasons[column.position] = reason
    if infers_roles and not requested:
        candidates = [column for column in table.columns if column.position not in reasons]
        for position, role in infer_column_roles(table, candidates).items():
            if position in categorical_positions:
                continue
            column = table.columns[position]
            reasons[position] = f"{ROLE_REASONS[role]} Name it in columns to use it."
            is_dense = column.row_indices is None
            if (
                role in ("counter", "id")
                and not id_column
                and is_dense
                and is_unique_column(column)
            ):
                id_column, reasons[position] = column, _ID_REASON
    feature_columns = (
        list(requested_by_position.values())
        if requested
        else [column for column in table.columns if column.position not in reasons]
    )
    ignored = {table.columns[position].name: reasons[position] for position in sorted(reasons)}
    if not feature_columns:
        explanation = " ".join(
            f"{quote_value(name)}: {ignored[name]}" for name in list(ignored)[:5]
        )
        raise InputError("no_features", f"No column holds numbers to cluster. {explanation}")
    feature_columns = _expand_columns(table, feature_columns, limits)
    model_columns = [
        build_model_column(column, column.position in categorical_positions, options)
        for column in feature_columns
    ]
    features = _build_features(
        table, feature_columns, model_columns, ignored, id_column, options, limits
    )
    notices = (*features.notices, *build_spelling_notices(model_columns))
    return _add_role_values(replace(features, notices=notices), role_columns, table, options)


def match_features(
    table: Table, preprocessing: Preprocessing, options: RowOptions, limits: Limits
) -> Features:
    """Return a model's features, matched by name if both have names, else by position."""
    _check_nonempty(table)
    model_columns = preprocessing.columns or []
    matches = [table.find_column(model_column.name) for model_column in model_columns]
    if not model_columns or not (table.has_header or all(matches)):
        return _match_by_position(table, preprocessing.n_features, options, limits)
    if missing_names := [
        expected.name
        for expected, column in zip(model_columns, matches, strict=True)
        if column is None
    ]:
        names = format_values((column.name for column in table.columns), 30)
        detail = (
            f"The model needs the columns {format_values(missing_names)}, "
            f"but the table has {names}."
        )
        raise InputError("column_mismatch", detail)
    feature_columns = _expand_columns(table, [column for column in matches if column], limits)
    positions = {column.position for column in feature_columns}
    remaining = [column for column in table.columns if column.position not in positions]
    role_columns = _get_role_columns(table, options)
    if not (id_column := role_columns.get("id_column")):
        id_column = table.find_column(preprocessing.id_column) if preprocessing.id_column else None
        id_column = id_column or next(iter(find_id_columns(table, remaining)), None)
    ignored = {column.name: "The model does not use it." for column in remaining}
    for option, column in role_columns.items():
        if column.name in ignored:
            ignored[column.name] = f"It is the {option}."
    if id_column and id_column.name in ignored:
        ignored[id_column.name] = _ID_REASON
    features = _build_features(
        table, feature_columns, model_columns, ignored, id_column, options, limits
    )
    return _add_role_values(features, role_columns, table, options)


def _match_by_position(
    table: Table, feature_count: int, options: RowOptions, limits: Limits
) -> Features:
    """Select `feature_count` features, inferring roles only if the numeric columns do not fit."""
    names = {*RowOptions.model_fields, *_ROLE_OPTIONS}
    values = options.model_dump(include=names, exclude_none=True)
    selection = ScoringOptions(**values)
    with suppress(InputError):  # An error in a column that is used recurs below.
        features = select_features(table, selection, limits, infers_roles=False)
        if features.feature_count == feature_count:
            return features
    return select_features(table, selection, limits)


def _get_role_columns(table: Table, options: RowOptions) -> dict[str, Column]:
    """Map each option that names a column for a role to that column."""
    return {
        option: table.get_column(name, option).expand_rows(table.row_count)
        for option in _ROLE_OPTIONS
        if (name := getattr(options, option, None)) is not None
    }


def _add_role_values(
    features: Features, role_columns: dict[str, Column], table: Table, options: RowOptions
) -> Features:
    """Return `features` with the weights and classes in `role_columns`."""
    weights = None
    if weight_column := role_columns.get("weight_column"):
        weights = validate_numeric_column(weight_column, table, options).to_floats()
    classes = {
        name: _encode_classes(role_columns[name], options)
        for name in CLASS_OPTIONS
        if name in role_columns
    }
    return replace(features, weights=weights, classes=classes)


def _expand_columns(table: Table, columns: list[Column], limits: Limits) -> list[Column]:
    limits.enforce_shape(table.row_count, len(columns))
    return [column.expand_rows(table.row_count) for column in columns]


def _check_nonempty(table: Table) -> None:
    if not table.row_count:
        raise InputError("empty_data", "The table has no rows of data.")


def _get_columns(table: Table, names: Sequence[str] | None, option: str) -> list[Column]:
    return [table.get_column(name, option) for name in dict.fromkeys(names or ())]


def _find_exclusion_reason(
    column: Column, table: Table, options: RowOptions, is_id_candidate: bool
) -> str | None:
    """Return why `column` is not a feature by default, or None if it is one."""
    if column.declared_role == "index":
        return "It is the data frame's index. Name it in columns to use it."
    if column.is_vector or column.uncomputed_row is not None:
        return None
    if column.numbers is None:
        if not column.is_text:
            return f"It holds {quote_value(str(column.cells.type))}, not numbers."
        example = pc.first(
            replace_missing_with_null(column.cells, get_missing_tokens(options))
        ).as_py()
        if example is None or not example.strip(",; "):
            return "It is empty."
        return (
            f"It is mostly text, such as {quote_value(example)}. Name it in categorical to use it."
        )
    if column.numbers.null_count == len(column.numbers):
        return "It is empty."
    is_unnamed_index = not column.position and not column.is_named and table.has_header
    is_id_like = is_unnamed_index or is_id_name(column.name)
    if (
        (is_id_like and has_id_type(column))
        or column.name.startswith("__index_level_")
        or is_id_candidate
    ):
        return "It looks like an id. Name it in columns to use it."
    return "It holds dates. Name it in columns to use it." if is_date_column(column) else None


def _build_features(
    table: Table,
    feature_columns: list[Column],
    model_columns: list[ModelColumn],
    ignored: dict[str, str],
    id_column: Column | None,
    options: RowOptions,
    limits: Limits,
) -> Features:
    feature_count = sum(model_column.feature_count for model_column in model_columns)
    limits.enforce_shape(table.row_count, feature_count)
    values, has_missing_values = build_feature_matrix(
        table, feature_columns, model_columns, options
    )
    ids = id_column.expand_rows(table.row_count).to_text() if id_column else None
    # Nothing here may reference the table, which is as large as the matrix.
    origin = FeatureOrigin(
        model_columns,
        [column.position for column in feature_columns],
        ignored,
        id_column.name if id_column else None,
        None if ids is None else ids.to_pylist,
        Table((), table.row_count, table.line_numbers).format_line_suffix,
        id_byte_count=0 if ids is None else ids.nbytes,
    )
    return Features(
        values, table.row_count, feature_count, has_missing_values, origin, notices=table.notices
    )


def _encode_classes(column: Column, options: RowOptions) -> Classes:
    """Encode `column` as indices into its sorted distinct values; missing and "-1" become -1."""
    text = normalize_categories(column, options)
    names = pc.unique(text).drop_null().to_pylist()
    names = [name for name in names if name != "-1"]
    are_integers = all(name.isdecimal() and len(name) < 20 for name in names)
    names.sort(key=int if are_integers else None)
    codes = pc.index_in(text, pa.array(names, pa.string())).fill_null(-1)
    return Classes(np.asarray(codes.to_numpy(), np.int64), names)
