"""The typed DAG that every computation becomes. The SDK builds it, and the engine runs it."""

from fanin.ir import product_rules as product_rules  # these three fill the table of type rules
from fanin.ir import query_rules as query_rules
from fanin.ir import rules as rules
from fanin.ir.node import Kind, Node, make, postorder, rewrite

__all__ = ["Kind", "Node", "make", "postorder", "rewrite"]
