"""The console in a real browser, and the routes that it draws from."""

import contextlib
import itertools
import json
import re
import shutil

import httpx
import numpy as np
import pytest

import fanin
from fanin import functional as F
from fanin import ops
from fanin.protocol import commands
from fanin_service.cli.process import ServiceProcess
from tests.support.outages import free_port
from tests.support.waiting import metrics, wait_until

WRITER, READER = "writer-5c1e8a7", "reader-90b44d2"
FIELD, GRAPH, PROGRAM = "<b>x</b>", "<img src=x> & ?#%", "<i>sum"
NTYPE, RELATION, KEY = "<u>user</u>", "<s>buys</s>", '<em>Smith</em>, "J."'
MARKUP = "main :is(b, img, u, s, em)"
QUIET = "--disable-background-networking", "--disable-component-update", "--disable-quic"


def nodes_by_bin(histogram):
    return {(each["from"], each["to"]): each["nodes"] for each in histogram["bins"]}


def test_degrees_fall_in_bins_that_double(client):
    g = client.create_graph(([0, 0, 0, 0, 1, 2], [1, 1, 1, 1, 2, 2]), num_nodes=5)

    reply = client.send(commands.CountDegrees(g.ref))

    assert nodes_by_bin(reply["in"]) == {(0, 0): 3, (1, 1): 0, (2, 3): 1, (4, 7): 1}
    assert nodes_by_bin(reply["out"]) == {(0, 0): 2, (1, 1): 2, (2, 3): 0, (4, 7): 1}
    assert [reply["in"][name] for name in ("nodes", "mean", "max")] == [5, 1.2, 4]


