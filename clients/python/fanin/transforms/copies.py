"""The methods that give another handle on a graph."""

import copy
from typing import Any

from fanin import arrays
from fanin.graphs.core import G, GraphCore
from fanin.transforms.derived import clone


def local_var(g: G) -> G:
    """A handle whose fields are private for as long as it lives, as they are within `local_scope`."""
    twin = copy.copy(g)
    twin.home = g.home.branched(g.ref)
    return twin


def device_of(g: GraphCore) -> Any:
    """Where its edges and degrees come back. `info()["device"]` is where the engine keeps it."""
    return g.torch_device or arrays.host_device()


def to(g: G, device: Any, non_blocking: bool = False) -> G:
    """The graph with its edges and private fields as torch tensors on `device`.

    One from `fanin.graph` is copied there, and computes there. A stored one stays on its engine.
    """
    if device is None or (device := arrays.torch_device(device)) == g.made_on:
        return g
    if (moved := g.home.copied_to(g, device)) is not None:
        return moved
    twin = _another_handle(g)
    twin.made_on, private = device, twin.home.own or {}
    private.update({key: arrays.to_torch(x).to(device) for key, x in private.items() if arrays.is_array(x)})
    return twin


def cpu(g: G) -> G:
    return to(g, "cpu")


def astype(g: G, idtype: Any) -> G:
    """The graph with its ids and degrees coming back as int32 or int64."""
    if idtype is None or (name := arrays.id_dtype(idtype)) == g.id_dtype:
        return g
    twin = _another_handle(g)
    twin.id_dtype = name
    return twin


def as_int32(g: G) -> G:
    return astype(g, "int32")


def as_int64(g: G) -> G:
    return astype(g, "int64")


def deep_copy(g: G, memo: dict[Any, Any]) -> G:
    twin = clone(g)
    private = twin.home.own or {}
    private.update({key: copy.deepcopy(x, memo) for key, x in private.items() if arrays.is_array(x)})
    return twin


def _another_handle(g: G) -> G:
    return copy.copy(g) if g.home.private is None else local_var(g)
