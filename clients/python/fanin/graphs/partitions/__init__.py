"""Vertex cuts: each edge lies in one part, and a node in every part that has one of its edges."""