def test_degrees_are_of_one_relation_or_of_all(client):
    buys, rates = ("user", "buys", "item"), ("user", "rates", "item")
    g = client.create_graph({buys: ([0, 1], [0, 0]), rates: ([0, 0], [0, 1])}, num_nodes={"user": 2, "item": 3})

    together, alone = (client.send(commands.CountDegrees(g.ref, etype)) for etype in (None, rates))

    assert nodes_by_bin(together["in"]) == {(0, 0): 1, (1, 1): 1, (2, 3): 1}
    assert nodes_by_bin(alone["in"]) == {(0, 0): 1, (1, 1): 2}
    assert (together["out"]["max"], alone["out"]["max"], alone["out"]["nodes"]) == (3, 2, 2)
    with pytest.raises(fanin.NotFound, match="sells"):
        client.send(commands.CountDegrees(g.ref, ("user", "sells", "item")))


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A service with both keys, a worker, a small memory limit and a log."""
    log, keys = tmp_path_factory.mktemp("console") / "log", {"FANIN_API_KEY": WRITER, "FANIN_READ_API_KEY": READER}
    options = "--device", "cpu", "--memory-limit", "24MB", "--workers", 1, "--log-level", "info"
    with log.open("w") as stream, ServiceProcess(*options, environment=keys, stderr=stream) as service:
        service.log = log
        yield service


@pytest.fixture
def writer(guarded):
    with fanin.connect(guarded.url, api_key=WRITER) as client:
        yield client
        for name in client.graphs():
            client.graph(name).delete()


@pytest.fixture
def reader(guarded):
    with httpx.Client(base_url=guarded.url, headers={"authorization": f"Bearer {READER}"}, timeout=120) as http:
        yield http


def deploy_sum(client, name=GRAPH):
    g = client.create_graph(([0, 1, 2], [2, 2, 3]), name=name)
    g.ndata[FIELD] = np.float32([[1, -1], [2, -2], [4, -4], [8, -8]])
    g.deploy(PROGRAM, F.relu(ops.copy_u_sum(g, g.ndata[FIELD])) @ np.float32([[1, 10, 0.5], [7, 7, 7]]))
    return g


@pytest.mark.parametrize("distributed", [False, True])
def test_degrees_count_appended_edges_wherever_the_graph_is(writer, reader, distributed):
    random, nodes = np.random.default_rng(0), 300_000  # more than one slice
    src, dst = (random.random((2, 280_000)) ** 6 * nodes).astype(int)
    g = writer.create_graph((src[:-900], nodes - 1 - dst[:-900]), num_nodes=nodes, name="skewed")
    if distributed:
        writer.send(commands.Distribute(g.ref, [random.integers(2, size=g.num_edges())]))
    g.add_nodes(5)
    g.add_edges(src[-900:], nodes + 4 - dst[-900:])
    ends = {"out": src, "in": np.r_[nodes - 1 - dst[:-900], nodes + 4 - dst[-900:]]}

    reply = reader.get("/v1/graphs/skewed/degree_histogram").raise_for_status()

    for side, ids in ends.items():
        degrees, found = np.bincount(ids, minlength=nodes + 5), nodes_by_bin(reply.json()[side])
        assert found == {(low, high): ((low <= degrees) & (degrees <= high)).sum() for low, high in found}
        assert (sum(found.values()), reply.json()[side]["max"]) == (nodes + 5, degrees.max())
    assert "queue;" in reply.headers["server-timing"] and len(reply.content) < 2000


def test_a_plan_lists_its_steps_and_the_tensors_between_them(writer, guarded):
    g = deploy_sum(writer)

    plan = fanin.connect(guarded.flight_url, api_key=READER).send(commands.DescribePlan(g.ref, PROGRAM))

    by_kind = {step["kind"]: step for step in plan["steps"]}
    kernel, product = by_kind["kernel"], by_kind["op"]
    assert (kernel["ops"], product["op"]) == (["gather", "reduce_sum", "relu"], "matmul")
    assert (product["reads"][0], product["writes"]) == (*kernel["writes"], plan["outputs"])
    assert [plan["tensors"][i] for i in (*product["reads"], *product["writes"])] == [
        {"dtype": "float32", "shape": [4, 2], "bytes": 32, "is_parameter": False},
        {"dtype": "float32", "shape": [2, 3], "bytes": 24, "is_parameter": True},
        {"dtype": "float32", "shape": [4, 3], "bytes": 48, "is_parameter": False},
    ]
    with pytest.raises(fanin.NotFound, match="no program 'other'"):
        writer.send(commands.DescribePlan(g.ref, "other"))


def test_the_pages_are_open_and_the_data_is_not(guarded, reader):
    with httpx.Client(base_url=guarded.url) as http:
        page, docs = http.get("/"), http.get("/docs")
        again = http.get("/", headers={"if-none-match": page.headers["etag"]})
        refused = [http.get(path).status_code for path in ("/console/overview", "/console/%2e%2e/pages.py")]

    assert (page.status_code, again.status_code, refused) == (200, 304, [401, 401])
    for policy in (each.headers["content-security-policy"] for each in (page, docs)):
        assert "default-src 'none'" in policy and not re.search(r"unsafe|http|\*", policy)
    assert reader.get("/console/pages.py").status_code == 404


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the playwright package is not installed")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect


@pytest.fixture
def visit(browser):
    """Opens a page. It must ask only its own origin, keep keys out of URLs, and log only the `failures` given."""
    with contextlib.closing(browser.new_context()) as context:
        page, urls, errors, rules = context.new_page(), [], [], {}
        page.set_default_timeout(60_000)
        context.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))

        def open_page(service, path="/", key=None, failures=()):
            rules.update(origin=service.url + "/", failures=set(failures))
            page.goto(service.url + path)
            if key:
                sign_in(page, key)
            return page

        yield open_page
        urls.append(page.url)
    assert [url for url in urls if not url.startswith(rules["origin"]) or READER in url] == []
    # Chromium itself logs each request that fails.
    failed = r"Failed to load resource: (?:the server responded with a status of (\d+).*|(net)::.*)"
    assert {re.sub(failed, r"\1\2", error) for error in errors} == rules["failures"]


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Open").click()


def run(page, nodes):
    page.locator("#run input").first.fill(nodes)
    page.get_by_role("button", name="Run").click()


def poll(page):
    """As when the tab comes back into view, which is sooner than the timer."""
    with page.expect_response(re.compile("/console/overview")) as reply:
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    assert reply.value.ok


def test_a_graph_is_shown_drawn_and_run_with_its_names_as_text(writer, guarded, visit, expect):
    deploy_sum(writer)

    page = visit(guarded, key=READER)

    expect(page.locator("#graphs .name")).to_have_text([GRAPH])
    expect(page.locator("#summary dd").first).to_have_text("4")
    expect(page.locator("#contents td")).to_have_text([FIELD, "nodes", "float32", "4 \N{MULTIPLICATION SIGN} 2"])
    expect(page.locator("#memory .figure")).to_contain_text("of 24 MB")
    expect(page.locator("#degrees rect title")).to_have_text(
        [
            *("in-degree 0: 2 nodes", "in-degree 1: 1 node", "in-degree 2 to 3: 1 node"),
            *("out-degree 0: 1 node", "out-degree 1: 3 nodes"),
        ]
    )
    expect(page.locator(".tabs a")).to_have_text([PROGRAM])
    titles = page.locator("svg.plan .title")
    expect(titles).to_have_text([f"the field '{FIELD}'", "Kernel 1: gather, reduce_sum, relu", "matmul", "result"])
    tops = [title.bounding_box()["y"] for title in titles.all()]
    assert tops == sorted(set(tops))
    assert [page.locator(f"svg.plan .{kind}").count() for kind in ("kernel", "link", "tensor")] == [1, 3, 3]
    run(page, "3, 2")
    expect(page.locator("#result td")).to_have_text(["3", "4", "40", "2", "2", "3", "30", "1.5"])
    poll(page)
    expect(page.locator("#run input").first).to_have_value("3, 2")
    assert page.locator(MARKUP).count() == 0


def test_a_keyed_heterograph_is_run_by_key_and_mistakes_are_shown(writer, reader, guarded, visit, expect):
    relations = [
        {"etype": ["item", RELATION, NTYPE], "src": ["a", "b", "b"], "dst": [KEY, KEY, "007"]},
        {"etype": ["item", "like", "item"], "src": ["a"] * 4, "dst": ["b"] * 4},
    ]
    body, as_writer = {"relations": relations}, {"authorization": f"Bearer {WRITER}"}
    reader.put("/v1/graphs/shop", json=body, headers=as_writer).raise_for_status()
    g = writer.graph("shop")
    g.deploy("count", g.in_degrees(etype=RELATION, lazy=True))

    page = visit(guarded, key=READER, failures=["404"])

    expect(page.locator("#contents .name")).to_contain_text([NTYPE, "item", RELATION, "like"])
    expect(page.locator("#run .quiet")).to_contain_text(f"for each node in {NTYPE}.")
    expect(page.locator("#degrees .legend li").first).to_contain_text("max 4")
    page.get_by_label("Relation").select_option(index=1)
    expect(page.locator("#degrees .legend li").first).to_contain_text("max 2")
    run(page, '007, "<em>Smith</em>, ""J."""')
    expect(page.locator("#result td")).to_have_text(["007", "1", KEY, "2"])
    run(page, "007, <b>nobody</b>")
    expect(page.locator("#result .error")).to_contain_text("'<b>nobody</b>', which is the key of no node")
    page.get_by_label("Fanout").fill("many")
    run(page, "007")
    expect(page.locator("#result .error")).to_contain_text('Fanout: "many" is not an integer')
    assert page.locator(MARKUP).count() == 0


