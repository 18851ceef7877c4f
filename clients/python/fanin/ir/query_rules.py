"""The type rules of `at`, which asks a program for some rows as of a time or on a sample, and of `query_time`.

The program is an attribute of the step and not an argument, since it runs on other edges than the steps around it.
No pass looks inside it. The step's arguments are those of `QUERY`, then what each of the program's `leaves` stands for,
and then a seed for each gradient that has been taken.
"""

from fanin.ir.checks import are, are_ids, check, rule, tensor
from fanin.ir.node import Kind, Node, Type, make, postorder

QUERY = ("nodes", "as_of", "window", "seed")


def absent() -> Node:
    """Stands for an argument that was left out."""
    return make("constant", number="nan", dtype="float64")


def leaves(body: Node) -> list[Node]:
    return [node for node in postorder([body]) if "slot" in node.attrs]


@rule
def _query_time(*, dtype: str) -> Type:
    return tensor(None, (), dtype)


@rule
def _at(*args: Node, body: Node, how: str, wrt: tuple[int, ...]) -> Type:
    """`how` is the rest of the query, in JSON. With `wrt`, it is the gradient by each of those arguments in turn."""
    check(body.kind is Kind.TENSOR and body.domain and body.rows.op == "nodes", "it needs a row for each node")
    check(all(node.op != "at" for node in postorder([body])), "it already has rows as of a time in it")
    own = leaves(body)
    check(len(args) == (first_seed := len(QUERY) + len(own)) + len(wrt), "expected a query, the leaves and the seeds")
    nodes, as_of, *numbers = args[: len(QUERY)]
    are(Kind.TENSOR, nodes, as_of, *numbers, *args[first_seed:])
    are_ids(nodes, "'nodes'")
    check(as_of.domain in (None, nodes.domain) and not as_of.shape, "expected one time, or one for each node")
    check(not any(x.domain or x.shape for x in numbers), "expected a single window and seed")
    for leaf, given in zip(own, args[len(QUERY) :], strict=False):
        check((leaf.op, leaf.shape, leaf.dtype) == (given.op, given.shape, given.dtype), "a leaf has the wrong type")
    result = tensor(nodes.domain, body.shape, body.dtype)
    for at, position in enumerate(wrt, first_seed):
        check(tensor(args[at].domain, args[at].shape, args[at].dtype) == result, "a seed has the wrong type")
        check(len(QUERY) <= position < at and args[position].kind is Kind.TENSOR, "there is no such gradient")
        result = tensor(args[position].domain, args[position].shape, args[position].dtype)
    return result
