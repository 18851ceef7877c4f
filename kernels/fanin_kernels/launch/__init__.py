"""A launcher for each kind of kernel."""
