"""Writes a stage as the C++ functor that csrc/common/stage.h runs. The text is the same for CPU and CUDA.

Nothing of a request reaches the text: only names from tables here, and positions. Even constants are
passed at launch, so that changing one compiles nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fanin.ir import dtypes, postorder
from fanin_kernels.targets.target import Functor
from fanin_service.compiler.layout import Layout
from fanin_service.compiler.terms import (
    C_TYPES,
    MULTIPLY,
    ONE,
    SOFTMAX,
    ZERO,
    Form,
    Level,
    Role,
    Term,
    function_code,
    unrounded,
)

_EACH_VALUE = "FANIN_UNROLL for (int j = 0; j < tile.count(); ++j) {"
_WALKED = (Level.EDGE, Level.AGAIN)


@dataclass(frozen=True)
class _Sink:
    """A statement that consumes terms: once if they are narrow, or once per value if they are wide."""

    terms: tuple[Term, ...]
    wide: bool
    statement: Callable[[str], str]
    setup: str = ""
    flush: str = ""  # what completes the statement, where a device holds back an edge's result


def emit(layout: Layout, double: bool, walks_edges: bool) -> tuple[Functor, tuple[float, ...]]:
    """The functor, and the constants to launch it with."""
    stage = _Stage(layout)
    functor = Functor(
        source="\n".join(stage.lines(walks_edges)),
        geometry=layout.geometry,
        double=double,
        itemsizes=tuple(dtypes.itemsize(node.dtype) for node, _, _ in stage.operands),
        wide_fetches=sum(map(layout.is_wide, stage.fetched)),
        wide_state=sum(term.words for term in stage.states if layout.is_wide(term)),
        narrow_state=sum(term.words for term in stage.states if not layout.is_wide(term)),
        walks_edges=walks_edges,
        needs_edge_ids=stage.needs_edge_ids,
        emits_after_reducing=bool(stage.states and stage.emitted),
        is_plain_softmax=stage.is_plain_softmax(),
    )
    return functor, tuple(float(term.code) for term in stage.constants)


class _Stage:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.is_wide = layout, layout.is_wide
        self.name = {term: f"t{i}" for i, term in enumerate(layout.terms)}
        self.slot = {term: i for i, term in enumerate(layout.loads)}
        self.operands = [(term.source, term.role, term) for term in layout.loads]
        self.operands += [(node, role, term) for (node, role), term in layout.writes.items()]
        self.constants = [t for t in layout.terms if t.form is Form.CONSTANT and t not in (ZERO, ONE)]
        self.fetched = [term for term in layout.loads if term.level is Level.EDGE]
        names_edges = any("edge.id" in term.code or term.code.startswith("Winner") for term in layout.terms)
        self.needs_edge_ids = names_edges or any(role is Role.EDGE for _, role in layout.writes)
        # A softmax goes first, since the sums that it weighs use its step.
        self.states = sorted((t for t in layout.terms if t.form is Form.STATE), key=lambda t: t.code != SOFTMAX)

        self.accumulated = [self._accumulate(state) for state in self.states]
        self.finished: list[_Sink] = []
        self.emitted: list[_Sink] = []
        for slot, ((_, role), term) in enumerate(layout.writes.items(), len(layout.loads)):
            first_walk = self.states and term.level < Level.AFTER
            sinks = self.finished if role is Role.ROW else self.accumulated if first_walk else self.emitted
            sinks.append(self._write(slot, role, term))

        # What the walks need of the row is worked out once, and kept in Own.
        walked = postorder(
            (term for sink in (*self.accumulated, *self.emitted) for term in sink.terms),
            lambda term: () if self._is_kept(term) else term.args,
        )
        self.kept = [term for term in walked if self._is_kept(term) and term.level is not Level.FIXED]

    def lines(self, walks_edges: bool) -> list[str]:
        roles = {role for _, role, _ in self.operands}
        traits = {
            "kWalksEdges": walks_edges,
            "kReduces": bool(self.states),
            "kEmits": bool(self.emitted),
            "kIsPlainSoftmax": self.is_plain_softmax(),
            "kReadsNeighbour": Role.NEIGHBOUR in roles,
            "kReadsEdgeId": Role.EDGE in roles or self.needs_edge_ids,
        }
        before = [term for term in self.kept if term.level is Level.ROW]
        after = [term for term in self.kept if term.level is Level.AFTER]
        begin = ["Own own{};", *self._block(map(self._keep, before), ()), "return own;"]
        finish = self._block([*map(self._keep, after), *self.finished], before)
        members = [
            f"static constexpr int kOperands = {len(self.layout.geometry.operands)};",
            *(f"static constexpr bool {name} = {_bool(holds)};" for name, holds in traits.items()),
            "",
            *self._data(),
            "",
            "FANIN_INLINE explicit Stage(const Tile& tile) : tile(tile) {}",
            *_method("Own begin(i64 row)", begin),
            *_method("Fetched fetch(Edge edge)", [f"return {{{', '.join(map(self._fetch, self.fetched))}}};"]),
            *_method("void prefetch(Edge edge)", self._prefetch(Role.NEIGHBOUR, Role.EDGE)),
            *_method("void prefetch_row(i64 row)", self._prefetch(Role.ROW)),
            *_method(
                "void accumulate(State& state, const Own& own, const Fetched& in, Edge edge)",
                self._block(self.accumulated, [*before, *self.fetched]),
            ),
            *_method("void start(State& state)", self._each_state("{}.start();")),
            *_method("void copy(State& state, const State& other)", self._each_state("{} = {};")),
            *_method("void merge(State& state, const State& other)", self._block(map(self._merge, self.states), ())),
            *_method("void finish(const State& state, Own& own, i64 row, i32 degree, bool stores)", finish),
            *_method(
                "void emit(const Own& own, const Fetched& in, Edge edge)",
                self._block(self.emitted, [*self.kept, *self.fetched]),
            ),
            *_method("void flush_accumulated(Edge edge)", [sink.flush for sink in self.accumulated if sink.flush]),
            *_method("void flush_emitted(Edge edge)", [sink.flush for sink in self.emitted if sink.flush]),
        ]
        return ["struct Stage {", *_indent(members), "};"]

    def is_plain_softmax(self) -> bool:
        """Whether it only reads scores by edge, and writes their weights."""
        if len(self.operands) != 2 or len(self.fetched) != 1 or [state.code for state in self.states] != [SOFTMAX]:
            return False
        (score, _, load), (weight, role, written) = self.operands
        is_weight = role is Role.EDGE and unrounded(written).code == function_code("softmax_weight", 3)
        reads_as_given = load.role is Role.EDGE and self.states[0].args[0] is load and load in unrounded(written).args
        return is_weight and reads_as_given and (score.shape, score.dtype) == (weight.shape, weight.dtype)

    def _is_kept(self, term: Term) -> bool:
        too_long = self.layout.geometry.rolled and self.is_wide(term) and term.form is Form.CALL
        return term.level not in _WALKED and not too_long

    def _is_unread(self, term: Term) -> bool:
        """Whether a load is handed on as it was fetched, rather than as Values."""
        is_row = term.form is Form.LOAD and self.is_wide(term)
        return is_row and (term.level is Level.EDGE or self.layout.geometry.rolled)

    def _data(self) -> list[str]:
        def declare(term: Term) -> str:
            if self._is_unread(term):
                return f"Tile::Row<{C_TYPES[term.source.dtype]}> {self.name[term]};"
            kind = term.code if term.form is Form.STATE else term.c_type
            return f"{kind} {self.name[term]}{'[kValues]' if self.is_wide(term) else ''};"

        lines = ["const Tile tile;"]
        for slot, (node, role, term) in enumerate(self.operands):
            kind = C_TYPES[node.dtype]
            found = f"{'wide' if self.is_wide(term) else 'narrow'}<{kind}>({slot})"
            if self.is_wide(term) and slot >= len(self.slot):
                found = f"wide_output<{kind}>({slot}, {'kEdgesAt' if role is Role.EDGE else 'kCountAt'})"
            lines.append(f"const Operand<{kind}> a{slot} = tile.{found};")
        lines += [f"const Value {self.name[t]} = splat(tile.args.scalar[{i}]);" for i, t in enumerate(self.constants)]
        for struct, members in (("Own", self.kept), ("Fetched", self.fetched), ("State", self.states)):
            lines.append(" ".join([f"struct {struct} {{", *map(declare, members), "};"]))
        return lines

    def _fetch(self, load: Term) -> str:
        assert load.role is not None
        slot, row = self.slot[load], load.role.value
        if self.is_wide(load):
            return f"tile.fetch(a{slot}, {row})"
        per_head = _bool(self.layout.geometry.head_strides[slot] != 0)
        return f"tile.read_narrow<{load.c_type}, {per_head}>(a{slot}, {row})"

    def _prefetch(self, *roles: Role) -> list[str]:
        return [
            f"tile.prefetch<{_bool(self.is_wide(term))}, {_bool(slot >= len(self.slot))}>(a{slot}, {role.value});"
            for slot, (_, role, term) in enumerate(self.operands)
            if role and role in roles
        ]

    def _member(self, struct: str, term: Term) -> str:
        return f"{struct}.{self.name[term]}{'[j]' if self.is_wide(term) else ''}"

    def _keep(self, term: Term) -> _Sink:
        if self._is_unread(term):
            return _Sink((), False, lambda _: f"own.{self.name[term]} = {self._fetch(term)};")
        return _Sink((term,), self.is_wide(term), lambda x: f"{self._member('own', term)} = {x};")

    def _write(self, slot: int, role: Role, term: Term) -> _Sink:
        guard = "if (stores) " if role is Role.ROW else ""
        if not self.is_wide(term) and role is Role.EDGE:
            write = f"tile.write_edge(a{slot}, edge.id, {{}});".format
            return _Sink((term,), False, write, flush=f"tile.flush(a{slot}, edge.id);")
        if not self.is_wide(term):
            return _Sink((term,), False, lambda x: f"{guard}tile.write_narrow(a{slot}, {role.value}, {x});")
        setup = f"auto out{slot} = tile.writer(a{slot}, {role.value});"
        return _Sink((term,), True, lambda x: f"{guard}tile.write(a{slot}, out{slot}, j, {x});", setup)

    def _accumulate(self, state: Term) -> _Sink:
        message = state.args[0]
        factors = self._factors(message, state) if state.code == "Sum" and len(state.args) == 1 else (message,)
        suffix = ", edge.id" if state.code.startswith("Winner") else ""
        return _Sink(factors, self.is_wide(state), lambda x: self._update(state, "add", x + suffix))

    def _each_state(self, template: str) -> list[str]:
        def sink(state: Term) -> _Sink:
            statement = template.format(self._member("state", state), self._member("other", state))
            return _Sink((), self.is_wide(state), lambda _: statement)

        return self._block(map(sink, self.states), ())

    def _merge(self, state: Term) -> _Sink:
        return _Sink((), self.is_wide(state), lambda _: self._update(state, "merge", self._member("other", state)))

    def _update(self, state: Term, method: str, argument: str) -> str:
        if len(state.args) == 2:
            step = f"by_{self.name[state.args[1]]}"
            if self.is_wide(state) and not self.is_wide(state.args[1]):
                step = f"Rescale{{spread({step}.earlier, j), spread({step}.latest, j)}}"
            argument = f"{step}, {argument}"
        result = f"const Rescale by_{self.name[state]} = " if state.code == SOFTMAX else ""
        return f"{result}{self._member('state', state)}.{method}({argument});"

    def _factors(self, term: Term, into: Term) -> tuple[Term, ...]:
        """A product's two factors, so that adding it is one fused instruction."""
        splits = term.code == MULTIPLY and term.level in _WALKED and self.is_wide(term) == self.is_wide(into)
        return term.args if splits else (term,)

    def _block(self, sinks: Iterable[_Sink], given: Sequence[Term]) -> list[str]:
        """Narrow terms are computed once, in order. Wide ones are computed inside each loop that needs them."""
        sinks = list(sinks)

        def is_ready(term: Term) -> bool:
            return term in given or term.form in (Form.CONSTANT, Form.STATE)

        def holder(term: Term) -> str:
            return ("in." if term.level is Level.EDGE else "own.") * (term in given) + self.name[term]

        def use(term: Term, wide: bool) -> str:
            if term.form is Form.CONSTANT:
                return {ZERO: "splat(0)", ONE: "splat(1)"}.get(term, self.name[term])
            if term.form is Form.STATE:
                return self._member("state", term)
            if not self.is_wide(term):
                return f"spread({holder(term)}, j)" if wide else holder(term)
            if term.form is Form.LOAD and (term not in given or self._is_unread(term)):
                return f"tile.read<{term.c_type}>(a{self.slot[term]}, {holder(term)}, j)"
            return holder(term) + "[j]" * (term in given)

        def define(term: Term) -> str:
            expression = term.code.format(*(use(arg, self.is_wide(term)) for arg in term.args))
            return f"const {term.c_type} {self.name[term]} = {expression};"

        def statement(sink: _Sink) -> str:
            return sink.statement(", ".join(use(term, sink.wide) for term in sink.terms))

        def loop(wide: Sequence[_Sink]) -> list[str]:
            def is_computed(term: Term) -> bool:
                return term.form is Form.CALL and self.is_wide(term) and not is_ready(term)

            needed = postorder((t for sink in wide for t in sink.terms), lambda t: t.args if is_computed(t) else ())
            body = [*map(define, filter(is_computed, needed)), *map(statement, wide)]
            return [*(sink.setup for sink in wide if sink.setup), _EACH_VALUE, *_indent(body), "}"] if wide else []

        lines = []
        for term in postorder((t for sink in sinks for t in sink.terms), lambda t: () if is_ready(t) else t.args):
            name = self.name[term]
            if is_ready(term):
                continue
            if term.form is Form.LOAD:
                lines.append(f"const auto {name} = {self._fetch(term)};")
            elif term.form is Form.SUM:
                factors = self._factors(term.args[0], term.args[0])
                add = _Sink(factors, True, f"total_{name}.add(tile, j, {{}});".format, f"Total total_{name};")
                lines += [*loop([add]), f"const Value {name} = total_{name}.result(tile);"]
            elif not self.is_wide(term):
                lines.append(define(term))
        return [*lines, *(statement(sink) for sink in sinks if not sink.wide), *loop([s for s in sinks if s.wide])]


def _bool(holds: bool) -> str:
    return str(holds).lower()


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def _method(signature: str, body: Sequence[str]) -> list[str]:
    opening = f"FANIN_INLINE {signature} const {{"
    return ["", opening, *_indent(body), "}"] if body else ["", opening + "}"]
