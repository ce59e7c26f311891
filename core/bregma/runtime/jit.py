"""Decorators that compile and cache numba kernels.

Kernels are serial and release the GIL; `threads` runs them in parallel. That compiles several times
faster than numba's parallel loops and lets the thread count change during a job.
"""

from collections.abc import Callable
from typing import Any, cast

import numba

from bregma.runtime.kernel_cache import KernelCache

# Kernels never allocate. Without reference counts they compile twice as fast, and a call in a hot
# loop costs no atomic operations.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

KERNELS: list[Any] = []
"""Every kernel imported so far, so that a test can check that the warmup compiles them all."""


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python or other kernels call, and cache the machine code on disk.

    It may not allocate or return arrays.
    """
    compiled = _compile(function, fastmath=False)
    compiled._cache = KernelCache(function)
    KERNELS.append(compiled)
    return cast(Function, compiled)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    compiled = numba.njit(**_OPTIONS, **options)(function)
    get_template = compiled.get_call_template

    def normalize_type(argument_type: Any) -> Any:
        argument_type = numba.types.unliteral(argument_type)
        return numba.int64 if argument_type == numba.int32 else argument_type

    # By default, numba compiles a copy for each constant argument and for each integer width.
    compiled.get_call_template = lambda types, keywords: get_template(
        tuple(map(normalize_type, types)), keywords
    )
    return compiled


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call.

    It has no Python entry point, which saves compile time; calling it from Python crashes.
    """
    return cast(Function, _compile(function, no_cpython_wrapper=True, fastmath=False))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `subroutine`, for a small function whose call would cost more than its body."""
    return cast(
        Function, _compile(function, no_cpython_wrapper=True, fastmath=False, forceinline=True)
    )


def reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inlined`, but sums may be reassociated to vectorize them. Infinities stay valid."""
    return cast(
        Function,
        _compile(
            function,
            no_cpython_wrapper=True,
            fastmath={"reassoc", "contract", "nsz"},
            forceinline=True,
        ),
    )