def test_a_distributed_graph_shows_its_workers_and_their_plan(writer, guarded, visit, expect):
    g = deploy_sum(writer)
    writer.send(commands.Distribute(g.ref, [np.array([0, 1, 1])]))

    page = visit(guarded, key=READER)

    expect(page.locator("#summary .tag")).to_have_text(["2 parts, on workers"])
    expect(page.locator("#memory tbody tr")).to_have_count(1)
    expect(page.locator("#degrees rect")).to_have_count(5)
    expect(page.locator("#plan")).to_contain_text("On the workers")
    expect(page.locator("svg.plan")).to_contain_text("merge")


def test_nothing_is_shown_without_a_key(writer, guarded, visit, expect):
    writer.create_graph(([0], [1]), name="secret")
    page = visit(guarded, failures=["401"])

    sign_in(page, "wröng")
    expect(page.locator("#refusal")).to_have_text("the API key is not one that this service knows")
    assert "secret" not in page.content()
    sign_in(page, READER)
    expect(page.locator("#graphs")).to_contain_text("secret")
    page.reload()
    expect(page.locator("#graphs")).to_contain_text("secret")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    page.get_by_role("button", name="Forget key").click()
    assert "secret" not in page.content()
    page.reload()
    expect(page.get_by_label("API key")).to_be_visible()


