"""The helpers that a data set of your own calls, under the names that `dgl.data.utils` gives them."""

import os
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fanin import arrays, dgl_names
from fanin.data.downloads import check_sha1, download, extract_archive, get_download_dir
from fanin.data.graph_serialize import load_graphs, load_labels, load_tensors, save_graphs, save_tensors
from fanin.errors import InvalidArgument, quote
from fanin.io import paths
from fanin.io.paths import Path
from fanin.optional import require_torch

if TYPE_CHECKING:
    import torch

__all__ = [
    "Subset",
    "check_sha1",
    "download",
    "extract_archive",
    "generate_mask_tensor",
    "get_download_dir",
    "idx2mask",
    "load_graphs",
    "load_info",
    "load_labels",
    "load_tensors",
    "makedirs",
    "save_graphs",
    "save_info",
    "save_tensors",
    "split_dataset",
]
__getattr__ = dgl_names.also_at(__name__)


class Subset:
    """Some items of a data set, which are fetched from it when they are asked for.

    Args:
        dataset: Anything that can be indexed.
        indices: The positions of the items in it.

    Examples:
        >>> list(fanin.data.Subset("abcd", [3, 0]))
        ['d', 'a']
    """

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, item: Any) -> Any:
        return self.dataset[self.indices[item]]

    def __len__(self) -> int:
        return len(self.indices)


def split_dataset(
    dataset: Any, frac_list: Sequence[float] | None = None, shuffle: bool = False, random_state: Any = None
) -> list[Subset]:
    """Cut a data set into subsets. Their sizes are rounded down, and the last takes what is left.

    Args:
        dataset: Anything that has a length and can be indexed.
        frac_list: Each subset's share. They add up to 1, and are by default 0.8, 0.1 and 0.1.
        shuffle: Whether to deal the items at random, instead of in order.
        random_state: The seed for that. Under the same seed, the subsets are DGL's.

    Examples:
        >>> [list(part) for part in fanin.data.split_dataset("abcde", [0.5, 0.5])]
        [['a', 'b'], ['c', 'd', 'e']]
    """
    shares, count = np.asarray((0.8, 0.1, 0.1) if frac_list is None else frac_list), len(dataset)
    if shares.ndim != 1 or (shares < 0).any() or not np.isclose(shares.sum(), 1):
        raise InvalidArgument(f"split_dataset: 'frac_list' is {quote(frac_list)}; pass shares that add up to 1")
    order = np.random.RandomState(random_state).permutation(count) if shuffle else np.arange(count)
    return [Subset(dataset, part) for part in np.split(order, (count * shares[:-1]).astype(int).cumsum())]


def makedirs(path: Path) -> None:
    """Make the folder `path` and those above it, unless they exist. `~` is the home folder.

    Examples:
        >>> fanin.data.utils.makedirs("sets/toy")
    """
    os.makedirs(os.path.expanduser(os.path.normpath(path)), exist_ok=True)


def save_info(path: Path, info: Any) -> None:
    """Pickle `info` to the file `path`.

    Examples:
        >>> fanin.data.utils.save_info("info.pkl", {"num_classes": 3})
    """
    with paths.replacing(path) as file:
        pickle.dump(info, file)


def load_info(path: Path) -> Any:
    """What `save_info` wrote to `path`. The file is a pickle, which can run code, so load only one that you trust.

    Examples:
        >>> fanin.data.utils.save_info("info.pkl", {"num_classes": 3})
        >>> fanin.data.utils.load_info("info.pkl")
        {'num_classes': 3}
    """
    with open(path, "rb") as file:
        return pickle.load(file)


def idx2mask(idx: Any, len: int) -> np.ndarray:
    """An array of `len` floats, which are 1 at the positions `idx` and 0 elsewhere.

    Examples:
        >>> fanin.data.utils.idx2mask([0, 2], 4)
        array([1., 0., 1., 0.])
    """
    mask = np.zeros(len)
    mask[arrays.to_numpy(idx) if arrays.is_torch(idx) else idx] = 1
    return mask


def generate_mask_tensor(mask: Any) -> "torch.Tensor":
    """The array `mask` as a tensor of booleans.

    Examples:
        >>> fanin.data.utils.generate_mask_tensor(np.array([1.0, 0.0]))
        tensor([ True, False])
    """
    require_torch("generate_mask_tensor")
    return arrays.to_torch(arrays.to_numpy(arrays.as_array(mask, "generate_mask_tensor: 'mask'")).astype(bool))
