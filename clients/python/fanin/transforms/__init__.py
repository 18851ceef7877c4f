"""New graphs from old ones."""

import functools

from fanin import moved

__getattr__ = functools.partial(moved.attribute, "transforms")