def test_watching_loads_nothing_and_is_not_traffic(writer, reader, guarded, visit, expect):
    deploy_sum(writer, "cold").ndata["wide"] = np.zeros((4, 900_000), np.float32)
    writer.create_graph(([0], [1]), name="warm").ndata["wide"] = np.zeros((2, 1_800_000), np.float32)

    def effects():
        figures, mark = metrics(guarded.url, reader), reader.get("/v1/info").headers["x-request-id"]
        wait_until(lambda: mark in guarded.log.read_text())
        requests = sum(n for name, n in figures.items() if name.startswith("fanin_requests_total"))
        return np.array([requests, len(guarded.log.read_text().splitlines()), figures["fanin_evictions_total"]])

    before = effects()
    page = visit(guarded, key=READER)
    expect(page.locator("#summary .tag")).to_have_text(["on disk"])
    for _ in range(3):
        poll(page)
    assert (effects() - before).tolist() == [1, 1, 0]  # the mark's own request

    for route in ("degree_histogram", f"programs/{PROGRAM}/plan"):
        assert reader.get(f"/v1/graphs/cold/{route}?load=false").status_code == 409
    page.get_by_role("button", name="Load and show degrees").click()
    expect(page.locator("#degrees rect")).to_have_count(5)
    expect(page.locator("svg.plan .kernel")).to_have_count(1)
    expect(page.locator("#graphs a").last).to_contain_text("warmdisk")


def test_an_open_service_goes_from_empty_to_busy_to_unreachable(start, visit, expect):
    service = start()
    page = visit(service, failures=["net"])
    expect(page.locator("#graph")).to_contain_text("No graphs yet")
    expect(page.locator("#routes")).to_contain_text("No requests")

    with httpx.Client(base_url=service.url) as http:
        statuses = [http.put("/v1/graphs/toy", json={"src": [0], "dst": [1]}).status_code for _ in range(3)]
    assert statuses == [201, 409, 409]
    expect(page.locator("#routes tr", has_text="PUT").locator("td")).to_contain_text(["/v1/graphs/{graph}", "3", "2"])
    expect(page.locator("#rates .figure")).to_contain_text("2 errors")
    expect(page.locator("#programs")).to_contain_text("Nothing is deployed")

    page.evaluate("location.hash = 'graph=gone'")
    expect(page.locator("#graph")).to_have_text("There is no graph gone.")
    service.process.kill()
    expect(page.locator("#state")).to_have_text("Unreachable")
    expect(page.locator("#trouble")).to_contain_text("may be out of date")


def test_the_console_recovers_when_the_service_answers_again(writer, guarded, visit, expect):
    page = visit(guarded, key=READER, failures=["net"])
    expect(page.locator("#state")).to_have_text("Ready")

    page.route("**/console/overview*", lambda route: route.abort(), times=1)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#trouble")).to_be_visible()

    expect(page.locator("#trouble")).to_be_hidden()


def test_the_api_pages_work_with_no_other_host(guarded, visit, expect):
    page = visit(guarded, "/docs")

    page.get_by_text("/healthz").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()

    expect(page.locator(".live-responses-table")).to_contain_text(json.dumps({"status": "ok"})[1:-1])
    expect(page.locator("[data-path$='/degree_histogram']")).to_be_visible()


def test_the_empty_page_names_this_service(writer, guarded, visit, expect):
    expect(visit(guarded, key=READER).locator("#graph code")).to_have_text(f"fanin load NAME FILE --url {guarded.url}")


