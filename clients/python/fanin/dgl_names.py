"""DGL's names that are elsewhere here, or are not offered: where each is, or what to use in its place."""

import fnmatch
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any, NoReturn

_COPY_IT = "copy its source from DGL and change the imports"
_NO_DATA_SETS = (
    "Fanin ships no data sets, so save the graphs once with DGL's save_graphs and read them with fanin.load_graphs, "
    "convert PyG's copy with fanin.from_pyg, or subclass fanin.data.DGLDataset"
)
_SAMPLE = "use fanin.sampling.sample_neighbors or random_walk, or a subclass of fanin.dataloading.Sampler"

# By patterns of names, in whichever module. The first that matches is taken.
_INSTEAD = {
    "DGLBlock": "test g.is_block, and make a block with fanin.create_block or fanin.to_block",
    "DGLBuiltinDataset": "subclass fanin.data.DGLDataset, and call download and extract_archive in its download",
    "CSVDataset csv_dataset": "read the tables with Client.load_graph or Client.from_tables",
    "As*PredDataset add_node*_split mask_nodes_by_property": "split with fanin.data.split_dataset and idx2mask",
    "_get_dgl_url": "pass the file's whole URL to fanin.data.download",
    "GraphCollator": "use fanin.dataloading.GraphDataLoader, or call fanin.batch in a collate_fn of your own",
    "BuiltinFunction *MessageFunction *ReduceFunction": "test for fanin.fn.Message or fanin.fn.Reduce",
    "loadtxt": "use numpy.loadtxt",
    "sparse adj adjacency_matrix": "use g.adj_external() for a torch or SciPy matrix, and fanin.ops for its products",
    "inc incidence_matrix": "use fanin.ops.copy_e_sum, copy_u and copy_v in place of its products",
    "backend load_backend ndarray choice": "use torch's own calls",
    "mpops edgewise nodewise fused copy_[uv] u_*_v": "use the operators of fanin.ops",
    "graphbolt BlockSampler": "use fanin.dataloading.DataLoader, with NeighborSampler or a subclass of Sampler",
    "distributed distgnn partition* metis_* Dist*": "use g.partition and g.distribute, or DataLoader(use_ddp=True)",
    "multiprocessing": "use torch.multiprocessing",
    "optim NodeEmbedding sparse_emb": "use torch.nn.Embedding(sparse=True) with torch.optim.SparseAdam",
    "cuda *[Cc]u[Gg]raph* record_stream": "move the graph with g.to('cuda'), and use the ordinary layers and operators",
    "*pin_memory* is_pinned *shared_mem*": "store the graph with Client.create_graph, and open it by name elsewhere",
    "storages LazyFeature set_*_lazy_features get_*_storage materialize_data": "sampled blocks carry their fields",
    "geometry": "use fanin.knn_graph or fanin.radius_graph, or PyG's samplers of points",
    "KNNGraph SegmentedKNNGraph RadiusGraph": "call fanin.knn_graph, segmented_knn_graph or radius_graph",
    "traversal *_generator prop_*_*": "order the nodes or edges with g.to_networkx(), for g.prop_nodes or g.prop_edges",
    "propagate prop_nodes prop_edges": "use the methods g.prop_nodes and g.prop_edges",
    "shortest_dist double_radius_node_labeling": "use scipy.sparse.csgraph on g.adj_external(scipy_fmt='csr')",
    "khop_adj *_pe *PE GDC PPR HeatKernel SIGNDiffusion": "compute it from g.adj_external(), or with fanin.ops",
    "*homophily *label_informativeness": "compare the labels at the two ends of g.edges()",
    "norm_by_dst GCNNorm": "use fanin.nn.EdgeWeightNorm, or g.in_degrees()",
    "AddEdge": "use fanin.add_edges",
    "AddMetaPaths": "use fanin.metapath_reachable_graph",
    "NodeShuffle sort_cs?_by_tag": "use fanin.reorder_graph",
    "FeatMask RowFeatNormalizer to_half to_bfloat16 to_float to_double": "assign the changed tensor to the field",
    "ToLevi merge bipartite_from_networkx": "build the graph from its edges with fanin.graph or fanin.heterograph",
    "to_simple_graph": "use fanin.to_simple",
    "slice_batch": "use fanin.unbatch",
    "get_ntype_id_from_*": "use g.get_ntype_id, or the order of g.srctypes and g.dsttypes",
    "global_uniform_negative_sampling": "use fanin.dataloading.negative_sampler.GlobalUniform",
    "sample_* select_topk node2vec_random_walk": _SAMPLE,
    "udf EdgeBatch NodeBatch": "message and reduce functions get such batches, but need not name their classes",
    "*libxsmm* logging enable_verbose_logging global_config ?et_num_threads": "see Fanin's settings, or torch's",
    "*_func *_funcs *_func_names TypeCode container core frame view *graph_index": (
        "it is one of DGL's internals, so use the graph's public methods"
    ),
}
# For any other name in these modules.
_INSTEAD_IN = {
    "nn": _COPY_IT,
    "utils": _COPY_IT,
    "data.utils": _COPY_IT,
    "data": _NO_DATA_SETS,
    "sampling": _SAMPLE,
    "dataloading": _SAMPLE,
    "transforms": "subclass fanin.BaseTransform, and use the functions of fanin",
}


