"""Sampled blocks of a graph."""
