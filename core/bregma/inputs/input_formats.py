"""The registry of input formats (JSON fields and file types), and format detection."""

import pkgutil
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from bregma.data.arrays import SparseRows
from bregma.data.buffers import GZIP_MAGIC, Buffer, decompress_gzip
from bregma.data.formats import Condensed, Fingerprints
from bregma.errors import InputError, ParseError, UnsupportedFormatError, quote_value
from bregma.inputs import archives
from bregma.inputs.dense import DenseInput, read_dense, read_npy, read_vector
from bregma.inputs.json_files import parse_json_file
from bregma.inputs.json_parser import ArrayFields
from bregma.inputs.sparse import read_sparse
from bregma.limits import Limits
from bregma.options import media_types
from bregma.options.common import Options, RowOptions
from bregma.tables.unsupported_files import build_unsupported_file_error, reject_known_signature

if TYPE_CHECKING:
    from bregma.tables.table import Table

type Input = DenseInput | Table | SparseRows | Fingerprints | Condensed
type TableReader = Callable[[Any, RowOptions, Limits, Collection[str]], "Table"]

_CELL_OPTIONS = frozenset({"missing", "missing_values"})
_TABLE_OPTIONS = (
    _CELL_OPTIONS
    | {"columns", "ignore_columns", "categorical", "decimal"}
    | {"id_column", "weight_column", "label_column", "reference_column"}
)
_SHEET_OPTIONS = _TABLE_OPTIONS | {"header_row", "footer_rows", "sheet"}
_TEXT_OPTIONS = _TABLE_OPTIONS | {"header_row", "footer_rows", "delimiter", "encoding"}
_INPUT_OPTIONS = _SHEET_OPTIONS | _TEXT_OPTIONS


@dataclass(frozen=True)
class InputFormat:
    """An input format and its reader."""

    name: str
    reader: Callable[[Any, Limits], Input] | str
    """A table reader is specified as `module:function`, and imported lazily."""
    options: frozenset[str] = frozenset()
    """The format-dependent options that apply to this format."""
    arrays: ArrayFields = False
    """The fields that the JSON parser converts to NumPy arrays."""
    signatures: tuple[bytes, ...] = ()
    filename: str = ""
    """The name of the uploaded file, for error messages."""

    def read(
        self, content: Any, options: Options, limits: Limits, text_columns: Collection[str]
    ) -> Input:
        for name in options.get_set_names():
            if name in _INPUT_OPTIONS and name not in self.options:
                input_formats = (*FIELD_FORMATS.values(), *FILE_FORMATS.values())
                format_names = dict.fromkeys(
                    input_format.name
                    for input_format in input_formats
                    if name in input_format.options
                )
                detail = f"{name} does not apply to {self.name}, only to {', '.join(format_names)}."
                raise InputError("inapplicable_option", detail)
        with _add_filename_to_errors(self.filename):
            if not isinstance(self.reader, str):
                return self.reader(content, limits)
            assert isinstance(options, RowOptions)
            reader: TableReader = pkgutil.resolve_name(f"bregma.tables.{self.reader}")
            from bregma.tables.vector_cells import decode_vector_columns  # Imports pyarrow.

            table = reader(content, options, limits, text_columns)
            return decode_vector_columns(table, options, limits)


@contextmanager
def _add_filename_to_errors(filename: str) -> Iterator[None]:
    """Prefix `filename` to the errors that report a corrupt file."""
    try:
        yield
    except ParseError as error:
        if filename:
            error.detail = f"{quote_value(filename)}: {error.detail}"
        raise


def _read_fingerprints(rows: object, limits: Limits) -> Fingerprints:
    if not isinstance(rows, list) or set(map(type, rows)) != {str}:
        detail = "fingerprints must be a list of hexadecimal strings, one per row."
        raise InputError("bad_fingerprints", detail)
    limits.enforce("max_rows", len(rows), "The number of rows")
    limits.enforce("max_columns", 4 * len(rows[0]), "The number of bits in a fingerprint")
    return Fingerprints.from_hex(rows)


FIELD_FORMATS = {
    input_format.name: input_format
    for input_format in (
        InputFormat("data", read_dense, _CELL_OPTIONS, arrays=True),
        InputFormat("records", "records:read_records", _TABLE_OPTIONS),
        InputFormat(
            "sparse", read_sparse, arrays={"indptr": True, "indices": True, "values": True}
        ),
        InputFormat("fingerprints", _read_fingerprints),
        InputFormat(
            "distances",
            lambda values, limits: Condensed(read_vector(values, "distances")),
            arrays=True,
        ),
        InputFormat("source", lambda pattern, limits: pattern, _TABLE_OPTIONS),
        InputFormat("tree", lambda fields, limits: fields, arrays={"linkage": True}),
    )
}
DATA_FRAME_FORMAT = InputFormat("a data frame", "columnar:read_data_frame", _TABLE_OPTIONS)
ARRAY_FIELDS = {name: input_format.arrays for name, input_format in FIELD_FORMATS.items()}

