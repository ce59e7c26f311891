"""JIT compilation, threads, SIMD, progress reporting and system resources."""
