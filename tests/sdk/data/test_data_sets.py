"""`DGLDataset` and the helpers of `data.utils`, beside DGL's."""

import gzip
import hashlib
import http.server
import inspect
import os
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
import torch

import fanin
import fanin.data
from fanin import InvalidArgument, Unavailable
from fanin.data import utils
from tests.support.dgl_graphs import plain
from tests.support.graph_files import as_tar, as_zip

CONTENT = b"0,1\n1,2\n"
SHA1 = hashlib.sha1(CONTENT).hexdigest()


def test_importing_it_needs_no_torch_and_no_more_than_the_sdk_does():
    code = "import sys, fanin; old = {*sys.modules}; import fanin.data; print(*{*sys.modules} - old, 'torch' in old)"

    added = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()

    assert added[-1] == "False" and not {"torch", "pyarrow.csv", "pyarrow.compute", "urllib.request"} & set(added)


@pytest.mark.parametrize("name", [*utils.__all__, "DGLDataset"])
def test_the_arguments_are_dgls(dgl, name):
    def arguments(data):
        named = getattr(data if name == "DGLDataset" else data.utils, name)
        return [(each.name, each.default) for each in inspect.signature(named).parameters.values()]

    assert arguments(fanin.data) == arguments(dgl.data)


def paths_for(lib, calls):
    class Paths(lib.data.DGLDataset):
        def download(self):
            calls.append("download")
            lib.data.utils.makedirs(self.raw_path)

        def process(self):
            calls.append("process")
            self.graphs = [lib.graph((torch.arange(n), torch.arange(n) + 1)) for n in (1, 2)]

        def save(self):
            calls.append("save")
            lib.data.utils.save_graphs(f"{self.save_path}/{self.hash}.bin", self.graphs)
            lib.data.utils.save_info(f"{self.save_path}/info.pkl", {"classes": 3})

        def has_cache(self):
            return os.path.exists(f"{self.save_path}/{self.hash}.bin")

        def load(self):
            calls.append("load")
            self.graphs, _ = lib.data.utils.load_graphs(f"{self.save_path}/{self.hash}.bin")
            calls.append(lib.data.utils.load_info(f"{self.save_path}/info.pkl"))

        def __getitem__(self, index):
            return self.graphs[index]

        def __len__(self):
            return len(self.graphs)

    return Paths


def test_a_data_set_has_dgls_life_cycle(dgl, tmp_path):
    def life(lib, folder):
        make = paths_for(lib, calls := [])
        make("toy", raw_dir=folder)
        make("toy", raw_dir=folder)
        make("toy", raw_dir=folder, hash_key=(1,))
        os.remove(f"{make('toy', raw_dir=folder, force_reload=True).save_path}/info.pkl")
        graphs = plain(list(make("toy", raw_dir=folder)))
        return calls, graphs

    assert life(fanin, str(tmp_path / "ours")) == life(dgl, str(tmp_path / "theirs"))


