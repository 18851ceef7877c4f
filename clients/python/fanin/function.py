"""DGL's name for `fanin.fn`."""

import sys

from fanin import dgl_names, fn
from fanin.fn import __getattr__ as __getattr__  # for type checkers, which do not follow the line below

sys.modules[__name__] = fn
dgl_names.also_at(__name__, "base", "message", "reducer")
