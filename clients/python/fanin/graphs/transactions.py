"""Several changes to a graph that are made together, or not at all."""

import copy
import dataclasses
from typing import Any, Self

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.graphs import programs, requests
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import require_storable
from fanin.graphs.graph_types import Relation
from fanin.graphs.requests import Data
from fanin.protocol import commands
from fanin.protocol.commands import Document


class Transaction:
    """Changes that become one version of a graph. `Graph.transaction` makes one.

    They are held in this process, and each sees the ones before it. The engine checks them when it is first asked to
    run or commit them. A `with` block commits as it ends, unless it raises or `discard` was called.

    Args:
        idempotency_key: With `if_version`, as for `Graph.transaction`.

    Attributes:
        version: The graph's version after the commit, or None until then.

    Examples:
        >>> g = fanin.connect().create_graph((["ann"], ["cy"]))
        >>> _ = g.deploy("degree", g.in_degrees(lazy=True))
        >>> with g.transaction() as tx:
        ...     tx.add_edges(["bo"], ["cy"])
        ...     tx.run("degree", ["cy"]), g.run("degree", ["cy"])
        (array([2.], dtype=float32), array([1.], dtype=float32))
    """

    def __init__(self, g: GraphCore, idempotency_key: str | None, if_version: int | None) -> None:
        self._graph, self._guards, self._is_open = g, (idempotency_key, if_version), True
        self._changes: list[commands.Edit] = []
        self.version: int | None = None

    def __repr__(self) -> str:
        return f"<fanin.Transaction: {len(self._changes):,} changes, {'open' if self._is_open else 'ended'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self._is_open:
            self.discard() if kind else self.commit()

    def add_nodes(self, num: Any, data: Data = None, ntype: str | None = None) -> None:
        """As `Graph.add_nodes` does, with the same `num`, `data`, `ntype`.

        Examples:
            >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
            >>> with g.transaction() as tx:
            ...     tx.add_nodes(["dee"])
        """
        self._hold(requests.add_nodes(self._graph, num, data, ntype))

    def add_edges(self, u: Any, v: Any, data: Data = None, etype: Relation = None) -> None:
        """As `Graph.add_edges` does, with the same `u`, `v`, `data`, `etype`.

        Examples:
            >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
            >>> with g.transaction() as tx:
            ...     tx.add_edges(["ann"], ["bo"])
        """
        self._hold(requests.add_edges(self._graph, u, v, data, etype))

    def update_rows(
        self,
        field: str,
        nodes: Any = None,
        data: Any = None,
        *,
        positions: Any = None,
        edges: Any = None,
        ntype: str | None = None,
        etype: Relation = None,
    ) -> None:
        """As `Graph.update_rows`, with `field`, `nodes`, `data`, `positions`, `edges`, `ntype`, `etype`.

        Examples:
            >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
            >>> with g.transaction() as tx:
            ...     tx.update_rows("age", ["ann"], [31])
        """
        self._hold(
            requests.update_rows(
                self._graph, field, nodes, data, positions=positions, edges=edges, ntype=ntype, etype=etype
            )
        )

    def remove_edges(self, eids: Any = None, etype: Relation = None, *, src: Any = None, dst: Any = None) -> None:
        """As `Graph.remove_edges` does, with the same `eids`, `etype`, `src`, `dst`.

        Examples:
            >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
            >>> with g.transaction() as tx:
            ...     tx.remove_edges(src=["ann"], dst=["cy"])
        """
        self._hold(requests.remove_edges(self._graph, eids, etype, src=src, dst=dst))

    def remove_nodes(self, nodes: Any, ntype: str | None = None) -> None:
        """As `Graph.remove_nodes` does, with the same `nodes`, `ntype`.

        Examples:
            >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
            >>> with g.transaction() as tx:
            ...     tx.remove_nodes(["ann"])
        """
        self._hold(requests.remove_nodes(self._graph, nodes, ntype))

    def run(self, name: str, nodes: Any = None, *, commit: bool = False, **options: Any) -> Any:
        """What a deployed program answers on the graph with these changes, which nobody else sees.

        Args:
            name: With `nodes`, as for `Graph.run`.
            commit: Whether to commit in the same request. The answer is then that of the version that is stored.
            **options: The other keywords of `Graph.run`.

        Examples:
            >>> g = fanin.connect().create_graph((["ann"], ["cy"]))
            >>> _ = g.deploy("degree", g.in_degrees(lazy=True))
            >>> tx = g.transaction()
            >>> tx.add_edges(["bo"], ["cy"])
            >>> tx.run("degree", ["cy"], commit=True), g.num_edges()
            (array([2.], dtype=float32), 2)
        """
        return programs.rows_in(
            self._graph, self._send(programs.run_request(self._graph, name, nodes, **options), commit)
        )

    def top_k(self, name: str, nodes: Any, k: int = 10, **options: Any) -> tuple[list[list[Any]], list[Any]]:
        """What `Graph.top_k` gives for the same `name`, `nodes`, `k` and `options`, on the graph with these changes.

        Examples:
            >>> g = fanin.connect().create_graph((["ann"], ["cy"]))
            >>> _ = g.deploy("busy", fanin.pairs(g.out_degrees(lazy=True), g.in_degrees(lazy=True)))
            >>> tx = g.transaction()
            >>> tx.add_edges(["bo"], ["cy"])
            >>> tx.top_k("busy", ["bo"], k=1)[0]
            [['cy']]
        """
        return programs.ranking_in(self._send(programs.top_k_request(self._graph, name, nodes, k, **options), False))

    def commit(self) -> int:
        """Store the changes, in one request, and return the graph's new version.

        Examples:
            >>> tx = fanin.connect().create_graph((["ann"], ["cy"])).transaction()
            >>> tx.add_edges(["bo"], ["cy"])
            >>> tx.commit()
            2
        """
        return self._send(None, True)["version"]

    def discard(self) -> None:
        """End it with nothing stored. So does dropping it.

        Examples:
            >>> g = fanin.connect().create_graph((["ann"], ["cy"]))
            >>> with g.transaction() as tx:
            ...     tx.remove_nodes(["ann"])
            ...     tx.discard()
            >>> g.num_nodes()
            2
        """
        self._is_open = False

    def _hold(self, edit: commands.Edit) -> None:
        """With copies of the caller's arrays, which may be reused before the commit."""
        self._require_open()
        require_storable(getattr(edit, "data", {}).items())
        self._changes.append(
            dataclasses.replace(edit, **{k: _copied(x) for k, x in vars(edit).items() if k != "graph"})
        )

    def _send(self, run: commands.RunProgram | None, commit: bool) -> Document:
        self._require_open()
        reply = self._graph.client.send(
            commands.Transact(self._graph.ref, list(self._changes), run, commit, *self._guards)
        )
        if commit:
            self._is_open, self.version = False, reply["version"]
        return reply

    def _require_open(self) -> None:
        if not self._is_open:
            raise InvalidArgument(f"this transaction was {'committed' if self.version else 'discarded'}; begin another")


def transaction(g: GraphCore, idempotency_key: str | None = None, *, if_version: int | None = None) -> Transaction:
    """Begin some changes that are stored together, as one version and in one request.

    Args:
        idempotency_key: A transaction that is repeated with the same key changes nothing, so it is safe to retry.
        if_version: Raise `Conflict`, and change nothing, unless `g.version` is this.

    Examples:
        >>> g = fanin.connect().create_graph((["ann"], ["cy"]))
        >>> with g.transaction() as tx:
        ...     tx.add_nodes(["bo"], {"age": [31]})
        ...     tx.add_edges(["bo"], ["cy"])
        >>> g.version
        2
    """
    if g.home.private is not None:
        raise InvalidArgument("a transaction changes stored fields, and this handle's are private; use a stored graph")
    return Transaction(g, idempotency_key, if_version)


def _copied(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _copied(x) for name, x in given.items()}
    return given.detach().clone() if arrays.is_torch(given) else copy.copy(given)