@pytest.mark.parametrize("url", [None, "file:///toy.zip"])
def test_a_cache_that_dgl_made_is_found(dgl, tmp_path, monkeypatch, url):
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path / "sets"))
    theirs = paths_for(dgl, [])("toy", url, hash_key=(2, "a"))

    ours = paths_for(fanin, calls := [])("toy", url, hash_key=(2, "a"))

    assert calls == ["load", {"classes": 3}] and plain(list(ours)) == plain(list(theirs))
    for name in ("name", "url", "raw_dir", "raw_path", "save_dir", "save_path", "verbose", "hash"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("count", [0, 1, 10, 37])
@pytest.mark.parametrize("arguments", [(), ([0.7, 0.3], True, 5), ([0.25, 0, 0.35, 0.4], True, 0), ([1],)], ids=str)
def test_a_split_is_dgls(dgl, count, arguments):
    ours, theirs = (lib.data.split_dataset(range(50, 50 + count), *arguments) for lib in (fanin, dgl))

    assert [(len(part), list(part)) for part in ours] == [(len(part), list(part)) for part in theirs]


@pytest.mark.parametrize("shares", [[0.5, 0.4], [1.5, -0.5], 1])
def test_shares_must_add_up(shares):
    with pytest.raises(InvalidArgument, match="add up to 1"):
        utils.split_dataset("abc", shares)


@pytest.mark.parametrize("ids", [[], [3, 0], range(2), np.array([1]), torch.tensor([2, 1])], ids=str)
def test_a_mask_is_dgls(dgl, ids):
    ours, theirs = (each.generate_mask_tensor(each.idx2mask(ids, 4)) for each in (utils, dgl.data.utils))

    assert plain(ours) == plain(theirs)


@pytest.fixture
def server(monkeypatch):
    """Its URL, and the list of replies that it has yet to give."""
    replies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", len(CONTENT))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}/edges.csv", replies
        running.shutdown()


FAILURES = {"Error 503": (503, CONTENT), "closed 5 bytes early": (200, CONTENT[:3]), "SHA-1 is": (200, CONTENT[::-1])}


def test_a_download_is_tried_again_until_it_is_whole(server, tmp_path):
    url, replies = server
    replies += [*FAILURES.values(), (200, CONTENT)]

    assert utils.download(url, tmp_path, sha1_hash=SHA1) == str(tmp_path / "edges.csv")
    assert (tmp_path / "edges.csv").read_bytes() == CONTENT


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failed_download_says_why_and_leaves_no_file(server, tmp_path, cause):
    url, replies = server
    replies += [FAILURES[cause]] * 3

    with pytest.raises(Unavailable, match=cause):
        utils.download(url, tmp_path, sha1_hash=SHA1, retries=2)

    assert len(replies) == 1 and not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [({}, CONTENT), ({"overwrite": False}, b"old"), ({"overwrite": False, "sha1_hash": SHA1}, CONTENT)],
)
def test_a_file_that_is_there_is_kept_only_on_request(tmp_path, options, wanted):
    (source := tmp_path / "source").write_bytes(CONTENT)
    (target := tmp_path / "target").write_bytes(b"old")

    utils.download(source.as_uri(), target, **options)

    assert target.read_bytes() == wanted and utils.check_sha1(target, SHA1) == (wanted == CONTENT)


ARCHIVES = {
    "toy.zip": as_zip({"edges.csv": CONTENT}),
    "toy.tar": as_tar({"edges.csv": CONTENT}),
    "toy.tgz": gzip.compress(as_tar({"edges.csv": CONTENT})),
    "edges.csv.gz": gzip.compress(CONTENT),
}
needs_tar_filter = pytest.mark.skipif(not hasattr(tarfile, "data_filter"), reason="it came with Python 3.11.4")


@needs_tar_filter
@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_unpacked_unless_its_folder_is_to_be_kept(tmp_path, name):
    (archive := tmp_path / name).write_bytes(ARCHIVES[name])

    utils.extract_archive(archive, tmp_path / "raw", overwrite=False)
    utils.extract_archive(archive, tmp_path, overwrite=False)

    assert (tmp_path / "raw/edges.csv").read_bytes() == CONTENT and not (tmp_path / "edges.csv").exists()


@needs_tar_filter
def test_an_archive_writes_nothing_outside_its_folder(tmp_path):
    (tmp_path / "toy.zip").write_bytes(as_zip({"../outside": CONTENT}))
    (tmp_path / "toy.tar").write_bytes(as_tar({"../outside": CONTENT}))

    utils.extract_archive(tmp_path / "toy.zip", tmp_path / "raw")
    with pytest.raises(tarfile.TarError, match="outside"):
        utils.extract_archive(tmp_path / "toy.tar", tmp_path / "raw")

    assert not (tmp_path / "outside").exists()


def test_an_unknown_kind_of_archive_is_refused(tmp_path):
    with pytest.raises(InvalidArgument, match=r"pass a \.zip"):
        utils.extract_archive(tmp_path / "toy.rar", tmp_path)
