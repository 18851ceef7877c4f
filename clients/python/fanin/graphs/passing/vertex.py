"""Vertex programs: ordinary Python about one vertex and its neighbours."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from fanin import arrays
from fanin.errors import FaninError, InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.passing import blocks
from fanin.graphs.passing.blocks import Block, Fields
from fanin.graphs.passing.call import Call, LazyFields, mapped
from fanin.graphs.passing.purity import surroundings
from fanin.graphs.passing.tracing import trace
from fanin.ir.reducers import REDUCERS
from fanin.lazy import call_cache, evaluation, values
from fanin.lazy.builder import COUNTED, Builder, note
from fanin.lazy.values import Value
from fanin.protocol.commands import FieldRef, Frame
from fanin.torch_hooks.dynamo import opaque
from fanin.torch_hooks.traceable import Traceable

_ADVICE = "A program can use arithmetic, fanin.functional and most torch calls"


class _Attributes:
    """Fields as attributes, or by subscript where a name is no identifier."""

    def __init__(self, fields: Fields) -> None:
        self.__fields = fields

    def __getitem__(self, name: str) -> Value:
        return self.__fields[name]

    def __iter__(self) -> Any:
        raise InvalidArgument("neighbours cannot be looped over; write v.sum(v.innbs.x)")

    def __getattr__(self, name: str) -> Value:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


class Vertex(_Attributes):
    """`v.x` is its own field. `v.innbs.x`, `v.inedges.w`, `v.outnbs.x` and `v.outedges.w` have a value per edge.

    On a bipartite graph the vertex is a destination, unless the program uses only out-edges.
    """

    def __init__(self, block: Block, side: str, walked: set[str]) -> None:
        super().__init__(block.dst if side == "dst" else block.src)

        def per_edge(target: str, grouped_by: str) -> _Attributes:
            def grouped(x: Value) -> Value:
                walked.add(grouped_by)
                return block.walked(x, grouped_by)

            return _Attributes(mapped(block.on_edges(target), grouped))

        self.innbs, self.inedges = per_edge("u", "dst"), per_edge("e", "dst")
        self.outnbs, self.outedges = per_edge("v", "src"), per_edge("e", "src")

    def softmax(self, x: Value) -> Value:
        """Normalise a value among the vertex's edges. The result still has one value per edge."""
        return _across("softmax", x)


def _reduction(name: str) -> Callable[[Vertex, Value], Value]:
    def method(self: Vertex, x: Value) -> Value:
        return _across(name, x)

    method.__name__, method.__qualname__ = name, f"Vertex.{name}"
    method.__doc__ = f"{REDUCERS[name].meaning.capitalize()} of a value over the vertex's edges, or 0 if it has none."
    return method


for _name in REDUCERS:
    setattr(Vertex, _name, _reduction(_name))


def _across(how: str, x: Any) -> Value:
    if not isinstance(x, Value) or x.walk is None:
        raise InvalidArgument(f"v.{how} needs a value per edge, made from v.innbs, v.inedges, v.outnbs or v.outedges")
    return values.across_edges(x, how)