def test_many_graphs_are_paged_and_a_poll_moves_nothing(writer, guarded, visit, expect):
    graphs = [writer.create_graph(([0], [1]), name=f"g{number:03}") for number in range(130)]
    page = visit(guarded, key=READER)
    page.set_viewport_size({"width": 1000, "height": 400})
    scrolled = "[scrollY, document.querySelector('#graphs .items').scrollTop]"
    page.get_by_role("link", name="g001").click()
    expect(page.locator("#summary .name")).to_have_text("g001")
    page.evaluate("document.querySelector('#graphs .items').scrollTop = 900; scrollTo(0, 300)")

    graphs[1].add_edges([0], [0])
    expect(page.locator("#graphs small").nth(1)).to_contain_text("2 edges")

    assert page.evaluate(scrolled) == [300, 900]
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#graphs .name")).to_have_text([graph.name for graph in graphs[100:]])
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("#graphs")).to_contain_text("1 to 100 of 130")


def test_results_are_whole_and_marked_once_they_are_stale(writer, guarded, visit, expect):
    long = "a key of several words that would wrap " * 4 + "here"
    g = writer.create_graph(([long], ["z"]), name="g")
    g.ndata["x"] = np.float32([[999.99, 13345.92, 0.1], [0, 0, 0]])
    g.deploy("same", g.ndata["x"])
    page = visit(guarded, key=READER)
    expect(page.locator("#run input").first).to_have_attribute("placeholder", long)

    run(page, long)
    expect(page.locator("#result td")).to_have_text([long, "999.99", "13345.92", "0.1"])
    assert page.locator("#result .name").evaluate("name => name.getClientRects().length") == 1
    expect(page.get_by_text("has changed since")).to_be_hidden()
    g.add_edges(["z"], ["new"])

    expect(page.get_by_text("has changed since")).to_be_visible()
    page.get_by_role("button", name="plan again").click()
    expect(page.locator(".plan")).to_contain_text("3 \N{MULTIPLICATION SIGN} 3")


def test_a_program_that_is_gone_and_a_plan_that_is_wide(writer, guarded, visit, expect):
    g = writer.create_graph(([5], [7]), keyed=True, name="g")
    g.ndata.update({f"a field with a long name {number}": np.ones(2) for number in range(8)})
    g.deploy("wide", sum(g.ndata.values()))

    page = visit(guarded, "/#graph=g&program=gone", key=READER)

    expect(page.locator("#programs")).to_contain_text("There is no program gone.")
    page.get_by_role("link", name="wide").click()
    expect(page.locator("#run input").first).to_have_attribute("placeholder", "5")
    assert page.locator(".canvas").evaluate(
        "box => box.scrollWidth <= box.clientWidth && box.firstChild.viewBox.baseVal.width > box.clientWidth"
    )


def test_panels_that_failed_recover_with_the_service(writer, guarded, visit, expect):
    deploy_sum(writer)
    page = visit(guarded, failures=["net"])
    page.route("**/v1/**", lambda route: route.abort())
    sign_in(page, READER)
    run(page, "2")
    expect(page.locator("#result")).to_contain_text("cannot be reached")

    page.unroute("**/v1/**")

    expect(page.locator(".plan")).to_be_visible()
    expect(page.locator("#result")).to_contain_text("answering now")
    expect(page.locator("main .error")).to_have_count(0)


def cells(page, where):
    return page.locator(f"{where} td")


def test_any_stored_version_is_run_and_the_active_one_is_followed(writer, guarded, visit, expect):
    g = writer.create_graph(([0], [1]), name="g")
    g.ndata["x"] = np.float32([1, 2])
    for factor, activate in (1, True), (10, True), (100, False):
        g.deploy("p", g.ndata["x"] * factor, activate=activate)
    page = visit(guarded, key=READER)
    states, current = page.locator("#versions td:nth-child(2)"), page.locator("#versions [aria-current]")

    expect(page.locator("#versions a")).to_have_text(["Version 3", "Version 2", "Version 1"])
    expect(states).to_have_text(["Staged or rolled back", "Active", "Served before"])
    run(page, "1")
    expect(cells(page, "#result")).to_have_text(["1", "20"])
    page.get_by_role("link", name="Version 3").click()
    expect(page.locator("#run .notice")).to_have_text("This is the answer of version 2.")
    page.get_by_role("button", name="Run").click()
    expect(cells(page, "#result")).to_have_text(["1", "200"])
    expect(page.locator("#result")).to_contain_text(f"Version 3, on graph version {g.version},")
    expect(page.locator("#why .figure strong")).to_have_text("200")
    expect(page.locator("#run .notice")).to_be_hidden()
    expect(page.locator("#plan h3")).to_have_text("Plan of version 2")
    assert page.url.endswith("#graph=g&program=p&version=3")

    page.get_by_role("link", name="Version 2").click()
    g.rollback("p")
    expect(states).to_have_text(["Staged or rolled back", "Staged or rolled back", "Active"])
    expect(current).to_have_text("Version 1")
    expect(page.locator("#plan h3")).to_have_text("Plan of version 1")


