// The part of torch.ops.fanin that finds the edges around some nodes, and the paths of two edges.
#include "extension/cover.h"
#include "extension/neighbourhood.h"
#include "extension/pattern.h"
#include "extension/rows.h"

STABLE_TORCH_LIBRARY_FRAGMENT(fanin, m) {
  m.def("count_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns, int num_columns, "
        "int limit) -> Tensor");
  m.def("fill_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns, int num_columns, "
        "Tensor offsets, Tensor(a!) columns) -> ()");
  m.def("count_edges(Tensor[] levels, Tensor[] query, int[] how) -> (Tensor, Tensor)");
  m.def("draw_edges(Tensor[] levels, Tensor[] query, int[] how, Tensor ends, bool in_order_of_id, Tensor(a!) owners, "
        "Tensor(b!) neighbours, Tensor(c!) ids) -> ()");
  m.def("order_by_time(Tensor offsets, Tensor times) -> Tensor");
  m.def("relabel(Tensor known, Tensor keys, Tensor(a!) all, Tensor(b!) positions) -> int");
  m.def("take_rows(Tensor table, Tensor rows, Tensor(a!) out) -> ()");
  m.def("cover_ranges(Tensor rows, Tensor begins, Tensor lengths) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(fanin, CompositeExplicitAutograd, m) {
  m.impl("count_product", TORCH_BOX(&fanin::count_product));
  m.impl("fill_product", TORCH_BOX(&fanin::fill_product));
  m.impl("count_edges", TORCH_BOX(&fanin::count_edges));
  m.impl("draw_edges", TORCH_BOX(&fanin::draw_edges));
  m.impl("order_by_time", TORCH_BOX(&fanin::order_by_time));
  m.impl("relabel", TORCH_BOX(&fanin::relabel));
  m.impl("take_rows", TORCH_BOX(&fanin::take_rows));
  m.impl("cover_ranges", TORCH_BOX(&fanin::cover_ranges));
}
