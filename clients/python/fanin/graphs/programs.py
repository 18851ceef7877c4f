"""The methods that keep a model with its graph, and ask it about nodes."""

import dataclasses
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.graph_types import Relation
from fanin.ir.build import SIDES
from fanin.lazy.builder import Builder
from fanin.lazy.pairs import Pairs, as_value
from fanin.protocol import commands, drawing, node_keys
from fanin.protocol.commands import Document


class _Unset(int):
    """The default seed, which is 0 unless the program was deployed with another."""


_UNSET = _Unset()


def deploy(
    g: GraphCore,
    name: str,
    value: Any,
    *,
    keep: bool = True,
    activate: bool = True,
    fanout: Any = None,
    seed: int | None = None,
    strategy: str | None = None,
    prob: str | None = None,
    window: Any = None,
    inclusive: bool | None = None,
) -> int:
    """Keep a model on the engine as a program, with a copy of its weights, for `run` to answer from.

    The program reads fields by name, and the graph as it is at each run.

    Args:
        name: The program's name. If it has been deployed before, this is its next version.
        value: A lazy Value with a row for each node, as a model gives when it is called on a stored field. Or a dict
            of such values by name, or the result of `fanin.pairs`.
        keep: Whether the engine may keep its layers' rows between runs. The answers are as current either way.
        activate: Whether to serve this version, in place of the last. If not, `run` can still ask for it by number.
        fanout: With `seed`, `strategy`, `prob`, `window` and `inclusive`, what `run` uses where it is given none. So a
            model is served on the kind of sample that it was trained on.

    Returns:
        The version's number, which counts from 1.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> version = g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.run("total")
        array([0., 1., 3.])
    """
    commands.check_name(name, "program")
    builder, how = Builder(g.client), drawing.arguments(strategy, prob, None, window, inclusive, None)
    how |= {"fanout": drawing.fanout_of(fanout), "seed": None if seed is None else drawing.seed_of(seed)}
    defaults = {each: x for each, x in how.items() if x is not None}
    form: Document = {} if keep else {"keep": False}
    if isinstance(value, Pairs):
        outputs, form["pairs"] = value._built(builder)
    elif isinstance(value, Mapping):
        outputs = tuple(builder.adopt(as_value(x, f"deploy: the output {quote(key)}")) for key, x in value.items())
        form["names"] = list(value)
    else:
        outputs = (builder.adopt(as_value(value, "deploy: 'value'")),)
    command = commands.Deploy(g.ref, name, outputs, builder.bindings, defaults, form, bool(activate))
    return g.client.send(command)["program_version"]


def versions(g: GraphCore, name: str) -> list[Document]:
    """The stored versions of the program `name`, oldest first.

    Returns:
        A dict for each, with its number under `version`, whether it is `active`, the `graph_version` that deployed it,
        and what `info()["programs"]` has.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.deploy("degree", g.in_degrees(lazy=True)), g.deploy("degree", g.out_degrees(lazy=True), activate=False)
        (1, 2)
        >>> [(each["version"], each["active"]) for each in g.versions("degree")]
        [(1, True), (2, False)]
    """
    commands.check_name(name, "program")
    return g.client.send(commands.ListVersions(g.ref, name))["versions"]


def activate(g: GraphCore, name: str, version: int) -> None:
    """Serve a stored `version` of the program `name`. It is made ready first, while the last one goes on answering.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.activate("degree", g.deploy("degree", g.in_degrees(lazy=True), activate=False))
        >>> g.programs()
        ['degree']
    """
    commands.check_name(name, "program")
    g.client.send(commands.Activate(g.ref, name, arrays.as_count(version, "'version'")))


def rollback(g: GraphCore, name: str) -> int:
    """Serve the version of `name` that was active before, and return its number. Each call goes further back.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.deploy("degree", g.in_degrees(lazy=True)), g.deploy("degree", g.out_degrees(lazy=True))
        (1, 2)
        >>> g.rollback("degree")
        1
    """
    commands.check_name(name, "program")
    return g.client.send(commands.Rollback(g.ref, name))["program_version"]


def undeploy(g: GraphCore, name: str) -> None:
    """Delete the deployed program called `name`, with all its versions.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> version = g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.undeploy("total")
        >>> g.programs()
        []
    """
    commands.check_name(name, "program")
    g.client.send(commands.Undeploy(g.ref, name))


def programs(g: GraphCore) -> list[str]:
    """The names of the programs that have an active version, sorted. `info()["programs"]` describes them.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> version = g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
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
    pairs: Any = None,
    version: int | None = None,
    min_version: int | None = None,
) -> Any:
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
        pairs: For a program from `fanin.pairs`, in place of `nodes`: `(sources, destinations)`.
        version: Of the program. By default, the active one.
        min_version: Wait until the graph has this version. With the primary's `g.version`, a replica sees your writes.

    Returns:
        An array with a row for each of `nodes` or `pairs`, in their order; or with named outputs, a dict of those.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> version = g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
        >>> g.run("total", nodes=[2, 1])
        array([3., 1.])
    """
    how = {"as_of": as_of, "window": window, "inclusive": inclusive, "strategy": strategy, "prob": prob}
    how |= {"version": version, "min_version": min_version}
    return rows_in(g, g.client.send(run_request(g, name, nodes, fanout, seed, exclude=exclude, pairs=pairs, **how)))


