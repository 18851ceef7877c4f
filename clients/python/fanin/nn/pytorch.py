"""DGL's longer paths to the same layers, such as `nn.pytorch.glob` and `nn.pytorch.conv.graphconv`.

They are all names of this one module, so a layer is found under any of them.
"""

import sys

from torch.nn import Identity as Identity

from fanin import dgl_names
from fanin.nn.edgewise import ShiftedSoftplus as ShiftedSoftplus
from fanin.nn.functional import edge_softmax as edge_softmax
from fanin.utils import expand_as_pair as expand_as_pair

_nn, _itself = sys.modules["fanin.nn"], sys.modules[__name__]
_GROUPS = ("conv", "glob", "hetero", "linear", "softmax", "utils")
_FILES = tuple(name.lower() for name in _nn.__all__ if name.endswith("Conv") and name != "HeteroGraphConv")

__all__ = [*_nn.__all__, "edge_softmax", "Identity"]

globals().update({name: getattr(_nn, name) for name in _nn.__all__}, **dict.fromkeys(_GROUPS + _FILES, _itself))
_PATHS = (*_GROUPS, *(f"conv.{name}" for name in _FILES))
__getattr__ = dgl_names.also_at(__name__, *_PATHS)
for _path in _PATHS:
    sys.modules.setdefault(f"fanin.nn.{_path}", _itself)  # `fanin.nn.hetero` is a module of its own
