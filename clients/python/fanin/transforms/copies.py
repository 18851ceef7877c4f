"""The methods that give another handle on a graph."""

import copy
from typing import Any

from fanin import arrays
from fanin.graphs.core import G, GraphCore
from fanin.transforms.derived import clone


def local_var(g: G) -> G:
    """Another handle on the graph, whose fields are private for as long as it lives, as within `local_scope`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> mine = g.local_var()
        >>> mine.ndata["x"] = np.ones(3)
        >>> "x" in mine.ndata, "x" in g.ndata
        (True, False)
    """
    twin = copy.copy(g)
    twin.home = g.home.branched(g.ref)
    return twin


def device_of(g: GraphCore) -> Any:
    """The torch device where its edges and degrees come back. `info()["device"]` is where the engine keeps it.

    Examples:
        >>> fanin.graph(([0], [1])).device
        device(type='cpu')
    """
    return g.torch_device or arrays.host_device()


def to(g: G, device: Any, non_blocking: bool = False, **kwargs: Any) -> G:
    """A handle whose edges and private fields come back as torch tensors on a device.

    A graph from `fanin.graph` is copied there, and computes there. A stored one stays on its engine.

    Args:
        device: A torch device, or its name. None changes nothing.
        non_blocking: Has no effect. It is there for code written for DGL.
        **kwargs: Have no effect either.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.to("cpu").in_degrees()
        tensor([0, 1, 2])
    """
    if device is None or (device := arrays.torch_device(device)) == g.made_on:
        return g
    if (moved := g.home.copied_to(g, device)) is not None:
        return moved
    twin = another_handle(g)
    twin.made_on, private = device, twin.home.own or {}
    private.update({key: arrays.to_torch(x).to(device) for key, x in private.items() if arrays.is_array(x)})
    return twin


def cpu(g: G) -> G:
    """`to("cpu")`: a handle whose edges and private fields come back as torch tensors on the CPU.

    Examples:
        >>> fanin.graph(([0], [1])).cpu().device
        device(type='cpu')
    """
    return to(g, "cpu")


def astype(g: G, idtype: Any) -> G:
    """A handle whose ids and degrees come back as `idtype`, which is int32 or int64. None changes nothing.

    Examples:
        >>> fanin.graph(([0], [1])).astype(torch.int32).idtype
        torch.int32
    """
    if idtype is None or (name := arrays.id_dtype(idtype)) == g.id_dtype:
        return g
    twin = another_handle(g)
    twin.id_dtype = name
    return twin


def as_int32(g: G) -> G:
    """A handle whose ids and degrees come back as int32.

    Examples:
        >>> fanin.graph(([0], [1])).int().idtype
        torch.int32
    """
    return astype(g, "int32")


def as_int64(g: G) -> G:
    """A handle whose ids and degrees come back as int64.

    Examples:
        >>> fanin.graph(([0], [1]), idtype=torch.int32).long().idtype
        torch.int64
    """
    return astype(g, "int64")


def deep_copy(g: G, memo: dict[Any, Any]) -> G:
    twin = memo[id(g)] = clone(g)  # an attribute may lead back to the graph
    private = twin.home.own or {}
    private.update({key: copy.deepcopy(x, memo) for key, x in private.items() if arrays.is_array(x)})
    vars(twin).update(copy.deepcopy(g._extras(), memo))
    return twin


def another_handle(g: G) -> G:
    return copy.copy(g) if g.home.private is None else local_var(g)
