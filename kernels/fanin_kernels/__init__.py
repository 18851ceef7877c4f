"""Fanin's kernels: C++ and CUDA sources, and the code that builds, caches and launches them."""
