"""What a graph handle is made of: its types, its fields, and the functions that are its methods."""

import functools

from fanin import moved

__getattr__ = functools.partial(moved.attribute, "graphs")