def complaint(owner: str, name: str) -> str | None:
    """None if the name is not one that DGL would have."""
    if name.startswith("_") and name not in _INSTEAD:
        return None
    matches = (x for each, x in _INSTEAD.items() if any(fnmatch.fnmatchcase(name, part) for part in each.split()))
    within = (x for module, x in _INSTEAD_IN.items() if f"{owner}.".startswith(f"fanin.{module}."))
    instead = next(matches, None) or next(within, None)
    return instead and f"{owner} has no {name!r}; {instead}"


def attribute(module: str, name: str) -> Any:
    """A name that `module` lacks. It may be a function or class of `fanin` itself, or one of its other paths."""
    top = vars(sys.modules["fanin"])
    if name in top.get("__all__", ()) and callable(top[name]):
        return top[name]
    if path := sys.modules.get(f"{module}.{name}"):
        return path
    # Importing a real submodule asks for it here first, and matching the patterns would slow every start.
    is_submodule = PathFinder.find_spec(f"{module}.{name}", vars(sys.modules[module]).get("__path__", []))
    advice = None if is_submodule else complaint(module, name)
    raise AttributeError(advice or f"module {module!r} has no attribute {name!r}")


def also_at(module: str, *paths: str) -> Callable[[str], Any]:
    """Makes `module` importable under each of the paths below it, and returns its `__getattr__`."""
    sys.modules.update(dict.fromkeys((f"{module}.{path}" for path in paths), sys.modules[module]))
    vars(sys.modules[module]).setdefault("__path__", [])  # so that a failed from-import reaches the finder
    return lambda name: attribute(module, name)


def refuse_module(name: str) -> None:
    """`from m import x` drops the message of an AttributeError, but then looks for a module `m.x`."""
    if advice := complaint(*name.rpartition(".")[::2]):
        raise ModuleNotFoundError(advice)  # with a `name`, Python would swap it for its own message


class _Absent:
    """This method of DGL's is not offered. Using it raises an error that says what to use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> NoReturn:
        raise AttributeError(complaint("fanin.Graph", self._name))


# Descriptors, since a `__getattr__` would slow every attribute of a graph, and hide the errors of its properties.
_METHODS = """
    adj adjacency_matrix inc incidence_matrix get_ntype_id_from_src get_ntype_id_from_dst to_cugraph record_stream
    pin_memory_ unpin_memory_ is_pinned shared_memory get_node_storage get_edge_storage materialize_data select_topk
    sample_etype_neighbors sample_labors sample_neighbors_biased sample_neighbors_fused global_uniform_negative_sampling
"""


class AbsentMethods:
    """The methods of DGL's graph that are not offered."""

    vars().update({name: _Absent() for name in _METHODS.split()})
