"""The methods that give another handle on a graph, or a copy of it."""

import copy
from typing import TYPE_CHECKING, Any

import fanin
from fanin import arrays, contents
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument
from fanin.mixins import GraphMethods
from fanin.scopes import Scopes

if TYPE_CHECKING:
    from fanin.graphs import Graph


@opaque_methods
class Copies(GraphMethods):
    _shares_edges = False  # with a handle that must not see this one's edits

    def clone(self) -> "Graph":
        """An unnamed graph with the same edges and fields. They share memory until one of the two changes."""
        g = self._graph
        twin = fanin.transforms.turned_round(fanin.transforms.turned_round(g))
        twin.types = g.types
        return twin

    def local_var(self) -> "Graph":
        """A handle whose fields are private for as long as it lives, as they are within `local_scope`."""
        g = self._graph
        g._shares_edges = g.scopes.as_dgl
        twin = copy.copy(g)
        twin.scopes = Scopes(dict(g.scopes.fields or {}), g.scopes.as_dgl)
        return twin

    def own_edges(self) -> None:
        """Before an edit: as in DGL, it does not reach the results of `local_var`, `int` or `long`."""
        if self._shares_edges:
            self._graph.ref, self._shares_edges = self.clone().ref, False

    @property
    def device(self) -> Any:
        """Where its edges and degrees come back. `info()["device"]` is where the engine keeps it."""
        return self._graph.torch_device or arrays.host_device()

    def to(self, device: Any, non_blocking: bool = False) -> "Graph":
        """The graph with its edges and private fields as torch tensors on `device`.

        One from `fanin.graph` is copied there, and computes there. A stored one stays on its engine.
        """
        g = self._graph
        if device is None or (device := arrays.torch_device(device)) == g.made_on:
            return g
        if g.scopes.as_dgl:
            return contents.held(contents.read(g), device)
        twin = self._handle()
        twin.made_on, private = device, twin.scopes.permanent or {}
        private.update({key: arrays.to_torch(x).to(device) for key, x in private.items() if arrays.is_array(x)})
        return twin

    def cpu(self) -> "Graph":
        return self.to("cpu")

    def astype(self, idtype: Any) -> "Graph":
        """The graph with its ids and degrees coming back as int32 or int64."""
        g = self._graph
        if idtype is None or (name := arrays.id_dtype(idtype)) == g.id_dtype:
            return g
        twin = self._handle()
        twin.id_dtype = name
        return twin

    def int(self) -> "Graph":
        return self.astype("int32")

    def long(self) -> "Graph":
        return self.astype("int64")

    def __copy__(self) -> "Graph":
        twin: Any = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[Any, Any]) -> "Graph":
        twin = self.clone()
        private = twin.scopes.permanent or {}
        private.update({key: copy.deepcopy(x, memo) for key, x in private.items() if arrays.is_array(x)})
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        g = self._graph
        if g.is_block and not g.scopes.as_dgl:  # a loader's worker hands it over, as it would a tensor
            return contents.local, (contents.read(g), g.made_on)
        if not g.scopes.as_dgl:
            raise InvalidArgument("a handle on a stored graph cannot be pickled; pass its name to client.graph(name)")
        return contents.held, (contents.read(g), g.made_on)

    def _handle(self) -> "Graph":
        return copy.copy(self._graph) if self._graph.scopes.fields is None else self.local_var()