def test_a_program_that_is_only_staged_and_a_version_that_is_gone(writer, guarded, visit, expect):
    g = writer.create_graph(([0], [1]), name="g")
    g.ndata["x"] = np.int64([1, 2**62 + 1])
    g.deploy("p", g.ndata["x"], activate=False)

    page = visit(guarded, "/#graph=g&program=p&version=7", key=READER)

    expect(page.locator("#run")).to_contain_text("There is no version 7.")
    expect(page.locator("#plan")).to_contain_text("this program has none")
    page.get_by_role("link", name="Version 1").click()
    run(page, "1")
    expect(cells(page, "#result")).to_have_text(["1", str(2**62 + 1)])
    expect(page.locator("#why")).to_be_empty()  # an integer has no gradient


def test_a_run_as_of_a_time_keeps_every_digit_and_is_explained_as_of_then(writer, guarded, visit, expect):
    card, moment = 2**62 + 1, 1_709_251_200 * 10**9 + 1  # a double holds neither
    g = writer.create_graph(([card + 1, card + 2, card + 3], [card] * 3), keyed=True, name="g")
    g.edata.update(t=moment + np.int64([-2 * 3600 * 10**9, 0, 1]), amount=np.float32([1, 20, 300]))
    g.deploy("spent", ops.copy_e_sum(g, g.edata["amount"]))
    page = visit(guarded, key=READER, failures=["400"])
    expect(page.get_by_label("Fanout")).to_be_visible()
    expect(page.get_by_label("As of")).to_be_hidden()
    g.set_time("t", unit="ns")

    for as_of, window, total, payers in [
        ("", "", 321, [3, 2, 1]),
        (moment + 1, "", 21, [2, 1]),
        (moment + 2, "1", 300, [3]),
        ("2024-03-01 00:30", "1h", 320, [3, 2]),
    ]:
        page.get_by_label("As of").fill(str(as_of))
        page.get_by_label("Window").fill(window)
        run(page, str(card))
        expect(cells(page, "#result")).to_have_text([str(card), str(total)])
        expect(page.locator(".neighbourhood .name")).to_have_text([str(card + i) for i in (0, *payers)])
    page.get_by_label("As of").fill("<b>noon</b>")
    run(page, str(card))
    expect(page.locator("#result .error")).to_contain_text("'as_of' has '<b>noon</b>'")
    expect(page.locator("#why")).to_be_empty()


def test_a_program_of_pairs_gives_its_top_k(writer, guarded, visit, expect):
    best = 2**62 + 1
    g = writer.create_graph({(NTYPE, RELATION, "item"): (["ann", "bo", "bo"], [best, 5, 6])}, keyed=True, name="g")
    users, items = g.nodes[NTYPE].data, g.nodes["item"].data
    users["x"], items["x"] = np.float32([[1], [2]]), np.zeros((3, 1), np.float32)
    g.update_rows("x", [best, 5, 6], np.float32([[3], [2], [0.1]]), ntype="item")
    g.edata["t"] = np.int64([10, 10, 20])
    g.set_time("t")
    g.deploy("rec", fanin.pairs(users["x"], items["x"]))
    page = visit(guarded, key=READER)
    ranks = cells(page, "#result")

    expect(page.locator("#run .quiet")).to_contain_text(f"ranks the nodes in item for each node in {NTYPE}.")
    page.get_by_label("Top k").fill("2")
    run(page, "ann")
    expect(ranks).to_have_text(["ann", "1", str(best), "3", "", "2", "5", "2"])
    expect(page.locator("#why")).to_be_empty()
    page.get_by_label("Exclude").select_option(index=1)
    page.get_by_label("Among").fill("5, 6")
    run(page, "ann, bo")
    expect(ranks).to_have_text(["ann", "1", "5", "2", "", "2", "6", "0.1", "bo", "", "No candidate is left", ""])
    page.get_by_label("As of").fill("15")
    run(page, "bo")
    expect(ranks).to_have_text(["bo", "1", "6", "0.2"])
    assert page.locator(MARKUP).count() == 0


