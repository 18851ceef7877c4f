"""Which deployed programs a write would break, so that its reply can name them."""

from fanin.errors import quote
from fanin.ir import postorder
from fanin.protocol.commands import Document, FieldRef
from fanin.protocol.descriptions import fields_of
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program


def of_replaced(old: Document | None) -> Document:
    """What to add to the reply, given the description of the graph that had the name."""
    names = [program["name"] for program in old["programs"]] if old else []
    return _warning(names, "went with the graph that was replaced; deploy them again")


def of_deleted(description: Document, field: FieldRef, graph: StoredGraph | None) -> Document:
    """Off the device, only the names of a program's fields are known, and not whose they are."""
    names = [
        program["name"]
        for program in description["programs"]
        if field.name in program["fields"] and (graph is None or _reads(graph, program["name"], field))
    ]
    return _warning(names, f"read the field {quote(field.name)}, and will fail until it is stored again")


def of_stored(graph: StoredGraph, stored: list[str]) -> Document:
    """After some fields were assigned."""
    names = [name for name, at in graph.serving.items() if _is_outdated(graph.programs[at], graph.description, stored)]
    return _warning(
        names, f"read {quote(stored)} in another dtype or shape, and will fail until they are deployed again"
    )


def _reads(graph: StoredGraph, name: str, field: FieldRef) -> bool:
    program = graph.programs.get(graph.serving.get(name, ""))
    fields = [x for x in program.bindings if isinstance(x, FieldRef)] if program else []
    return any((each.frame, each.name) == (field.frame, field.name) for each in fields)


def _is_outdated(program: Program, description: Document, stored: list[str]) -> bool:
    slots = {slot: x for slot, x in enumerate(program.bindings) if isinstance(x, FieldRef) and x.name in stored}
    for node in postorder(program.outputs) if slots else ():
        if node.op == "input" and (field := slots.get(node.attrs["slot"])):
            now = fields_of(description, field.frame).get(field.name)
            if now and (now["dtype"], tuple(now["shape"][1:])) != (node.dtype, node.shape):
                return True
    return False


def _warning(programs: list[str], fate: str) -> Document:
    if not programs:
        return {}
    return {"broken_programs": programs, "warnings": [f"the deployed programs {quote(programs)} {fate}"]}
