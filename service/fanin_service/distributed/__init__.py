"""Graphs across several workers, on torch.distributed. docs/architecture.md has the outline."""
