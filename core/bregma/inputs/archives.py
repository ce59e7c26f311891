"""Zip archives: a zipped table, NumPy's .npz, and the packages of office documents."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

import numpy as np
import scipy

from bregma.data.arrays import SparseRows
from bregma.data.buffers import Buffer
from bregma.errors import InputError, ParseError, format_values
from bregma.inputs.dense import DenseInput, read_npy, read_npy_shape
from bregma.inputs.sparse import read_sparse
from bregma.limits import Limits
from bregma.tables.unsupported_files import build_unsupported_file_error

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_BYTES_PER_DIRECTORY_ENTRY = 600
_BLOCK_BYTES = 2**20
_DOCUMENT_MEMBERS = {
    "word/document.xml": "a Word document",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "xl/workbook.bin": "an .xlsb workbook",
    "META-INF/manifest.xml": "an OpenDocument file",
    "Index/Document.iwa": "a Numbers or Pages document",
}
_AUXILIARY_MEMBER = re.compile(
    r"(^|/)(\.[^/.]|__MACOSX/|(_SUCCESS|Thumbs\.db|desktop\.ini)$)", re.IGNORECASE
)
_DOCUMENTATION_MEMBER = re.compile(
    r"(^|/)(readme|license|citation)[^/]{0,40}$|\.(md|names|pdf|html?|docx?|png|jpe?g)$",
    re.IGNORECASE,
)
_SPARSE_FORMATS = (b"csr", b"csc", b"coo")


@contextmanager
def open_archive(content: Buffer, limits: Limits) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive, after enforcing `limits` on its directory and its unpacked size."""
    data = bytes(content)
    directory_bytes = _BYTES_PER_DIRECTORY_ENTRY * data.count(b"PK\x01\x02")
    limits.reserve("max_job_memory_bytes", directory_bytes, "The memory for the zip directory")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            # For other methods, zipfile does not bound the output of one read.
            methods = {member.compress_type for member in members}
            is_encrypted = any(member.flag_bits & 1 for member in members)
            if is_encrypted or methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                detail = "The zip archive is encrypted or does not use Deflate. Unzip it first."
                raise ParseError("bad_zip", detail)
            byte_count = sum(member.file_size for member in members)
            limits.reserve("max_decompressed_bytes", byte_count, "The unpacked zip archive")
            yield archive
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        OverflowError,
        NotImplementedError,
        ValueError,
    ):
        detail = "The zip archive, .xlsx or .npz file is corrupt or truncated."
        raise ParseError("bad_zip", detail) from None


def read_member(archive: zipfile.ZipFile, name: str) -> bytearray:
    """Read a member in blocks, so that memory is bounded even if its declared size is false."""
    content = bytearray()
    with archive.open(name) as stream:
        while block := stream.read(_BLOCK_BYTES):
            content += block
    return content


def reject_office_document(archive: zipfile.ZipFile) -> None:
    for name in _DOCUMENT_MEMBERS.keys() & archive.namelist():
        raise build_unsupported_file_error(_DOCUMENT_MEMBERS[name])


def find_table_member(archive: zipfile.ZipFile) -> str:
    """Return the name of the only member that is neither metadata nor documentation."""
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not _AUXILIARY_MEMBER.search(name)
    ]
    names = [name for name in names if not _DOCUMENTATION_MEMBER.search(name)] or names
    if len(names) != 1:
        contents = f"{len(names):,} files: {format_values(names)}" if names else "no file"
        detail = f"The zip archive must contain one table, but it has {contents}."
        raise InputError("ambiguous_archive", detail)
    return names[0]


def read_npz(content: Buffer, limits: Limits) -> DenseInput | SparseRows:
    """Read the only array or only matrix of `numpy.savez`, or that of `scipy.sparse.save_npz`."""
    with open_archive(content, limits) as archive:
        arrays = {
            PurePosixPath(name).stem: read_member(archive, name)
            for name in dict.fromkeys(archive.namelist())
        }
    if arrays.keys() >= {"format", "shape", "data"}:
        return _read_sparse_matrix(arrays, limits)
    names = [name for name in arrays if len(arrays) == 1 or len(read_npy_shape(arrays[name])) > 1]
    if len(names) != 1:
        detail = (
            f"The .npz file must contain one matrix, but its arrays are {format_values(arrays)}. "
            "Save the rows alone with numpy.save."
        )
        raise InputError("ambiguous_archive", detail)
    return read_npy(arrays[names[0]], limits)


def _read_sparse_matrix(arrays: dict[str, bytearray], limits: Limits) -> SparseRows:
    """Convert SciPy's members to CSR. SciPy's conversions trust indices, so they are validated."""

    def read_vector(name: str) -> np.typing.NDArray[np.float64]:
        entry_limits = limits.model_copy(update={"max_rows": 2**63 - 1})
        return read_npy(arrays[name], entry_limits).values.astype(np.float64).ravel()

    layout = bytes(arrays["format"][-3:])
    try:
        if layout not in _SPARSE_FORMATS:
            raise ValueError(layout)
        row_count, column_count = map(int, read_vector("shape"))
        limits.enforce("max_rows", row_count, "The number of rows")
        limits.enforce("max_columns", column_count, "The number of columns")
        values = read_vector("data")
        if layout == b"coo":
            coordinates = read_vector("row").astype(np.int64), read_vector("col").astype(np.int64)
            return scipy.sparse.coo_array((values, coordinates), (row_count, column_count)).tocsr()
        fields = {
            "indptr": read_vector("indptr"),
            "indices": read_vector("indices"),
            "values": values,
            "n_columns": column_count if layout == b"csr" else row_count,
        }
        if layout == b"csr":
            return read_sparse(fields, limits)
        transposed_limits = {"max_rows": limits.max_columns, "max_columns": limits.max_rows}
        return read_sparse(fields, limits.model_copy(update=transposed_limits)).T.tocsr()
    except InputError:
        raise
    except KeyError, ValueError, OverflowError:
        detail = "The .npz file is not a valid CSR, CSC or COO matrix from scipy.sparse.save_npz."
        raise ParseError("bad_npy", detail) from None
