"""Request fingerprints, which detect an Idempotency-Key reused for a different request."""

from email.message import Message
from hashlib import sha256
from mmap import mmap

from bregma_service.schemas.messages import Task

_GZIP_TIMESTAMP = slice(4, 8)


def compute_fingerprint(task: Task, body: bytes | mmap) -> str:
    """Return the request's SHA-256, excluding the multipart boundary and the gzip timestamp.

    Clients regenerate both on each retry.
    """
    header = Message()
    header["Content-Type"] = task.content_type
    digest = sha256("\n".join([header.get_content_type(), task.query, task.accept, ""]).encode())
    offset = _GZIP_TIMESTAMP.stop if "gzip" in task.content_encoding.lower() else 0
    with memoryview(body) as view:
        if boundary := header.get_boundary():
            delimiter = f"--{boundary}".encode("latin-1", errors="replace")
            while (delimiter_offset := body.find(delimiter, offset)) >= 0:
                digest.update(view[offset : delimiter_offset + 2])
                offset = delimiter_offset + len(delimiter)
        digest.update(view[offset:])
    return digest.hexdigest()
