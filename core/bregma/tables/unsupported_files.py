"""Recognition of files that are not tables, and the error that lists the readable formats."""

import codecs
import re

from bregma.data.buffers import Buffer
from bregma.errors import ParseError, UnsupportedFormatError

_FORMAT_NAMES = (
    "CSV, TSV, .xlsx, Parquet, Arrow, JSON, JSON Lines, ARFF, .npy or .npz, "
    "which may be gzipped or zipped"
)
_HEAD_BYTES = 4096
_SIGNATURES = {
    "a PNG image": rb"\x89PNG",
    "a JPEG image": rb"\xff\xd8\xff",
    "a GIF image": rb"GIF8[79]a",
    "a PDF document": rb"%PDF-",
    "an RTF document": rb"\{\\rtf",
    "an .xls, .doc or password-protected Office file": rb"\xd0\xcf\x11\xe0",
    "an SQLite database": rb"SQLite format 3\0",
    "an HDF5 file": rb"\x89HDF",
    "a bzip2, xz, Zstandard, 7z, RAR or tar archive": (
        rb"BZh\d1AY&SY|\xfd7zXZ|\(\xb5/\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]"
    ),
    "an HTML page": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|!--|(html|head|body|table|meta)[\s>])",
    "an XML document": rb"(\xef\xbb\xbf)?\s*<(\?xml|svg)\s",
}
_SIGNATURE_PATTERNS = {name: re.compile(pattern) for name, pattern in _SIGNATURES.items()}
_CONTROL_BYTES = frozenset(range(32)) - frozenset(b"\t\n\v\f\r\x1a\x1b")
# Text may use two control characters as delimiters, as Hive does.
_MAX_DISTINCT_CONTROL_BYTES = 2
_UNMARKED_UTF16 = re.compile(rb"\0?([\t-~]\0){3}")


def build_unsupported_file_error(description: str) -> UnsupportedFormatError:
    detail = f"The file is {description}, not a table in a readable format. Send {_FORMAT_NAMES}."
    return UnsupportedFormatError("unsupported_media_type", detail)


def reject_known_signature(content: Buffer) -> None:
    """Raise if `content` starts with the signature of a format that has no reader."""
    head = bytes(content[:_HEAD_BYTES])
    for description, pattern in _SIGNATURE_PATTERNS.items():
        if pattern.match(head):
            raise build_unsupported_file_error(description)


def reject_binary_content(content: Buffer) -> None:
    """Raise if `content`, whose encoding is not specified, cannot be text."""
    head = bytes(content[:_HEAD_BYTES])
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return
    if _UNMARKED_UTF16.match(head):
        raise build_nul_error()
    is_mostly_nul = 10 * head[:200].count(0) > len(head[:200])
    if is_mostly_nul or len(_CONTROL_BYTES.intersection(head)) > _MAX_DISTINCT_CONTROL_BYTES:
        raise build_unsupported_file_error("binary data (or UTF-16 that needs encoding set)")


def build_nul_error() -> ParseError:
    detail = "The file has NUL characters. If it is UTF-16, set encoding=utf-16-le or utf-16-be."
    return ParseError("bad_csv", detail)
