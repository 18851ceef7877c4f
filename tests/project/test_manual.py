import re
import shutil

import pytest

from tests.support import manual
from tests.support.machine import ROOT

# The tutorial needs a real file, and is in test_examples.py.
WITH_EXAMPLES = [page for page in manual.PAGES if any(manual.examples(page)) and page.name != "tutorial.md"]


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    monkeypatch.chdir(tmp_path)
    manual.write_readers_files()
    return tmp_path


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_a_page_prints_what_it_shows(page, readers_folder, http, service):
    if page.name == "distributed.md":
        with type(service)("--workers", 2, "--device", "cpu", "--log-level", "error") as with_workers:
            manual.follow(page, with_workers)
    else:
        manual.follow(page, service)


@pytest.mark.parametrize(
    "block",
    ["python\nprint(1 + 1)  # 3", "bash\ncurl localhost:8000/healthz\n# no", "bash\ncurl localhost:8000/nowhere"],
)
def test_a_wrong_example_is_noticed(readers_folder, service, block):
    (page := readers_folder / "page.md").write_text(f"```{block}\n```\n")

    with pytest.raises(AssertionError):
        manual.follow(page, service)


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = [
        (page.name, (page.parent / file if file else page), anchor)
        for page in manual.PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
    ]

    assert [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []
    assert {path.resolve() for name, path, _ in links if name == "README.md"} >= set(manual.PAGES[1:])


def test_every_source_file_that_the_manual_names_exists():
    folders = ("clients", "service", "kernels", "tests", "benchmarks")
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.*")]
    named = {name for page in manual.PAGES for name in re.findall(r"`([\w/]+\.(?:py|h|cuh))`", page.read_text())}

    assert len(named) > 10
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_front_page_lists_every_page_and_no_link_leaves_the_site():
    docs = ROOT / "docs"
    linked = {
        page.name: {(docs / file).resolve() for file in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text())}
        for page in manual.PAGES[1:]
    }

    assert linked["index.md"] | {docs / "index.md"} >= set(manual.PAGES[1:])
    assert [path for paths in linked.values() for path in paths if not path.is_relative_to(docs)] == []


def test_the_map_has_every_folder_of_the_packages_and_no_other():
    packages = [ROOT / "clients/python/fanin", ROOT / "service/fanin_service", ROOT / "kernels/fanin_kernels"]
    named = set(re.findall(r"`([\w/]+)/`", (ROOT / "docs/architecture.md").read_text()))

    assert {path.parent.name for package in packages for path in package.glob("*/__init__.py")} <= named
    assert [name for name in named if not any((folder / name).is_dir() for folder in (ROOT, *packages))] == []
