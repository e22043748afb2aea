"""All that reaches into the internals of Numba or LLVM."""
