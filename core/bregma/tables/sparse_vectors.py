"""Conversion of Spark ML vectors and of printed sparse vectors to dense lists."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.limits import Limits
from bregma.tables.table import Column

SPARK_VECTOR_TYPE = pa.struct(
    {
        "type": pa.int64(),
        "size": pa.int64(),
        "indices": pa.large_list(pa.int64()),
        "values": pa.large_list(pa.float64()),
    }
)
_FIELD_NAMES = frozenset(SPARK_VECTOR_TYPE.names)
SPARSE_VECTOR_TEXT = re.compile(
    r"\((?P<spark_size>\d{1,9}), ?\[(?P<indices>[\d, ]*)\], ?\[(?P<values>[^\]]*)\]\)"
    r"|SparseVector\((?P<pyspark_size>\d{1,9}), ?\{(?P<pyspark_pairs>[^}]*)\}\)"
    r"|\{(?P<pgvector_pairs>[^}]*)\}/(?P<pgvector_size>\d{1,9})"
)
_SPARSE, _DENSE = 0, 1


def is_spark_vector(fields: dict[str, Any]) -> bool:
    """Whether a JSON object is a Spark ML vector, which omits `size` and `indices` if dense."""
    return fields.get("type") in (_SPARSE, _DENSE) and (
        "values" in fields and fields.keys() <= _FIELD_NAMES
    )


def is_spark_vector_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_struct(data_type)) and sorted(data_type.names) == sorted(_FIELD_NAMES)


def parse_sparse_vectors(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parse vectors as Spark, PySpark and pgvector print them, into `SPARK_VECTOR_TYPE`."""
    vectors = [None if cell is None else _parse_vector(cell) for cell in text.to_pylist()]
    return pa.chunked_array([pa.array(vectors, SPARK_VECTOR_TYPE)])


def _parse_vector(cell: str) -> dict[str, Any]:
    def split_numbers(text: str) -> list[str]:
        return re.findall(r"[^\s,:\[\]()]+", text)

    try:
        if not (match := SPARSE_VECTOR_TEXT.fullmatch(cell)):
            values = split_numbers(cell.removeprefix("DenseVector"))
            return {"type": _DENSE, "values": list(map(float, values))}
        if match["spark_size"]:
            indices, values = split_numbers(match["indices"]), split_numbers(match["values"])
        else:
            pairs = split_numbers(match["pyspark_pairs"] or match["pgvector_pairs"] or "")
            indices, values = pairs[::2], pairs[1::2]
        first_index = 1 if match["pgvector_size"] else 0
        return {
            "type": _SPARSE,
            "size": int(match["spark_size"] or match["pyspark_size"] or match["pgvector_size"]),
            "indices": np.array(indices, np.int64) - first_index,
            "values": list(map(float, values)),
        }
    except ValueError, OverflowError:
        # A vector of length 1 is rejected if the column is used.
        return {"type": _DENSE, "values": [np.inf]}


def convert_spark_vectors(column: Column, limits: Limits) -> pa.ChunkedArray:
    """Expand a column of Spark ML vectors, dense or sparse, to lists of float64."""
    try:
        is_sparse, sizes, indices, values = (
            pc.struct_field(column.cells, field.name).cast(field.type).combine_chunks()
            for field in SPARK_VECTOR_TYPE
        )
    except pa.ArrowException:
        return column.cells
    is_sparse = pc.equal(is_sparse, _SPARSE).fill_null(False).to_numpy(zero_copy_only=False)
    if not is_sparse.any():
        return pa.chunked_array([values])
    value_counts, index_counts = (
        pc.list_value_length(lists).fill_null(0).to_numpy() for lists in (values, indices)
    )
    lengths = np.where(is_sparse, sizes.fill_null(-1).to_numpy(), value_counts)
    detail = "A sparse vector needs a size, and one index below that size for each value."
    if (is_invalid := (lengths < 0) | (index_counts != value_counts * is_sparse)).any():
        raise column.build_error("bad_sparse", detail, int(is_invalid.argmax()))
    limits.enforce_shape(len(lengths), int(lengths.max()))
    rows = np.repeat(np.arange(len(lengths)), value_counts)
    positions = np.arange(len(rows)) - (np.cumsum(value_counts) - value_counts)[rows]
    positions[is_sparse[rows]] = indices.flatten().fill_null(-1).to_numpy()
    if (is_invalid := (positions < 0) | (positions >= lengths[rows])).any():
        raise column.build_error("bad_sparse", detail, int(rows[is_invalid.argmax()]))
    offsets = np.append(0, np.cumsum(lengths))
    elements = np.zeros(offsets[-1])
    elements[offsets[rows] + positions] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, elements)])
