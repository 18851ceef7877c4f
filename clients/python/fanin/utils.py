"""The helpers that DGL layers import from `dgl.utils`."""

from collections.abc import Callable, Mapping
from typing import Any

from fanin import dgl_names
from fanin.errors import InvalidArgument
from fanin.handles import Graph

__getattr__ = dgl_names.also_at(__name__, "checks", "internal")


def expand_as_pair(input_: Any, g: Graph | None = None) -> tuple[Any, Any]:
    """Split a layer's input into the features of the sources and those of the destinations.

    Args:
        input_: Features, or a dict of them by node type. A tuple is taken to be the pair already.
        g: If it is a block, the destinations get the first rows. Otherwise both sides get `input_`.

    Returns:
        `(src_features, dst_features)`.

    Examples:
        >>> block = fanin.create_block(([0, 1], [0, 0]))
        >>> fanin.utils.expand_as_pair(torch.tensor([1.0, 2.0]), block)
        (tensor([1., 2.]), tensor([1.]))
    """
    if isinstance(input_, tuple):
        return input_
    if g is None or not g.is_block:
        return input_, input_
    if isinstance(input_, Mapping):
        return input_, {ntype: x[: g.num_dst_nodes(ntype)] for ntype, x in input_.items() if ntype in g.dsttypes}
    return input_, input_[: g.num_dst_nodes()]


def check_eq_shape(input_: Any) -> None:
    """Raise `InvalidArgument` if `input_` is a pair of features whose rows differ in shape.

    Examples:
        >>> fanin.utils.check_eq_shape((torch.ones(3, 2), torch.ones(1, 4)))
        Traceback (most recent call last):
        fanin.errors.InvalidArgument: the sources have rows of shape (2,) and the destinations (4,); pass one shape
    """
    src, dst = (tuple(x.shape[1:]) for x in expand_as_pair(input_))
    if src != dst:
        raise InvalidArgument(f"the sources have rows of shape {src} and the destinations {dst}; pass one shape")


def apply_each(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply a function to the features of each type, as between the layers of a model on a heterograph.

    Args:
        data: A dict, which gives a dict; a list or a tuple, which gives a list; or else a single input.
        fn: The function.
        *args: Passed to `fn` after each entry.
        **kwargs: Passed to `fn` too.

    Examples:
        >>> fanin.apply_each({"user": torch.tensor([-1.0, 2.0])}, torch.relu)
        {'user': tensor([0., 2.])}
    """
    if isinstance(data, Mapping):
        return {key: fn(x, *args, **kwargs) for key, x in data.items()}
    return [fn(x, *args, **kwargs) for x in data] if isinstance(data, list | tuple) else fn(data, *args, **kwargs)