def drawn(page):
    """Each node's label, by the heading of the column that it stands in."""
    return page.locator(".neighbourhood").evaluate("""(picture) => {
        const middle = (x) => { const { left, right } = x.getBoundingClientRect(); return (left + right) / 2 };
        const headings = [...picture.querySelectorAll("text")];
        const heading = (node) => headings.find((x) => Math.abs(middle(x) - middle(node)) < 2);
        const placed = (node) => [node.querySelector(".name").textContent, heading(node)?.textContent ?? ""];
        return Object.fromEntries([...picture.querySelectorAll(".node")].map(placed));
    }""")


def test_a_neighbourhood_is_drawn_with_its_contributions(writer, guarded, visit, expect):
    g = writer.create_graph((["a", "b", KEY], [KEY, KEY, "z"]), name="g")
    g.ndata["x"] = np.zeros((4, 2), np.float32)
    g.update_rows("x", ["a", "b", KEY], np.float32([[8, 1], [-2, 3], [0, 7]]))
    near = ops.copy_u_sum(g, g.ndata["x"])
    g.deploy("p", {"far": ops.copy_u_sum(g, near), "count": near.long(), FIELD: near})
    page = visit(guarded, key=READER, failures=["400"])
    edges, minus = page.locator(".edge title"), "\N{MINUS SIGN}"

    run(page, "z, a")

    expect(page.locator("#result h4")).to_have_text(["far", "count", FIELD])
    expect(page.locator("#why .figure")).to_contain_text("6 in column 0")
    expect(edges).to_have_text([f"a → {KEY}: +8", f"{KEY} → z: +6", f"b → {KEY}: {minus}2"])
    assert drawn(page) == {"z": "", KEY: "1 hop", "a": "2 hops", "b": "2 hops"}
    widths = [float(path.get_attribute("stroke-width")) for path in page.locator(".edge path").all()]
    assert widths == [5, 4, 2]
    expect(page.locator(".edge.lowers, .node.lowers")).to_have_text([f"b → {KEY}: {minus}2", f"b{minus}2"])
    expect(cells(page, ".contributions tr:first-child")).to_have_text(["+8", "a", KEY, "0", "2", "+8", "a"])

    page.get_by_label("Column").fill("1")
    page.keyboard.press("Enter")
    expect(edges).to_have_text([f"{KEY} → z: +4", f"b → {KEY}: +3", f"a → {KEY}: +1"])
    expect(page.get_by_label("Output").locator("option")).to_have_text(["far", FIELD])
    page.get_by_label("Output").select_option(index=1)
    expect(edges).to_have_text([f"{KEY} → z: +7"])
    assert page.locator(MARKUP).count() == 0
    page.get_by_label("Explain").select_option("a")
    expect(page.locator("#why")).to_contain_text("No edge and no node's features contribute")
    page.get_by_label("Column").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#why .error")).to_contain_text("pass 0 to 1")


