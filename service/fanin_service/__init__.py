"""Fanin's engine, and the service and command line around it."""
