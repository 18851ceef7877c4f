"""Checks a program that is to be deployed, and takes its copy of the weights."""

import math

from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.ir import Node, postorder
from fanin.protocol import commands
from fanin.protocol.commands import Deploy, FieldRef, GraphRef
from fanin_kernels.targets.target import Target
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program


def program_of(target: Target, graph: StoredGraph, command: Deploy) -> Program:
    def keep(array: arrays.Array) -> Tensor:
        return target.copy_of(arrays.to_torch(array).detach())

    form, defaults = (
        {name: x for name, x in each.items() if x is not None} for each in (command.form, command.defaults)
    )
    _check_form(command.outputs, form, len(command.bindings))
    for binding in command.bindings:
        ref = binding.graph if isinstance(binding, FieldRef) else binding
        if isinstance(ref, GraphRef) and (ref.name != graph.name or ref.id not in (None, graph.id)):
            raise InvalidArgument(
                f"deploy: the value reads the graph {quote(ref.name)}, which appends to {quote(graph.name)} would not "
                "reach; build it on this graph alone"
            )
    if any(node.attrs.get("label") == commands.DROPOUT_MASK for node in postorder(command.outputs)):
        raise InvalidArgument("deploy: the value has dropout in it, fixed for ever; call model.eval() first")
    program = Program.of(command.outputs, command.bindings, graph.ref, keep, form, defaults)
    target.share(program.tensors)
    return program


def _check_form(outputs: tuple[Node, ...], form: commands.Document, slots: int) -> None:
    names, operands = form.get("names"), form.get("pairs")
    wanted = 2 + bool(operands) if operands is not None else 1 if names is None else len(names)
    if len(outputs) != wanted or not outputs or (names is not None and operands is not None):
        raise InvalidArgument(
            f"the program has {len(outputs)} outputs; a deployed one has one, one for each name, or a pair"
        )
    for name in names or ():
        commands.check_name(name, "output")
    if names and len(set(names)) < len(names):
        raise InvalidArgument(f"deploy: the names {quote(names)} are not distinct")
    values = outputs if operands is None else outputs[:2]
    if any(value.domain is None or value.rows.op != "nodes" for value in values):
        raise InvalidArgument(
            "deploy: the value needs a row for each node; make it from the graph or its fields, and select no rows"
        )
    if operands is None and len({value.rows for value in values}) > 1:
        raise InvalidArgument("deploy: named outputs need rows for the same nodes; deploy a program for each node type")
    if operands == [] and len(kinds := {f"{value.dtype}{list(value.shape)}" for value in values}) > 1:
        raise InvalidArgument(
            f"pairs: a dot product needs like rows, but these are {quote(sorted(kinds))}; pass 'score'"
        )
    if operands:
        score = outputs[2]
        if len(set(operands)) != 3 or len(operands) != 3 or not all(0 <= slot < slots for slot in operands):
            raise InvalidArgument(f"'pairs' is {quote(operands)}; pass three slots, or none")
        if score.domain is None or score.rows.attrs.get("slot") != operands[0] or math.prod(score.shape) != 1:
            raise InvalidArgument("pairs: 'score' must give one number for each pair, as (a * b).sum(1) does")
