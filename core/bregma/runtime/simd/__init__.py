"""Explicit vector types and LLVM intrinsics for kernels."""