def test_the_largest_edges_are_joined_to_the_node_and_fit_a_narrow_window(writer, guarded, visit, expect):
    leaves = np.arange(2, 32)  # their contributions cancel, so the edge from 1 to 0 is the least of all
    g = writer.create_graph((np.r_[1, leaves], np.r_[0, np.ones(30, int)]), name="g")
    g.ndata["x"] = np.float32([0, 0, *(100 + leaves // 2) * (-1) ** leaves]) + np.eye(32, dtype=np.float32)[2]
    g.deploy("p", ops.copy_u_sum(g, ops.copy_u_sum(g, g.ndata["x"])))
    page = visit(guarded, key=READER)
    page.set_viewport_size({"width": 360, "height": 700})

    run(page, "0")

    expect(page.locator(".edge")).to_have_count(11)
    expect(page.locator(".edge title").last).to_have_text("1 → 0: +1")
    assert drawn(page) == {"0": "", "1": "1 hop"} | {str(leaf): "2 hops" for leaf in leaves[-10:]}
    page.get_by_label("Show").select_option("50")
    expect(page.locator(".edge")).to_have_count(31)
    boxes = [node.bounding_box() for node in page.locator(".node").all()]
    column = sorted((box["y"], box["y"] + box["height"]) for box in boxes if box["x"] > boxes[0]["x"] + 150)
    assert len(column) == 30 and all(above[1] < below[0] for above, below in itertools.pairwise(column))
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_contributions_that_are_loose_or_not_finite_are_drawn(writer, guarded, visit, expect):
    deploy_sum(writer)
    page = visit(guarded, key=READER)
    edges = [(5, 6, None, None), (7, 8, 3, 2e-7), (2, 2, 1, -1.0), (0, 2, 1, 4.0), (0, 2, 1, 4.0)]
    listed = [
        {"etype": ["_N", "_E", "_N"], "id": i, "src": src, "dst": dst, "hop": hop, "score": score}
        for i, (src, dst, hop, score) in enumerate(edges)
    ]
    changed = {"edges": listed, "nodes": [{"ntype": "_N", "node": 9, "score": None}]}
    page.route("**/attribute?*", lambda route: route.fulfill(json=route.fetch().json() | changed))

    run(page, "2")

    expect(page.locator(".edge title")).to_contain_text(["5 → 6: not finite", "7 → 8: +2e-7", "2 → 2", "+4", "+4"])
    assert drawn(page) == {"2": "", "0": "1 hop", "8": "2 hops", "7": "3 hops"} | dict.fromkeys("569", "Hop unknown")
    assert len({path.get_attribute("d") for path in page.locator(".edge path").all()}) == 5
    expect(page.locator("#why .legend li")).to_have_text(["Raises it", "Lowers it", "Not finite"])


def test_a_primary_shows_its_replicas_and_their_lag(start, visit, expect):
    primary = start()
    g = fanin.connect(primary.url).create_graph(([0], [1]), name="g")
    page = visit(primary)
    expect(page.locator("#summary")).to_be_visible()
    expect(page.locator("#replication")).to_be_hidden()

    replica = start("--follow", primary.url)
    name = re.compile(f":{replica.url.rpartition(':')[2]}$")
    expect(cells(page, "#replicas")).to_have_text([name, "Up to date", "0", "0 s"])
    expect(page.locator("#following")).to_be_hidden()
    replica.process.kill()
    g.add_edges([0], [0]), g.add_edges([1], [1])

    seconds = r"[1-9][\d.]* s"
    expect(cells(page, "#replicas")).to_have_text([name, re.compile(f"Silent for {seconds}"), "2", re.compile(seconds)])


def test_a_replica_shows_whether_it_has_caught_up(start, visit, expect):
    url = f"http://127.0.0.1:{(port := free_port())}"
    page = visit(start("--follow", url))
    figure, problem = page.locator("#following .figure"), page.locator("#replication .error")
    expect(page.locator("#state")).to_have_text("Catching up")
    expect(page.locator("#following h2")).to_have_text(f"Replica of {url}")
    expect(figure).to_contain_text("Not caught up yet")
    expect(problem).to_contain_text("Not following: ")

    primary = start("--port", port)
    deploy_sum(fanin.connect(url))
    expect(figure).to_contain_text("Up to date 1 graph copied")
    expect(page.locator("#state")).to_have_text("Ready")
    expect(problem).to_have_count(0)
    expect(page.locator("#versions")).to_contain_text("Active")
    primary.process.kill()

    expect(figure).to_contain_text(re.compile(r"Up to [\d.]+ s behind"))
    expect(problem).to_be_visible()
    run(page, "3")
    expect(cells(page, "#result")).to_have_text(["3", "4", "40", "2"])
