"""Rules that multiply by a type's matrix once for each node and type, and not once for each edge.

The edges that share an end and a type are a group. A sum over them commutes with their matrix, so it can come first.
"""

from fanin.ir import Node, build, dtypes, make, postorder, rewrite
from fanin_service.compiler.rewriting import ROW_WISE, Facts, Rules

rules = Rules()


@rules("reduce")
def _sum_each_group_first(facts: Facts, node: Node) -> Node | None:
    (message, relation), side = node.args, node.attrs["side"]
    if (node.attrs["reducer"], node.attrs["empty"]) != ("sum", "0.0"):
        return None
    factors = [arg for arg in message.args if arg.op == "typed_matmul"] if message.op == "mul" else [message]
    if len(factors) != 1 or (product := factors[0]).op != "typed_matmul":
        return None
    (x, weights, types), scales = product.args, [arg for arg in message.args if arg is not product]
    if message is not product:
        scale = scales[0].args[0] if scales[0].op == "expand" else scales[0]  # as the gradient of a dot product is
        if scale.shape not in ((), (1,)) or message.shape != product.shape:
            return None
        x = build.apply("mul", x, scale)
    if not (sums := _by_group(x, relation, types, side)):
        return None
    nodes, group_types = _ends(sums.args[1])
    return build.reduce(make("typed_matmul", sums, weights, group_types), nodes)


@rules("typed_outer")
def _outer_by_group(facts: Facts, node: Node) -> Node | None:
    """The gradient of the matrices. It shares its sums with that of the sources."""
    *operands, types = node.args
    for order in (1, -1):
        own, other = operands[::order]
        if own.op == "gather" and (sums := _by_group(other, own.args[1], types, own.attrs["side"])):
            nodes, group_types = _ends(sums.args[1])
            return make("typed_outer", *(build.gather(own.args[0], nodes), sums)[::order], group_types)
    return None


@rules("sum")
def _dot_by_group(facts: Facts, node: Node) -> Node | None:
    """One end times the type's matrix, dotted with the other end: a typed score, or the gradient of an edge's scale."""
    (terms,) = node.args
    for product, far in (terms.args, terms.args[::-1]) if terms.op == "mul" else ():
        if product.op != "typed_matmul" or (near := product.args[0]).op != "gather" or far.op != "gather":
            continue
        (_, weights, types), relation, side = product.args, near.args[1], near.attrs["side"]
        if far.args[1] is relation and far.attrs["side"] != side and _can_group(near, relation, types):
            edges = make("into_groups", relation, types, side=side)
            nodes, group_types = _ends(edges)
            by_group = make("typed_matmul", build.gather(near.args[0], nodes), weights, group_types)
            dot = node.with_args(
                [terms.with_args([build.gather(by_group, edges), build.gather(far.args[0], edges, "src")])]
            )
            # No stage fuses through an `align`. One that walks the graph itself would store both wide operands instead.
            return make("align", dot, dot.rows, label="a typed product")
    return None


def _can_group(x: Node, relation: Node, types: Node) -> bool:
    """Whether the groups can be kept for the next run, and would not round `x` once more."""
    if relation.op != "relation" or types.op != "index" or x.dtype in dtypes.HALVES:
        return False
    ids = types.args[0]
    while ids.op in ("align", "reshape"):
        ids = ids.args[0]
    return ids.op == "input"


def _by_group(x: Node, relation: Node, types: Node, side: str) -> Node | None:
    """The sum of `x` over each group, if it reads only the far end."""
    if not _can_group(x, relation, types):
        return None
    region = postorder([x], lambda each: each.args if each.op in ROW_WISE and each.domain is x.domain else ())
    gathers = [each for each in region if each.op == "gather" and each.args[1] is relation]
    if not gathers or any(each.attrs["side"] == side for each in gathers):
        return None
    edges, inside = make("into_groups", relation, types, side=side), set(region)
    done = {arg: arg for each in region for arg in each.args if arg not in inside}
    done |= {each: build.gather(each.args[0], edges, "src") for each in gathers}
    return build.reduce(rewrite([x], lambda each, args: each.with_args(args), done)[0], edges)


def _ends(edges: Node) -> tuple[Node, Node]:
    return make("of_groups", edges, part=0), make("of_groups", edges, part=1)