def top_k(
    g: GraphCore, name: str, nodes: Any, k: int = 10, *, exclude: Relation = None, among: Any = None, **options: Any
) -> tuple[list[list[Any]], list[np.ndarray]]:
    """Each node's best destinations under a program from `fanin.pairs`. They are exact, and found on the engine.

    Args:
        name: The name that `deploy` was given.
        nodes: One source, or several.
        k: How many for each. A row is shorter if too few remain. A score of NaN or -inf is never chosen.
        exclude: A relation between the two node types. A node's neighbours in it are left out.
        among: The candidates. By default, all.
        **options: The keywords of `run` that choose the versions and the edges, with one `as_of` for all the nodes.

    Returns:
        For each node, a list of destinations, best first, and an array of their scores. They are keys if their type has
        keys. Among equal scores, the lowest position comes first.

    Examples:
        >>> g = fanin.connect().create_graph({("user", "buys", "item"): (["ann", "bo"], ["pen", "ink"])})
        >>> version = g.deploy("rec", fanin.pairs(g.out_degrees(lazy=True), g.in_degrees(lazy=True)))
        >>> g.top_k("rec", ["ann"], exclude="buys")
        ([['ink']], [array([1.], dtype=float32)])
    """
    return ranking_in(g.client.send(top_k_request(g, name, nodes, k, exclude=exclude, among=among, **options)))


def attribute(
    g: GraphCore,
    name: str,
    node: Any,
    limit: int = 20,
    *,
    column: int | None = None,
    output: str | None = None,
    **options: Any,
) -> Document:
    """Why a node has its answer: the edges and nodes that moved it most, by gradient.

    An edge's score is the gradient by a weight of 1 on all that the edge passes into the program's aggregations. A
    node's is the gradient by its features, times those features.

    Args:
        name: The name that `deploy` was given.
        node: One node.
        limit: The most edges, and the most nodes, to list.
        column: Which number of the flattened row to explain. By default, the largest.
        output: Which of the named outputs. By default, the first.
        **options: The keywords of `run` that choose the versions and the edges.

    Returns:
        A dict with the row under `out`, its `column`, and lists of `edges` and `nodes`, in keys and largest first.

    Examples:
        >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
        >>> g.edata["paid"] = np.array([5.0, -8.0])
        >>> version = g.deploy("total", ops.copy_e_sum(g, g.edata["paid"]))
        >>> [(edge["src"], edge["score"]) for edge in g.attribute("total", "cy")["edges"]]
        [('bo', -8.0), ('ann', 5.0)]
    """
    run = run_request(g, name, node, **options)
    if run.nodes is None or len(run.nodes) != 1:
        raise InvalidArgument(f"attribute: 'node' is {quote(node)}; pass one node")
    (key,) = run.nodes if isinstance(run.nodes, list) else run.nodes.tolist()
    shared = {each: x for each, x in vars(run).items() if each in commands.Attribute.__dataclass_fields__}
    counts = arrays.as_count(limit, "'limit'"), None if column is None else arrays.as_count(column, "'column'")
    reply = g.client.send(commands.Attribute(**shared, node=key, limit=counts[0], column=counts[1], output=output))
    return reply | {"out": rows_in(g, reply)}


def explain(g: GraphCore, name: str) -> str:
    """Which layers of the deployed program `name` are kept, and how often their rows have been used.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> version = g.deploy("degree", g.in_degrees(lazy=True), keep=False)
        >>> print(g.explain("degree"))
        no layer is kept: it was deployed with keep=False
    """
    commands.check_name(name, "program")
    return "\n".join(g.client.send(commands.DescribePlan(g.ref, name))["notes"])


def run_request(
    g: GraphCore,
    name: str,
    nodes: Any,
    fanout: Any = None,
    seed: int | None = _UNSET,
    *,
    pairs: Any = None,
    version: int | None = None,
    min_version: int | None = None,
    **options: Any,
) -> commands.RunProgram:
    commands.check_name(name, "program")
    how = drawing.arguments(**dict.fromkeys(("strategy", "prob", "as_of", "window", "inclusive", "exclude")) | options)
    for key, given in {"version": version, "min_version": min_version}.items():
        how[key] = None if given is None else arrays.as_count(given, f"'{key}'")
    if pairs is not None:
        if not isinstance(pairs, Sized) or len(pairs) != 2:
            raise InvalidArgument(f"'pairs' is {quote(pairs)}; pass (sources, destinations)")
        how["pairs"] = {side: node_keys.listed(x, "'pairs'") for side, x in zip(SIDES, pairs, strict=True)}  # type: ignore[call-overload]
    chosen = None if nodes is None else node_keys.listed(nodes, "'nodes'")
    number = None if seed is _UNSET else drawing.seed_of(seed)
    return commands.RunProgram(g.ref, name, chosen, drawing.fanout_of(fanout), number, **how)


def top_k_request(
    g: GraphCore, name: str, nodes: Any, k: int, *, exclude: Relation = None, among: Any = None, **options: Any
) -> commands.RunProgram:
    return dataclasses.replace(
        run_request(g, name, nodes, **options),
        top_k=arrays.as_count(k, "top_k: 'k'"),
        exclude=None if exclude is None else drawing.name_of(exclude),
        among=None if among is None else node_keys.listed(among, "'among'"),
    )


def rows_in(g: GraphCore, reply: Document) -> Any:
    def ours(rows: arrays.Array) -> arrays.Array:
        return arrays.to_numpy(rows) if g.torch_device is None else arrays.to_device(rows, g.torch_device)

    return {name: ours(rows) for name, rows in out.items()} if isinstance(out := reply["out"], dict) else ours(out)


def ranking_in(reply: Document) -> tuple[list[list[Any]], list[np.ndarray]]:
    return reply["items"], [np.array(list(map(float, row)), reply["dtype"]) for row in reply["scores"]]
