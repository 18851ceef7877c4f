"""Tables in memory, several tables as one graph, and columns of dates and of categories."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fanin
from fanin import InvalidArgument, ops

MARCH_4 = int(pd.Timestamp("2024-03-04").timestamp())


def loaded(tmp_path, cells, **options):
    (path := tmp_path / "edges.csv").write_text("src,dst,at\n" + "".join(f'0,1,"{cell}"\n' for cell in cells))
    return fanin.connect().load_graph(path, **options)


@pytest.mark.parametrize(
    ("cells", "options", "seconds"),
    [
        (
            ["2024-03-04", "2024-03-04 01:00", "2024-03-04T02:00:05+01:00", "2024/3/4 0:01:00 UTC"],
            {},
            [0, 3600, 3605, 60],
        ),
        (["04/03/2024", "14/03/2024"], {}, [0, 864000]),
        (["3/4/2024 12:30 AM", "3/14/2024 1:00 pm"], {}, [1800, 864000 + 46800]),
        (["04.03.2024"], {"day_first": True}, [0]),
        (["03/04/24"], {"day_first": False}, [0]),
        (["03/03/2024"], {}, [-86400]),
        (["4 March 2024", "05-Mar-2024"], {}, [0, 86400]),
        (["Mar 4, 2024", "", "\\N"], {}, [0, np.nan, np.nan]),
    ],
)
def test_dates_in_text_become_times(tmp_path, cells, options, seconds):
    g = loaded(tmp_path, cells, **options)

    np.testing.assert_array_equal(g.edata["at"].numpy() - MARCH_4, seconds)
    assert g.info()["fields"][0]["unit"] == "s"


def test_fractions_of_a_second_are_kept(tmp_path):
    assert loaded(tmp_path, ["2024-03-04T00:00:00.25Z"]).edata["at"].numpy().tolist() == [MARCH_4 * 10**6 + 250_000]


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["03/03/2024", "03/04/2024"], {}, "line 3.*day_first=True or day_first=False"),
        (["14/03/2024"], {"day_first": False}, "line 2.*no date with day_first=False"),
        (["x"], {"categories": ["kind"]}, "'categories' names 'kind'"),
    ],
)
def test_a_doubtful_column_is_refused(tmp_path, cells, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        loaded(tmp_path, cells, **options)


@pytest.mark.parametrize("cells", [["2024-02-30"], ["2024-03-04", "soon"], ["99/99/2024"]])
def test_text_that_is_not_all_dates_is_left_out(tmp_path, cells):
    assert "left out as not numeric: 'at'" in loaded(tmp_path, cells).summary


def test_categories_take_text_in_appends_and_what_is_new_becomes_0(client):
    frame = pd.DataFrame({"src": [0, 1, 1], "dst": [2, 2, 0], "via": ["web", None, "NA"], "amount": [1.0, 2, 3]})
    g = client.create_graph(frame, categories=True)

    g.add_edges([0, 0, 0], [1, 1, 1], {"via": ["NA", "fax", None], "amount": [None, 1, 2]})
    g.update_rows("via", edges=1, data="web")
    g.remove_edges([0])
    g.add_edges([0], [1], {"via": pd.Series(["web"])})

    assert [g.categories("via")[code] for code in g.edata["via"].numpy()] == ["web", "NA", "NA", None, None, "web"]
    assert np.isnan(g.edata["amount"].numpy()).tolist() == [False, False, True, False, False, False]
    with pytest.raises(InvalidArgument, match="'amount'.* (takes numbers|is no float64)"):
        g.add_edges([0], [1], {"amount": ["much"]})


def test_a_table_for_each_relation_and_one_of_nodes(client, tmp_path):
    (path := tmp_path / "knows.csv").write_text("src,dst,t\nann,cy,2024-03-04\n")
    buys = pd.DataFrame({"user": ["bo", "ann"], "item": [70, 9], "t": pd.to_datetime(["2024-03-04", "2024-03-06"])})
    users = pa.table({"id": ["cy", "ann"], "age": [50, 30], "land": ["fr", "de"]})

    g = client.load_graph({("user", "buys", "item"): buys, ("user", "knows", "user"): path})
    g.load_node_data(users, key="id", ntype="user", categories=["land"])
    g.set_time("t")

    assert (g.keys["user"], g.keys["item"].tolist()) == (["ann", "bo", "cy"], [9, 70])
    assert g.nodes["user"].data["land"].numpy().tolist() == [1, 0, 2] and g.categories("land") == [None, "de", "fr"]
    for name, nodes, expected in (("buys", [9, 70], [0, 1]), ("knows", ["cy", "bo"], [1, 0])):
        assert g.in_degrees(etype=name, lazy=True).at(nodes, "2024-03-05", window="1d").numpy().tolist() == expected


@pytest.fixture
def database(tmp_path):
    (tmp_path / "races.csv").write_text("raceId,date,time\n8,2024-03-04,2\n5,2024-01-01,1\n")
    results = {"id": [1, 2, 3], "raceId": [5, 8, 8], "driver": ["max", "lew", None], "points": [25, 18, 1]}
    tables = {
        "races": tmp_path / "races.csv",
        "results": pd.DataFrame(results),
        "drivers": pa.table({"ref": ["max", "lew"]}),
    }
    return {
        "tables": tables,
        "keys": {"races": "raceId", "results": "id", "drivers": "ref"},
        "links": {("results", "raceId"): "races", ("results", "driver"): "drivers"},
        "time": {"races": "date", "results": "raceId"},
    }


def test_a_database_becomes_a_timed_heterograph(client, database):
    g = client.from_tables(**database)

    points = ops.copy_u_sum(g["driver"], g.nodes["results"].data["points"])
    assert g.etypes == ["rev_driver", "rev_raceId", "driver", "raceId"] and g.num_edges("driver") == 2
    assert (list(g.nodes["races"].data), list(g.nodes["results"].data)) == (["time", "time_"], ["points", "time"])
    assert points.at(["max", "lew", "lew"], ["2024-02-01", "2024-02-01", "2024-04-01"]).numpy().tolist() == [25, 0, 18]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"links": {("results", "points"): "races"}}, "results.*row 1.*25.*no row of 'races'"),
        ({"links": {("results", "raceId"): "circuits"}}, "no table 'circuits'"),
        ({"keys": {"races": "raceId", "drivers": "ref", "results": "raceId"}}, "an earlier row has too"),
        ({"time": {"results": "driver"}}, "'drivers', which has none"),
        ({"time": {"races": "when"}}, "'when'"),
        ({"time": {"drivers": "ref"}}, "does not hold a time"),
        ({"links": {}}, "'links'"),
    ],
    ids=str,
)
def test_a_broken_database_is_refused(database, change, cause):
    with pytest.raises(InvalidArgument, match=cause):
        fanin.connect().from_tables(**database | change)


def test_a_databases_column_with_words_among_its_numbers_is_text(tmp_path):
    (path := tmp_path / "results.csv").write_text("id,rival,place,points\n1,2,1,9\n2,1,2,6\n3,1,R,0\n")
    described = {"results": path}, {"results": "id"}, {("results", "rival"): "results"}

    plain, coded = (fanin.connect().from_tables(*described, categories=asked) for asked in (None, True))

    assert list(plain.ndata) == ["points"] and "'place' (it has 'R')" in plain.summary
    assert coded.categories("place") == [None, "1", "2", "R"]


def test_numbers_are_categories_where_those_are_numerals_and_else_checked_codes(client):
    table = pd.DataFrame({"src": [0, 1], "dst": [1, 0], "mcc": [5411, None], "via": ["web", ""]})
    g = client.create_graph(table, categories=["mcc", "via"])

    g.add_edges([0, 0, 0], [1, 1, 1], pd.DataFrame({"mcc": [5411, 1, np.nan], "via": [1, 0, 0]}))

    assert g.edata["mcc"].numpy().tolist() == [1, 0, 1, 0, 0] and g.categories("via") == [None, "web"]
    with pytest.raises(InvalidArgument, match="its codes are 0 to 1"):
        g.add_edges([0], [1], {"via": [99]})


@pytest.mark.parametrize(
    ("years", "days", "cause"),
    [
        ([2020, 2021], ["2024-03-01", "2024-03-02"], "'days' are dates, but those of 'years' are plain numbers"),
        (["2020-01-01"] * 2, ["2024-03-01", "2024-02-30"], "'2024-02-30'"),
        (["2020-01-01"] * 2, ["24/03/01", "24/03/15"], "day_first"),
    ],
)
def test_times_that_could_be_misread_are_refused(years, days, cause):
    tables = {"years": pd.DataFrame({"at": years}), "days": pd.DataFrame({"at": days, "year": [0, 1]})}

    with pytest.raises(InvalidArgument, match=cause):
        fanin.connect().from_tables(tables, {}, {("days", "year"): "years"}, {"years": "at", "days": "at"})


def test_a_relation_can_be_a_path(tmp_path):
    (path := tmp_path / "buys.csv").write_text("src,dst\nann,pen\n")

    assert fanin.connect().create_graph({("user", "buys", "item"): path}).keys == {"item": ["pen"], "user": ["ann"]}
