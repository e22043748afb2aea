"""All that reaches into the internals of Numba or LLVM. It lies this low because kernels need its cache."""
