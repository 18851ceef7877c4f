"""Torch's calls on stand-ins. Each is deferred if it can be; otherwise its operands are computed, and torch runs it.

The programs come from interop/torch_calls.py. What is added here is torch's own rules: broadcasting from the right,
rows on any axis, views, work in place and autocast.
"""

from fanin.pyg.calls import arithmetic as arithmetic  # these fill the table in `dispatch`
from fanin.pyg.calls import products as products
from fanin.pyg.calls import shapes as shapes