_CSV_FORMAT = InputFormat("CSV", "delimited:read_delimited", _TEXT_OPTIONS)
_ARROW_FORMAT = InputFormat(
    "Arrow",
    "columnar:read_arrow",
    _TABLE_OPTIONS,
    signatures=(b"ARROW1\0", b"\xff\xff\xff\xff"),
)
FILE_FORMATS = {
    media_types.NPY: InputFormat(".npy", read_npy, _CELL_OPTIONS, signatures=(b"\x93NUMPY",)),
    media_types.CSV: _CSV_FORMAT,
    media_types.TSV: _CSV_FORMAT,
    media_types.PARQUET: InputFormat(
        "Parquet",
        "columnar:read_parquet",
        _TABLE_OPTIONS,
        signatures=(b"PAR1\x15",),
    ),
    media_types.ARROW: _ARROW_FORMAT,
    media_types.ARROW_FILE: _ARROW_FORMAT,
    media_types.XLSX: InputFormat("xlsx", "workbook:read_workbook", _SHEET_OPTIONS),
    media_types.NPZ: InputFormat(".npz", archives.read_npz, _CELL_OPTIONS),
    media_types.ARFF: InputFormat("ARFF", "arff:read_arff", _TABLE_OPTIONS | {"encoding"}),
}
_MEDIA_TYPE_BY_SUFFIX = {
    ".npy": media_types.NPY,
    ".npz": media_types.NPZ,
    ".parquet": media_types.PARQUET,
    ".arrow": media_types.ARROW,
    ".xlsx": media_types.XLSX,
    ".arff": media_types.ARFF,
    ".json": media_types.JSON,
    ".jsonl": media_types.JSON_LINES,
    ".ndjson": media_types.JSON_LINES,
}
# Unregistered media types have several names in use.
_MEDIA_TYPE_ALIASES = {
    media_types.NDJSON: media_types.JSON_LINES,
    "application/ndjson": media_types.JSON_LINES,
    "application/jsonlines": media_types.JSON_LINES,
    "application/x-jsonlines": media_types.JSON_LINES,
    "text/arff": media_types.ARFF,
    "application/x-arff": media_types.ARFF,
    "application/x-zip-compressed": media_types.ZIP,
}
_TEXT_SIGNATURES = {
    media_types.ARFF: re.compile(rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\n]*+)*+@relation\s"),
    media_types.JSON: re.compile(
        rb'(?:\xef\xbb\xbf)?\s*+(?:\{\s*+"[^"]*+"\s*+:|\[\s*+(?:\{\s*+"|\[))'
    ),
}
_HEAD_BYTES = 2**16


def identify_body(content: Buffer, media_type: str, limits: Limits) -> tuple[InputFormat, Any]:
    """Return a raw body's format and content: by `media_type`, or by signature if unspecified."""
    media_type = _MEDIA_TYPE_ALIASES.get(media_type, media_type)
    is_unspecified = media_type in ("", "application/octet-stream")
    if is_unspecified and (input_format := _match_signature(content)):
        return input_format, content
    reject_known_signature(content)
    is_archive = bytes(content[:4]) in archives.ZIP_SIGNATURES
    if media_type in (media_types.JSON_LINES, media_types.ZIP) or (
        is_archive and (is_unspecified or media_type in FILE_FORMATS or "vnd." in media_type)
    ):
        return _detect_file_format(content, "", media_type, limits)
    if media_type in FILE_FORMATS:
        return FILE_FORMATS[media_type], content
    supported = ", ".join((media_types.JSON, media_types.MULTIPART, *media_types.FILE_TYPES))
    raise UnsupportedFormatError(
        "unsupported_media_type",
        f"Cannot read a body of type {quote_value(media_type)}. "
        f"Set Content-Type to one of {supported}.",
    )


def identify_file(
    content: Buffer, filename: str, media_type: str, limits: Limits
) -> tuple[InputFormat, Any]:
    """Return a file's format and decompressed content.

    The signature takes precedence, because the media types that browsers send are unreliable.
    """
    media_type = _MEDIA_TYPE_ALIASES.get(media_type, media_type)
    with _add_filename_to_errors(filename):
        input_format, content = _detect_file_format(content, filename.lower(), media_type, limits)
    if input_format in FILE_FORMATS.values():
        input_format = replace(input_format, filename=filename)
    return input_format, content


def _detect_file_format(
    content: Buffer, filename: str, media_type: str, limits: Limits, is_member: bool = False
) -> tuple[InputFormat, Any]:
    """Detect the format by signature, then by suffix, then by `media_type`; the default is CSV."""
    if content[:2] == GZIP_MAGIC:
        content, filename = decompress_gzip(content, limits), filename.removesuffix(".gz")
    if input_format := _match_signature(content):
        return input_format, content
    if bytes(content[:4]) in archives.ZIP_SIGNATURES:
        return _detect_archive_format(content, limits, is_member)
    reject_known_signature(content)
    media_type = _MEDIA_TYPE_BY_SUFFIX.get(PurePath(filename).suffix, media_type)
    if media_type != media_types.JSON_LINES:
        for text_type, pattern in _TEXT_SIGNATURES.items():
            if pattern.match(content, 0, _HEAD_BYTES):
                media_type = text_type
    if media_type not in (media_types.JSON, media_types.JSON_LINES):
        return FILE_FORMATS.get(media_type, _CSV_FORMAT), content
    name, value = parse_json_file(content, media_type != media_types.JSON, limits, ARRAY_FIELDS)
    return FIELD_FORMATS[name], value


def _detect_archive_format(
    content: Buffer, limits: Limits, is_member: bool
) -> tuple[InputFormat, Any]:
    """Detect a workbook or an .npz file, or else unpack the archive's only table."""
    with archives.open_archive(content, limits) as archive:
        archives.reject_office_document(archive)
        names = archive.namelist()
        if "[Content_Types].xml" in names:
            return FILE_FORMATS[media_types.XLSX], content
        if names and all(name.endswith(".npy") and "/" not in name for name in names):
            return FILE_FORMATS[media_types.NPZ], content
        if is_member:
            raise build_unsupported_file_error("a zip archive inside a zip archive")
        name = archives.find_table_member(archive)
        member = archives.read_member(archive, name)
    return _detect_file_format(member, name.lower(), "", limits, is_member=True)


def _match_signature(content: Buffer) -> InputFormat | None:
    prefix = bytes(content[:8])
    for input_format in FILE_FORMATS.values():
        if prefix.startswith(input_format.signatures):
            return input_format
    return None
