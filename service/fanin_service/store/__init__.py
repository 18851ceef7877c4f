"""Graphs and their fields, resident on a device."""
