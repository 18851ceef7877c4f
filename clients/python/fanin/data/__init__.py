"""What `dgl.data` offers for data sets of your own: a base class, DGL's files, and splits. Fanin ships no data sets."""

from fanin import dgl_names
from fanin.data import utils
from fanin.data.dgl_dataset import DGLDataset
from fanin.data.utils import (
    Subset,
    check_sha1,
    download,
    extract_archive,
    get_download_dir,
    load_graphs,
    load_labels,
    load_tensors,
    save_graphs,
    save_tensors,
    split_dataset,
)

__all__ = [
    "DGLDataset",
    "Subset",
    "check_sha1",
    "download",
    "extract_archive",
    "get_download_dir",
    "load_graphs",
    "load_labels",
    "load_tensors",
    "save_graphs",
    "save_tensors",
    "split_dataset",
    "utils",
]
__getattr__ = dgl_names.also_at(__name__, "heterograph_serialize", "tensor_serialize")
