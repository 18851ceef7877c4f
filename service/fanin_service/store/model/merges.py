"""Counts the times that a stored part has changed its size in place, which is when a graph must be measured again."""

import itertools

_serials = itertools.count(1)
latest = 0


def note() -> None:
    global latest
    latest = next(_serials)
