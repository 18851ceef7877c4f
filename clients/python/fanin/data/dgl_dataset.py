"""The base class of a data set. Subclasses written for DGL use its private attributes, so those keep their names."""

import hashlib
import os
import traceback
from collections.abc import Callable
from typing import Any

from fanin import dgl_names
from fanin.data import utils

__getattr__ = dgl_names.also_at(__name__)


class DGLDataset:
    """The base class for a data set of your own. A subclass defines `process`, `__getitem__` and `__len__`.

    Making one calls `load` if `has_cache` is true. If it is not, or if `load` fails, it calls `download` unless
    `raw_path` exists, and then `process` and `save`. So set your own attributes before you call this constructor.

    Args:
        name: The data set's name, which its folders take.
        url: Where `download` is to find the raw files.
        raw_dir: The folder for the raw files. By default, that of `get_download_dir`.
        save_dir: The folder for the processed files. By default, `raw_dir`.
        hash_key: The settings that `hash` is made from.
        force_reload: Whether to process the files even if there is a cache.
        verbose: Whether to print what is done, and why a cache could not be loaded.
        transform: It is kept as `self._transform`, for your `__getitem__` to apply.

    Examples:
        >>> class Paths(fanin.data.DGLDataset):
        ...     def process(self):
        ...         self.graphs = [fanin.graph((torch.arange(n), torch.arange(n) + 1)) for n in (1, 2)]
        ...
        ...     def __getitem__(self, index):
        ...         return self.graphs[index]
        ...
        ...     def __len__(self):
        ...         return len(self.graphs)
        >>> [g.num_nodes() for g in Paths("paths", raw_dir="sets")]
        [2, 3]
    """

    def __init__(
        self,
        name: str,
        url: str | None = None,
        raw_dir: str | None = None,
        save_dir: str | None = None,
        hash_key: Any = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        self._name = name
        self._url = url
        self._raw_dir = utils.get_download_dir() if raw_dir is None else raw_dir
        self._save_dir = self._raw_dir if save_dir is None else save_dir
        self._hash_key = hash_key
        self._force_reload = force_reload
        self._verbose = verbose
        self._transform = transform
        self._hash = self._get_hash()
        self._load()

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no items; define its __getitem__")

    def __len__(self) -> int:
        # A TypeError is how `list` learns that there is no length.
        raise TypeError(f"{type(self).__name__} has no length; define its __len__")

    def __repr__(self) -> str:
        count = "" if type(self).__len__ is DGLDataset.__len__ else f" num_graphs={len(self)},"
        return f'Dataset("{self.name}",{count} save_path={self.save_path})'

    def download(self) -> None:
        """Define this to put the raw files at `raw_path`. It is not called if that exists.

        Examples:
            >>> class Toy(fanin.data.DGLDataset):
            ...     def download(self):
            ...         print("fetching to", self.raw_path)
            >>> toy = Toy("toy", raw_dir="sets")
            fetching to sets/toy
        """

    def process(self) -> None:
        """Define this to make the graphs from the raw files.

        Examples:
            >>> class Toy(fanin.data.DGLDataset):
            ...     def process(self):
            ...         self.graph = fanin.graph(([0], [1]))
            >>> Toy("toy", raw_dir="sets").graph.num_nodes()
            2
        """

    def save(self) -> None:
        """Define this to write what `process` made under `save_path`.

        Examples:
            >>> class Toy(fanin.data.DGLDataset):
            ...     def save(self):
            ...         fanin.data.save_graphs(f"{self.save_path}/graphs.bin", fanin.graph(([0], [1])))
            >>> toy = Toy("toy", raw_dir="sets")
            >>> len(fanin.data.load_graphs("sets/toy/graphs.bin")[0])
            1
        """

    def load(self) -> None:
        """Define this to read what `save` wrote. If it raises an error, the raw files are processed again.

        Examples:
            >>> class Toy(fanin.data.DGLDataset):
            ...     def has_cache(self):
            ...         return True
            ...
            ...     def load(self):
            ...         print("loading from", self.save_path)
            >>> toy = Toy("toy", raw_dir="sets")
            loading from sets/toy
        """

    def has_cache(self) -> bool:
        """Define this to say whether there are files for `load`.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets").has_cache()
            False
        """
        return False

    def _load(self) -> None:
        if not self._force_reload and self.has_cache():
            try:
                self.load()
            except Exception:
                self._say(f"{traceback.format_exc()}The cache of {self.name} cannot be loaded, so it is made again.")
            else:
                self._say(f"Loaded {self.name} from its cache.")
                return
        self._download()
        self.process()
        self.save()
        self._say(f"Processed and saved {self.name}.")

    def _download(self) -> None:
        if not os.path.exists(self.raw_path):
            utils.makedirs(self.raw_dir)
            self.download()

    def _say(self, text: str) -> None:
        if self.verbose:
            print(text)

    def _get_hash(self) -> str:
        return _digest(self._hash_key)

    def _get_hash_url_suffix(self) -> str:
        return "" if self._url is None else f"_{_digest(self._url)}"

    @property
    def name(self) -> str:
        """The data set's name.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets").name
            'toy'
        """
        return self._name

    @property
    def url(self) -> str | None:
        """Where the raw files come from, if that was given.

        Examples:
            >>> fanin.data.DGLDataset("toy", "file:///toy.zip", raw_dir="sets").url
            'file:///toy.zip'
        """
        return self._url

    @property
    def raw_dir(self) -> str:
        """The folder that holds `raw_path`.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets").raw_dir
            'sets'
        """
        return self._raw_dir

    @property
    def raw_path(self) -> str:
        """The folder of the raw files. Its name is the data set's, followed by a hash of `url` if there is one.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets").raw_path
            'sets/toy'
        """
        return os.path.join(self.raw_dir, self.name + self._get_hash_url_suffix())

    @property
    def save_dir(self) -> str:
        """The folder that holds `save_path`.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets").save_dir
            'sets'
        """
        return self._save_dir

    @property
    def save_path(self) -> str:
        """The folder of the processed files, which is named as `raw_path` is.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets", save_dir="cache").save_path
            'cache/toy'
        """
        return os.path.join(self.save_dir, self.name + self._get_hash_url_suffix())

    @property
    def verbose(self) -> bool:
        """Whether to print what is done.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets").verbose
            False
        """
        return self._verbose

    @property
    def hash(self) -> str:
        """Eight hexadecimal digits made from `hash_key`. Put them in a cache's name to keep settings apart.

        Examples:
            >>> fanin.data.DGLDataset("toy", raw_dir="sets").hash
            'f9065fa7'
        """
        return self._hash


def _digest(value: Any) -> str:
    """As DGL's, so that its caches are found."""
    return hashlib.sha1(str(value).encode()).hexdigest()[:8]
