"""The source root (a directory or object store), and globbing that is confined to it."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from bregma.errors import BregmaError, InputError, LimitError, UnavailableError, quote_value

# Globs and directories skip names that begin with an underscore or a period.
LABELS_DIRECTORY = "_labels"

_MAX_PATTERN_LENGTH = 1024
_MAX_FILES = 200_000
_is_glob = re.compile(r"[*?\[]").search


@dataclass(frozen=True)
class SourceRoot:
    """The source root. Names are relative to it, and clients never see absolute paths."""

    filesystem: fs.FileSystem
    base_path: str
    client: str
    """The only client whose labels `find` returns."""

    @classmethod
    def open(cls, location: str, client: str = "") -> SourceRoot:
        try:
            is_uri = "://" in location
            files, base = (
                fs.FileSystem.from_uri(location) if is_uri else (fs.LocalFileSystem(), location)
            )
            is_local = isinstance(files, fs.LocalFileSystem)
            root = cls(files, os.path.realpath(base) if is_local else base.rstrip("/"), client)
            if files.get_file_info(root.base_path).type == fs.FileType.Directory:
                return root
            cause = "is not a directory"
        except (pa.ArrowException, OSError) as error:
            # pyarrow's message may quote the URL, including credentials.
            cause = f"cannot be opened ({type(error).__name__})"
        raise UnavailableError("source_unavailable", f"BREGMA_SOURCE_ROOT {cause}.")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def get_labels_name(self, identifier: str) -> str:
        """The name of a data set of this client's labels. `identifier` has no hyphen."""
        return f"{LABELS_DIRECTORY}/{self._owner_prefix}{identifier}"

    @cached_property
    def _owner_prefix(self) -> str:
        return self.client and f"{hashlib.sha256(self.client.encode()).hexdigest()[:32]}-"

    @cached_property
    def _labels_path_prefix(self) -> str:
        path = f"{self.base_path}/{LABELS_DIRECTORY}"
        return f"{os.path.realpath(path) if self.is_local else path}/".casefold()

    def _is_readable(self, path: str) -> bool:
        """Whether a resolved `path` is outside other clients' labels and all drafts."""
        path = path.casefold()  # The file system may be case-insensitive.
        if not path.startswith(self._labels_path_prefix):
            return True
        name = path.removeprefix(self._labels_path_prefix).partition("/")[0]
        return re.fullmatch(rf"{self._owner_prefix}\w+", name) is not None

    def resolve_path(self, name: str) -> str:
        """Resolve `name` to an absolute path. Do not cache it: a symbolic link may change."""
        path = f"{self.base_path}/{name}".rstrip("/") or "/"
        if not self.is_local:
            return path
        real_path = os.path.realpath(path)
        if not Path(real_path).is_relative_to(self.base_path):
            detail = f"{quote_value(name)} is a symbolic link that leads out of the source root."
            raise InputError("outside_source_root", detail)
        return real_path

    @contextmanager
    def translate_errors(
        self, error_type: type[BregmaError], code: str, failure: str
    ) -> Iterator[None]:
        """Convert a storage or format error to `error_type`, and remove the root's path from it."""
        try:
            yield
        except BregmaError, MemoryError:  # These are also instances of the classes below.
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            cause = " ".join(str(error).replace(f"{self.base_path}/", "").split()).rstrip(".")
            raise error_type(code, f"{failure}: {cause[:300]}.") from None

    def find_files(self, pattern: object) -> list[str]:
        """Return the distinct files that match `pattern`, in natural order (2 before 10)."""
        parts = _split_pattern(pattern)
        with self.translate_errors(
            InputError, "unreadable_source", f"Cannot list {quote_value(pattern)}"
        ):
            names_by_path: dict[str, str] = {}
            for name in self._iterate_matches(PurePosixPath(), parts, set()):
                names_by_path.setdefault(self.resolve_path(name), name)
                if len(names_by_path) > _MAX_FILES:
                    detail = f"source names over {_MAX_FILES:,} files; join them into fewer."
                    raise LimitError("too_many_files", detail)
        if not names_by_path:
            detail = f"No file under the source root matches {quote_value(pattern)}."
            raise InputError("source_not_found", detail)
        return sorted(names_by_path.values(), key=_get_natural_sort_key)

    def _iterate_matches(
        self,
        prefix: PurePosixPath,
        parts: tuple[str, ...],
        visited: set[tuple[str, int]],
        file_type: fs.FileType | None = None,
    ) -> Iterator[str]:
        """Yield the files under `prefix` that match the glob segments `parts`.

        `visited` breaks symbolic link cycles, and keeps `**/**/…` from taking exponential time.
        `file_type` is the type of `prefix` if a listing gave it, which saves an object store
        request.
        """
        path = self.resolve_path("/".join(prefix.parts))
        if (path, len(parts)) in visited or not self._is_readable(path):
            return
        visited.add((path, len(parts)))
        file_type = self.filesystem.get_file_info(path).type if file_type is None else file_type
        if file_type == fs.FileType.File and parts in ((), ("**",)):
            yield str(prefix)
        if file_type != fs.FileType.Directory:
            return
        part, rest = (parts[0], parts[1:]) if parts else ("*", ())  # A directory matches its files.
        if not _is_glob(part):
            yield from self._iterate_matches(prefix / part, rest, visited)
            return
        entries = self.filesystem.get_file_info(fs.FileSelector(path))
        if part == "**" and rest:
            yield from self._iterate_matches(prefix, rest, visited, file_type)
            entries = [entry for entry in entries if entry.type == fs.FileType.Directory]
        file_types = {entry.base_name: entry.type for entry in entries}
        if part in file_types:  # A name that only looks like a glob.
            yield from self._iterate_matches(prefix / part, rest, visited, file_types[part])
            return
        for name in sorted(file_types):
            if not _is_metadata_name(name) and fnmatchcase(name, part):
                yield from self._iterate_matches(
                    prefix / name, parts if part == "**" else rest, visited, file_types[name]
                )


def _is_metadata_name(name: str) -> bool:
    """Checksums and unfinished output, as in Spark and Arrow, and Hadoop's directory markers."""
    return name[:1] in ("", ".", "_") or name.endswith("_$folder$")


def _split_pattern(pattern: object) -> tuple[str, ...]:
    if not isinstance(pattern, str) or not 0 < len(pattern) <= _MAX_PATTERN_LENGTH:
        detail = f"source is a path or glob of up to {_MAX_PATTERN_LENGTH} characters."
        raise InputError("bad_source", detail)
    path = PurePosixPath(pattern)
    if not pattern.isprintable() or "\\" in pattern or len(path.parts) > 64:
        detail = "source is at most 64 names joined by /, with no backslash or control character."
        raise InputError("bad_source", detail)
    if path.is_absolute() or ".." in path.parts or "://" in pattern:
        detail = (
            f"source is relative to the source root, with no .. or URL; got {quote_value(pattern)}."
        )
        raise InputError("outside_source_root", detail)
    return path.parts


def _get_natural_sort_key(name: str) -> tuple[list[int | str], str]:
    tokens = re.split(r"([0-9]+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name
