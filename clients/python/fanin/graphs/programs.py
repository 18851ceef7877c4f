"""The methods that keep a model with its graph, and ask it about nodes."""

from typing import Any

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.lazy.builder import Builder
from fanin.lazy.values import Value
from fanin.protocol import commands, drawing, node_keys


class _Unset(int):
    """The default seed, which is 0 unless the program was deployed with another."""


_UNSET = _Unset()


def deploy(
    g: GraphCore,
    name: str,
    value: Value,
    *,
    fanout: Any = None,
    seed: int | None = None,
    strategy: str | None = None,
    prob: str | None = None,
    window: Any = None,
    inclusive: bool | None = None,
) -> None:
    """Keep a model on the engine as a program, with a copy of its weights, for `run` to answer from.

    The program reads fields by name, and the graph as it is at each run.

    Args:
        name: The program's name. It replaces one of that name, atomically.
        value: A lazy Value with a row for each node, as a model gives when it is called on a stored field.
        fanout: With `seed`, `strategy`, `prob`, `window` and `inclusive`, what `run` uses where it is given none. So a
            model is served on the kind of sample that it was trained on.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.run("total")
        array([0., 1., 3.])
    """
    commands.check_name(name, "program")
    if hasattr(type(value), "as_value"):  # as a PyG model's parts give
        value = value.as_value()
    if not isinstance(value, Value):
        raise InvalidArgument(
            f"deploy: 'value' is {quote(value)}; call the model on a stored field, as in model(g, g.ndata['x'])"
        )
    builder, how = Builder(g.client), drawing.arguments(strategy, prob, None, window, inclusive, None)
    how |= {"fanout": drawing.fanout_of(fanout), "seed": None if seed is None else drawing.seed_of(seed)}
    defaults = {each: x for each, x in how.items() if x is not None}
    g.client.send(commands.Deploy(g.ref, name, builder.adopt(value), builder.bindings, defaults))


def undeploy(g: GraphCore, name: str) -> None:
    """Delete the deployed program called `name`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.undeploy("total")
        >>> g.programs()
        []
    """
    commands.check_name(name, "program")
    g.client.send(commands.Undeploy(g.ref, name))


def programs(g: GraphCore) -> list[str]:
    """The names of the deployed programs, sorted. `info()["programs"]` describes them.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.programs()
        ['total']
    """
    return sorted(program["name"] for program in g.describe()["programs"])


def run(
    g: GraphCore,
    name: str,
    nodes: Any = None,
    fanout: Any = None,
    seed: int | None = _UNSET,
    *,
    as_of: Any = None,
    window: Any = None,
    inclusive: bool | None = None,
    strategy: str | None = None,
    prob: str | None = None,
    exclude: Any = None,
) -> arrays.Array:
    """Run a deployed program. For a few nodes, only the nodes and edges that they depend on are computed.

    Args:
        name: The name that `deploy` was given.
        nodes: One node, or several. By default, all.
        fanout: At most this many edges of each node, drawn as `node_flow` draws them: one count, or one for each layer
            with the input layer first. By default, as it was deployed, or else every edge, which -1 also asks for.
        seed: Chooses the sample, with `fanout`. None draws a new one.
        as_of: Only edges before this time count, at every hop: one time, or one for each of `nodes`.
        window: How far back from `as_of` edges count, as a number or as a duration such as `"24h"`.
        inclusive: Whether edges of the time `as_of` count too.
        strategy: With `prob` and `exclude`, as for `node_flow`.

    Returns:
        An array with a row for each of `nodes`, in their order.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.run("total", nodes=[2, 1])
        array([3., 1.])
    """
    commands.check_name(name, "program")
    chosen = None if nodes is None else node_keys.listed(nodes, "'nodes'")
    how = drawing.arguments(strategy, prob, as_of, window, inclusive, exclude)
    number = None if seed is _UNSET else drawing.seed_of(seed)
    out = g.client.send(commands.RunProgram(g.ref, name, chosen, drawing.fanout_of(fanout), number, **how))["out"]
    return arrays.to_numpy(out) if g.torch_device is None else arrays.to_device(out, g.torch_device)
