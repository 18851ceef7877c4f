// The part of torch.ops.fanin that partitions a graph.
#include "extension/partition.h"

STABLE_TORCH_LIBRARY_FRAGMENT(fanin, m) {
  m.def("cut_by_expansion(Tensor src, Tensor dst, Tensor loads, int num_nodes, int parts, int seed) -> Tensor");
  m.def("cut_greedily(Tensor src, Tensor dst, Tensor loads, int num_nodes, int parts, int seed) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fanin, CompositeExplicitAutograd, m) {
  m.impl("cut_by_expansion", TORCH_BOX(&fanin::cut_by_expansion));
  m.impl("cut_greedily", TORCH_BOX(&fanin::cut_greedily));
}