class VertexProgram(Traceable):
    """A decorator that turns Python about one vertex and its neighbours into a fused program over the whole graph.

    The function's first parameter, `v`, is the vertex:

    - `v.x` is its own field `x`, and `v["x"]` works for any name.
    - `v.innbs.x`, `v.inedges.w`, `v.outnbs.x` and `v.outedges.w` have a value for each of its edges.
    - `v.sum(...)`, `v.mean(...)`, `v.max(...)` and the other reducers of `fanin.fn` bring those to the vertex.
      No edges give 0.
    - `v.softmax(...)` normalises them among its edges.

    Call the result as `program(g, **keywords)`, for a row per vertex or per edge. Keywords bind arrays or Values to
    field names, and unbound names are the graph's own fields. Where sources and destinations differ, a keyword may be a
    `(source, destination)` pair. The results are arrays, unless a Value or a stored field is used. On a block, a
    `local_var` or a graph from `fanin.graph`, they are always arrays.

    Args:
        function: It returns a value, or a tuple or dict of them. Its parameters after the vertex are shared by all
            vertices.

    Examples:
        >>> @fanin.vertex_program
        ... def weighted_sum(v):
        ...     return v.sum(v.innbs.x * v.inedges.w)
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> weighted_sum(g, x=np.array([1.0, 2.0, 4.0]), w=np.array([10.0, 20.0, 30.0]))
        array([ 0., 10., 80.])
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._shared = list(inspect.signature(function).parameters)[1:]
        functools.update_wrapper(self, function)

    def __reduce__(self) -> Any:
        """By its name where it decorates a function, since that name no longer finds the function itself."""
        module, name = sys.modules.get(self.__module__), getattr(self, "__qualname__", "")
        return name if getattr(module, name, None) is self else (VertexProgram, (self._function,))

    @opaque
    def __call__(self, g: GraphCore, /, *args: Any, **keywords: Any) -> Any:
        seen = surroundings(self._function)
        if seen is None:
            return self._run(g, *args, **keywords)
        return call_cache.call((seen, arrays.grad_enabled()), self._run, (g, *args), keywords)

    def _run(self, g: GraphCore, /, *args: Any, **keywords: Any) -> Any:
        call, layout, results = self._trace(g, args, keywords)
        if evaluation.tracing.get():  # it is a part of a larger program
            return layout(call.keep(results))
        if call.read_lazy:  # whether the results stay lazy then depends on the graph's scopes
            note(None)
        is_lazy = call.read_lazy or any(isinstance(x, FieldRef) for result in results for x in result.bindings)
        return layout(call.keep(results) if is_lazy and g.home.answers_lazily() else call.fetch(results))

    @opaque
    def explain(self, g: GraphCore, /, *args: Any, **keywords: Any) -> str:
        """The plan, as text, of calling the program with `args` and `keywords`. See `fanin.explain` for other forms.

        Examples:
            >>> total = fanin.vertex_program(lambda v: v.sum(v.innbs.x))
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> print(total.explain(g, x=np.array([1.0, 2.0, 4.0])))
            %0: float64[3] = 'x'
            stage 1: destination-parallel, one pass over the edges
                reads  %0 by source
                writes %1: float64[3] by destination
                moves  about 60 bytes
            return %1
        """
        return values.explain(*self._trace(g, args, keywords)[2])

    def _trace(
        self, g: GraphCore, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Call, Callable[..., Any], list[Value]]:
        if not isinstance(g, GraphCore):
            raise InvalidArgument(f"{self._function.__name__}: the first argument is {quote(g)}; pass a graph")
        call, etype = Call(g), g.types.relation()
        shared = {name: _shared(call, name, keywords.pop(name)) for name in self._shared if name in keywords}
        positional = [_shared(call, "an argument", x) for x in args]
        frames: list[Frame] = [etype[0], etype[2], etype]
        read: set[str] = set()
        walked: set[str] = set()

        def run(side: str) -> Any:
            src, dst, data = (_bound(call, frame, keywords, end, read) for end, frame in enumerate(frames))
            vertex = Vertex(Block(blocks.whole(call, [etype]).relation, src, dst, data, etype), side, walked)
            return trace(functools.partial(self._function, **shared), _ADVICE, vertex, *positional, as_torch=False)

        out = run("dst") if etype[0] == etype[2] else _on_the_right_side(run, walked)
        if (unused := keywords.keys() - read) and (unbound := read - keywords.keys()):
            raise InvalidArgument(
                f"{self._function.__name__} does not use the keywords {quote(sorted(unused))}, "
                f"and took {quote(sorted(unbound))} from the graph"
            )
        parts = (
            list(out.values()) if isinstance(out, Mapping) else list(out) if isinstance(out, tuple | list) else [out]
        )
        if not parts or not all(isinstance(part, Value) for part in parts):
            raise InvalidArgument(
                f"{self._function.__name__} returned {quote(out)}; return values made from the vertex"
            )

        def layout(results: list[Any]) -> Any:
            if isinstance(out, Mapping):
                return dict(zip(out, results, strict=True))
            return tuple(results) if isinstance(out, tuple | list) else results[0]

        return call, layout, [part.unwalked() for part in parts]


def _on_the_right_side(run: Callable[[str], Any], walked: set[str]) -> Any:
    """Traces with the vertex as a destination, and again as a source if that shows no use of in-edges."""
    try:
        out = run("dst")
    except FaninError:
        if "dst" in walked:
            raise
        return run("src")
    return run("src") if walked == {"src"} else out


def _shared(call: Call, name: str, x: Any) -> Any:
    """An array becomes a lazy parameter, so that the program can use any function on it. Anything else passes."""
    if isinstance(x, tuple | dict):
        note(COUNTED)  # its arrays are passed as they are, with their lengths
    if not isinstance(x, Value) and not arrays.is_array(x):
        return x
    call.read_lazy |= isinstance(x, Value)
    builder = Builder()
    return values.lazy(builder, builder.parameter(x, quote(name)))


def _bound(call: Call, frame: Frame, keywords: Mapping[str, Any], end: int, names_read: set[str]) -> Fields:
    own = call.fields(frame)

    def read(name: str) -> Value:
        names_read.add(name)
        if name not in keywords:
            return own[name]
        data = keywords[name]
        data = data[end] if isinstance(data, tuple) and len(data) == 2 and end < 2 else data
        call.read_lazy |= isinstance(data, Value)
        return call.rows(data, quote(name), call.domain(frame))

    return LazyFields(lambda: [*keywords, *own], read)
