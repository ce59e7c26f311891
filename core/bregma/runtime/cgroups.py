"""CPU and memory limits of this process's Linux control groups, in versions 1 and 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def read_cpu_limits(filesystem_root: Path = Path("/")) -> Iterator[int]:
    """Yield each CPU quota that applies to this process, rounded up to a core count."""
    for directory in _find_cgroup_directories("cpu", filesystem_root):
        for filenames in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match _read_integers(directory, filenames):
                case [quota, period] if quota > 0:  # Version 1 writes -1 for no quota.
                    yield math.ceil(quota / period)


def read_memory_limits(filesystem_root: Path = Path("/")) -> Iterator[int]:
    """Yield each memory limit that applies to this process, in bytes."""
    for directory in _find_cgroup_directories("memory", filesystem_root):
        for filename in ("memory.max", "memory.limit_in_bytes"):
            yield from _read_integers(directory, [filename])


def _read_integers(directory: Path, filenames: list[str]) -> list[int]:
    """Return the integers in the files, or an empty list if a file is absent or holds "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for name in filenames for word in (directory / name).read_text().split()]
    return []


def _find_cgroup_directories(controller: str, filesystem_root: Path) -> Iterator[Path]:
    """Yield the directories of this process's cgroups and of their ancestors.

    A container may mount its own cgroup as the root. The deeper directories then do not exist.
    """
    try:
        lines = (filesystem_root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:  # Not Linux.
        return
    for line in lines:
        _, controllers, cgroup_path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Version 2 lists no controllers, and has one hierarchy for all.
        mount_point = filesystem_root / "sys/fs/cgroup" / (controller if controllers else "")
        relative_path = Path(cgroup_path.lstrip("/"))
        for ancestor in (relative_path, *relative_path.parents):
            yield mount_point / ancestor
