// The part of torch.ops.fanin that every run needs. It is on the stable ABI, so one build serves torch 2.10 and later.
#include "extension/adjacency.h"
#include "extension/compare.h"
#include "extension/launch.h"
#include "extension/schedule.h"

STABLE_TORCH_LIBRARY_FRAGMENT(fanin, m) {
  m.def("narrow_ids(Tensor ids, int count, Tensor(a!) out) -> bool");
  m.def("ids_in_order(Tensor ids) -> bool");
  m.def("group_edges(Tensor rows, Tensor others, Tensor(a!) offsets, Tensor(b!) neighbours, Tensor(c!) edge_ids, "
        "Tensor(d!) scratch) -> ()");
  m.def("schedule_rows(Tensor offsets, int max_edges, int window, int chunk_cost) -> (Tensor, Tensor, Tensor)");
  m.def("lay_out(Tensor offsets, Tensor neighbours, Tensor edge_ids, Tensor order, int max_edges, int window, "
        "int chunk_cost, Tensor(a!) new_neighbours, Tensor(b!) new_edge_ids) -> (Tensor, Tensor, Tensor)");
  m.def("open_cuda_device(str driver_path, int ordinal, bool has_own_memory) -> int");
  m.def("load_cuda_kernel(int device, Tensor image) -> int");
  m.def("same_bytes(Tensor a, Tensor b) -> bool");
}

STABLE_TORCH_LIBRARY_IMPL(fanin, CompositeExplicitAutograd, m) {
  m.impl("narrow_ids", TORCH_BOX(&fanin::narrow_ids));
  m.impl("ids_in_order", TORCH_BOX(&fanin::ids_in_order));
  m.impl("group_edges", TORCH_BOX(&fanin::group_edges));
  m.impl("schedule_rows", TORCH_BOX(&fanin::schedule_rows));
  m.impl("lay_out", TORCH_BOX(&fanin::lay_out));
  m.impl("open_cuda_device", TORCH_BOX(&fanin::open_cuda_device));
  m.impl("load_cuda_kernel", TORCH_BOX(&fanin::load_cuda_kernel));
  m.impl("same_bytes", TORCH_BOX(&fanin::same_bytes));
}
