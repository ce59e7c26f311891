"""Each job's directory: `request` until it ends, and `result-<attempt>` if it succeeds.

A CSV or HTML result also has its JSON form in `result-<attempt>.json`. Each file has its checksum
in `<name>.sha256`, except those that were written before checksums were stored.
"""

import errno
import hashlib
import os
import shutil
from contextlib import suppress
from io import BufferedReader
from mmap import mmap
from pathlib import Path

import orjson

from bregma.options.media_types import CSV, HTML
from bregma_service.schemas.problems import ProblemError

_MIN_FREE_BYTES = 256 << 20


class CorruptFileError(ProblemError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            500,
            "corrupt_job_file",
            f"The file jobs/{path.parent.name}/{path.name} in BREGMA_DATA_DIR is missing or "
            "corrupt. Submit the job again, with a new Idempotency-Key if it had one.",
        )


class JobFiles:
    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir.absolute() / "jobs"

    def create_root_directory(self) -> None:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def get_request_path(self, job_id: str) -> Path:
        return self._root / job_id / "request"

    def get_result_path(self, job_id: str, attempt: int) -> Path:
        return self._root / job_id / f"result-{attempt}"

    def get_json_result_path(self, job_id: str, attempt: int) -> Path:
        return self.get_result_path(job_id, attempt).with_suffix(".json")

    def save_request(self, job_id: str, body: bytes | mmap) -> None:
        disk = shutil.disk_usage(self._root)
        # Accepted jobs need disk space for their results, and SQLite needs some even to delete.
        if disk.free - len(body) < min(_MIN_FREE_BYTES, disk.total // 10):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        (self._root / job_id).mkdir(mode=0o700)
        _save_with_checksum(self.get_request_path(job_id), body)
        _sync_directory(self._root / job_id)
        _sync_directory(self._root)

    def save_result(self, job_id: str, attempt: int, body: bytes, json_body: bytes) -> None:
        _save_with_checksum(self.get_result_path(job_id, attempt), body)
        if json_body:
            _save_with_checksum(self.get_json_result_path(job_id, attempt), json_body)
        _sync_directory(self._root / job_id)

    def remove_all_but_result(self, job_id: str, attempt: int) -> None:
        result_paths = (
            self.get_result_path(job_id, attempt),
            self.get_json_result_path(job_id, attempt),
        )
        retained_paths = {*result_paths, *map(get_checksum_path, result_paths)}
        with suppress(FileNotFoundError):
            for path in set((self._root / job_id).iterdir()) - retained_paths:
                path.unlink(missing_ok=True)

    def remove_directory(self, job_id: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / job_id)


def get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def verify_request(path: Path) -> None:
    """Raise CorruptFileError unless the file matches its checksum, if it has one."""
    with _open_stored_file(path) as file:
        _verify_checksum(path, hashlib.file_digest(file, "sha256").hexdigest())


def read_verified_result(path: Path, media_type: str) -> bytes:
    with _open_stored_file(path) as file:
        content = file.read()
    has_checksum = _verify_checksum(path, hashlib.sha256(content).hexdigest())
    if not has_checksum and not _is_well_formed(content, media_type):
        raise CorruptFileError(path)
    return content


def _open_stored_file(path: Path) -> BufferedReader:
    # If the job's directory is missing too, the volume may be unmounted, which is transient.
    if path.parent.is_dir() and not path.exists():
        raise CorruptFileError(path)
    return path.open("rb")


def _verify_checksum(path: Path, actual_checksum: str) -> bool:
    """Return whether `path` has a checksum. Raise CorruptFileError if it is a different one."""
    try:
        expected_checksum = get_checksum_path(path).read_bytes()
    except FileNotFoundError:
        return False
    if actual_checksum.encode() != expected_checksum:
        raise CorruptFileError(path)
    return True


def _is_well_formed(content: bytes, media_type: str) -> bool:
    """Detect truncation and zeroed blocks in a result that has no checksum."""
    if terminator := {CSV: b"\n", HTML: b"</html>"}.get(media_type):
        return content.endswith((terminator, terminator + b"\n")) and bytes(512) not in content
    try:
        orjson.loads(content)
    except orjson.JSONDecodeError:
        return False
    return True


def _save_with_checksum(path: Path, content: bytes | mmap) -> None:
    _write_atomically(get_checksum_path(path), hashlib.sha256(content).hexdigest().encode())
    _write_atomically(path, content)


def _write_atomically(path: Path, content: bytes | mmap) -> None:
    """Write the file atomically. It is durable once the caller has synced its directory."""
    temporary_path = path.with_name(f"{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
