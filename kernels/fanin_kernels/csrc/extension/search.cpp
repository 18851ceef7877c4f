// The part of torch.ops.fanin that finds the edges around some nodes, and the paths of two edges.
#include "extension/neighbourhood.h"
#include "extension/pattern.h"

STABLE_TORCH_LIBRARY_FRAGMENT(fanin, m) {
  m.def("count_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns, int num_columns, "
        "int limit) -> Tensor");
  m.def("fill_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns, int num_columns, "
        "Tensor offsets, Tensor(a!) columns) -> ()");
  m.def("row_degrees(Tensor[] levels, Tensor rows) -> Tensor");
  m.def("row_edges(Tensor[] levels, Tensor rows, int fanout, int seed, int layer) -> (Tensor, Tensor, Tensor)");
  m.def("relabel(Tensor known, Tensor ids) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fanin, CompositeExplicitAutograd, m) {
  m.impl("count_product", TORCH_BOX(&fanin::count_product));
  m.impl("fill_product", TORCH_BOX(&fanin::fill_product));
  m.impl("row_degrees", TORCH_BOX(&fanin::row_degrees));
  m.impl("row_edges", TORCH_BOX(&fanin::row_edges));
  m.impl("relabel", TORCH_BOX(&fanin::relabel));
}
