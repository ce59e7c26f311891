"""The memory and open file limits of this process, including those of its container."""

from contextlib import suppress
from functools import cache

import psutil

from bregma.runtime.cgroups import read_memory_limits


@cache
def get_memory_capacity() -> int:
    """Return the minimum of the physical memory and the cgroup limits, in bytes."""
    return min([int(psutil.virtual_memory().total), *read_memory_limits()])


def raise_open_file_limit() -> None:
    """Raise RLIMIT_NOFILE. At the usual 1,024, excess clients get no retry response."""
    import resource  # Absent on Windows, where the command line imports this module.

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, 65536)), hard_limit)
        )
