"""Copies of a running service: snapshots, and replicas that follow it."""
