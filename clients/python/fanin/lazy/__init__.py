"""Lazy values, and the programs that are built from them and run."""
