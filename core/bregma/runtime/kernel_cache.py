"""The on-disk cache of compiled kernels, keyed by their source and that of all their imports.

numba's own cache misses an edit to a callee in another file, crashes on a corrupt entry, and
writes beside the source if its directory is read-only. This module replaces its storage layer.
"""

import hashlib
import os
import pickle
import re
import secrets
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

_IMPORT = re.compile(
    r"^ *(?:from (bregma[\w.]*) import (\([^)]*\)|.*)|import (bregma[\w.]*))", re.MULTILINE
)
_CHECKSUM_BYTES = 4


def get_cache_directory() -> Path:
    """Return `BREGMA_CACHE_DIR`, or else `bregma` in the user's cache directory."""
    if directory := os.environ.get("BREGMA_CACHE_DIR"):
        return Path(directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()) / "bregma"


@cache
def _find_source(module_name: str) -> Path | None:
    package, *parts = module_name.split(".")
    if package not in sys.modules:
        return None
    stem = Path(sys.modules[package].__path__[0], *parts)
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


@cache
def _scan_source(path: Path) -> tuple[bytes, set[Path]]:
    """Return a source file's hash and the project files that it imports directly."""
    source = path.read_text(encoding="utf-8")
    module_names = set()
    for parent, members, module_name in _IMPORT.findall(source):
        module_names.add(parent or module_name)
        module_names.update(f"{parent}.{member}" for member in re.findall(r"\w+", members))
    imported_paths = set(filter(None, map(_find_source, module_names)))
    return hashlib.sha256(source.encode()).digest(), imported_paths


@cache
def _hash_import_closure(path: Path) -> bytes:
    paths, pending = {path}, [path]
    while pending:
        new_paths = _scan_source(pending.pop())[1] - paths
        paths |= new_paths
        pending += new_paths
    return hashlib.sha256(b"".join(sorted(_scan_source(path)[0] for path in paths))).digest()


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """One checksummed file for each signature of `function`. A corrupt file is a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _get_path(self, signature: object, codegen: Any) -> Path:
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        source_hash = _hash_import_closure(Path(self._function.__code__.co_filename))
        platform = (sys.implementation.cache_tag, numba.__version__, codegen.magic_tuple())
        key = hashlib.sha256(repr((source_hash, str(signature), platform)).encode()).hexdigest()
        return get_cache_directory() / f"{name}-{key[:24]}.kernel"

    def load_overload(self, sig: object, target_context: Any) -> Any:
        """Return the cached compilation of the signature `sig`, or None."""
        with suppress(OSError):
            content = self._get_path(sig, target_context.codegen()).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _compute_checksum(payload) and payload:
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: object, cres: Any) -> None:
        """Write the compilation `cres` atomically, since several processes may compile at once."""
        path, payload = self._get_path(sig, cres.codegen), serialize.dumps(cres._reduce())
        temporary_path = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(_compute_checksum(payload) + payload)
            temporary_path.replace(path)
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write compiled kernels to {path.parent}: {error.strerror}. "
                "Set BREGMA_CACHE_DIR to a writable directory",
            ) from None
