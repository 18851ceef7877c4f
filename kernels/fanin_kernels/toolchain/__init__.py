"""Compiling kernels and the extension, and caching what was compiled."""
