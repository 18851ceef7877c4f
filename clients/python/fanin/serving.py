"""The methods that keep a model with its graph, and ask it about nodes."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fanin import arrays, commands, keys
from fanin.builder import Builder
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument, quote
from fanin.graph_types import Relation
from fanin.mixins import GraphMethods
from fanin.values import Value

if TYPE_CHECKING:
    from fanin.node_flow import NodeFlow


@opaque_methods
class Serving(GraphMethods):
    def deploy(self, name: str, value: Value) -> None:
        """Keep a value as a program, with a copy of its weights. It replaces one of that name, atomically.

        `value` has a row for each node, as a model gives when it is called on a stored field. The program reads
        fields by name, and the graph as it is at each run.
        """
        commands.check_name(name, "program")
        if not isinstance(value, Value):
            raise InvalidArgument(
                f"deploy: 'value' is {quote(value)}; call the model on a stored field, as in model(g, g.ndata['x'])"
            )
        builder, g = Builder(self._graph.client), self._graph
        g.client.send(commands.Deploy(g.ref, name, builder.adopt(value), builder.bindings))

    def undeploy(self, name: str) -> None:
        commands.check_name(name, "program")
        self._graph.client.send(commands.Undeploy(self._graph.ref, name))

    def programs(self) -> list[str]:
        """Their names, sorted. `info()["programs"]` describes them."""
        return sorted(program["name"] for program in self._graph.describe()["programs"])

    def run(
        self, name: str, nodes: Any = None, fanout: int | Sequence[int] | None = None, seed: int = 0
    ) -> arrays.Array:
        """A deployed program's rows for some nodes, or for all. Only their receptive field is computed.

        Args:
            fanout: At most this many edges of each node, drawn as `node_flow` draws them: one count, or one for
                each layer with the input layer first.
        """
        commands.check_name(name, "program")
        g, chosen = self._graph, None if nodes is None else keys.listed(nodes, "'nodes'")
        counts = None if fanout is None else _integers(fanout, "'fanout'")
        out = g.client.send(commands.RunProgram(g.ref, name, chosen, counts, _integers(seed, "'seed'")))["out"]
        return arrays.to_numpy(out) if g.torch_device is None else arrays.to_device(out, g.torch_device)

    def node_flow(self, seeds: Any, fanout: int | Sequence[int], seed: int = 0, etype: Relation = None) -> "NodeFlow":
        """Sample the in-edges of some nodes, then those of the nodes that they reach, and so on.

        Args:
            fanout: For each block, the input layer's first: the most edges that a node keeps, or -1 for all. They
                are drawn uniformly without replacement, and depend only on `seed`, the layer and the node.
        """
        from fanin.node_flow import NodeFlow  # it is made of graphs

        g, counts = self._graph, _integers(fanout, "'fanout'")
        relation, layers = g.types.relation(etype), [counts] if isinstance(counts, int) else counts
        command = commands.SampleBlocks(
            g.ref, relation, keys.listed(seeds, "'seeds'"), layers, _integers(seed, "'seed'")
        )
        return NodeFlow(g, relation, g.client.send(command))


def _integers(given: Any, label: str) -> Any:
    try:
        return operator.index(given) if keys.is_one(given) else [operator.index(each) for each in given]
    except TypeError:
        raise InvalidArgument(f"{label} is {quote(given)}; pass integers") from None
