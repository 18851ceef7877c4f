"""The helpers that DGL layers import from `dgl.utils`."""

from collections.abc import Callable, Mapping
from typing import Any

from fanin.errors import InvalidArgument
from fanin.handles import Graph


def expand_as_pair(input_: Any, g: Graph | None = None) -> tuple[Any, Any]:
    """The features of the sources, and of the destinations. A block's destinations are its first sources."""
    if isinstance(input_, tuple):
        return input_
    if g is None or not g.is_block:
        return input_, input_
    if isinstance(input_, Mapping):
        return input_, {ntype: x[: g.num_dst_nodes(ntype)] for ntype, x in input_.items() if ntype in g.dsttypes}
    return input_, input_[: g.num_dst_nodes()]


def check_eq_shape(input_: Any) -> None:
    """Refuse a pair of features whose rows differ in shape."""
    src, dst = (tuple(x.shape[1:]) for x in expand_as_pair(input_))
    if src != dst:
        raise InvalidArgument(f"the sources have rows of shape {src} and the destinations {dst}; pass one shape")


def apply_each(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`fn` of each entry of a dict by type, or of a list; or else of `data` itself."""
    if isinstance(data, Mapping):
        return {key: fn(x, *args, **kwargs) for key, x in data.items()}
    return [fn(x, *args, **kwargs) for x in data] if isinstance(data, list | tuple) else fn(data, *args, **kwargs)
