"""Node tables give keys that match the edge readers', and fields that lose nothing."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fanin
from fanin.errors import InvalidArgument, ResourceExhausted
from fanin.io.nodes import read_node_data
from tests.support.graph_files import NEO4J_PEOPLE, as_arrow, as_npy, as_npz, as_parquet, as_zip, lists

CSV = "age,id,vip,city\n30,9,true,Oslo\n41,2,false,Rome\n"
COLUMNS = {"age": [30, 41], "id": [9, 2], "vip": [True, False], "city": ["Oslo", "Rome"]}
SAME_TABLE = {
    "csv": CSV,
    "a title and semicolons": "Members\n\n" + CSV.replace(",", ";"),
    "first column": "member\tage\tvip\n9\t30\tTrue\n2\t41\tFalse\n",
    "an id before a name": "user_id,name,age,vip\n9,Ann,30,TRUE\n2,Bob,41,FALSE\n",
    "ids saved as floats": "id,age,vip\n9.0,30,true\n2.0,41,false\n",
    "gzip": gzip.compress(CSV.encode()),
    "zip": as_zip({"nodes.csv": CSV}),
    "parquet": as_parquet(COLUMNS),
    "parts": as_zip({str(at): as_parquet({name: [cells[at]] for name, cells in COLUMNS.items()}) for at in (0, 1)}),
    "an index from pandas": as_parquet({"age": [30, 41], "vip": [True, False], "__index_level_0__": [9, 2]}),
    "arrow": as_arrow(COLUMNS),
    "npz": as_npz(**COLUMNS),
}


def read(content, **options):
    return read_node_data(content.encode() if isinstance(content, str) else content, **options)


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_same_rows(form):
    table = read(SAME_TABLE[form])

    assert (table.keys.tolist(), lists(table.fields)) == ([9, 2], {"age": [30, 41], "vip": [True, False]})
    assert [values.dtype for values in table.fields.values()] == [np.int64, bool]


@pytest.mark.parametrize("ids", [["007", "12"], ["NA", "ZA"], ["1", "root"], ["18446744073709551615", "1"]])
def test_keys_that_are_not_plain_integers_stay_text(ids):
    assert read(f"id,x\n{ids[0]},1\n{ids[1]},2\n").keys == ids


def test_key_and_columns_choose():
    table = read(CSV, key="city", columns=["id"])

    assert (table.keys, lists(table.fields)) == (["Oslo", "Rome"], {"id": [9, 2]})
    assert lists(read(as_npz(x=[1, 2], other=[1]), columns=["x"]).fields) == {"x": [1, 2]}


def test_columns_are_stacked_in_the_order_asked_and_the_summary_says_so(client, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,age,city,score\nbob,41,Oslo,0.5\n")
    g = client.create_graph((["ann"], ["bob"]))

    g.load_node_data(tmp_path / "nodes.csv")
    assert g.summary.endswith("left out as not numeric: 'city'; no row for 1 of the 2 nodes, which get 0")

    g.load_node_data(tmp_path / "nodes.csv", columns=["score", "age"], stack_as="x")
    assert g.ndata["x"].numpy().tolist() == [[0, 0], [0.5, 41]]
    assert "stacked as 'x': 'score', 'age'" in g.summary


def test_nodes_with_no_edges_are_added_only_if_asked(client, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,age\nbob,41\ncy,7\n")
    g = client.create_graph((["ann"], ["bob"]))

    with pytest.raises(fanin.NotFound, match="'cy'.*add_nodes=True"):
        g.load_node_data(tmp_path / "nodes.csv")
    g.load_node_data(tmp_path / "nodes.csv", add_nodes=True)

    assert (g.keys, g.ndata["age"].numpy().tolist()) == (["ann", "bob", "cy"], [0, 41, 7])
    with pytest.raises(fanin.InvalidArgument, match=r"g.positions\(keys\)"):
        g.ndata["age"][["cy"]]


def test_headers_may_be_numbers_typed_or_absent():
    assert lists(read("id,0,1\n5,1,2\n").fields) == {"0": [1], "1": [2]}
    assert lists(read(",0,1\n5,1,2\n").fields) == {"0": [1], "1": [2]}
    assert lists(read("5,1,2\n6,3,4\n").fields) == {"column1": [1, 3], "column2": [2, 4]}
    assert lists(read("who,vip\nann,true\n").fields) == {"vip": [True]}
    assert lists(read(NEO4J_PEOPLE).fields) == {"born": [1990, 1961, 1964]}


def test_a_missing_number_is_nan_and_is_reported():
    table = read("id,age\n1,\n2,41\n")

    assert_array_equal(table.fields["age"], [np.nan, 41])
    assert "1 missing as NaN" in table.summary


def test_arrays_with_no_key_are_in_node_order():
    table = read(as_npy(np.asfortranarray([[1, 2], [3, 4]], np.float32)))

    assert (table.keys, lists(table.fields)) == (None, {"x": [[1, 2], [3, 4]]})


def test_max_bytes_bounds_an_npz():
    with pytest.raises(ResourceExhausted, match="10,000"):
        read(as_npz(x=np.zeros(10_000)), max_bytes=10_000)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,x\n1,5\n2,6\n1,7\n", {}, "line 4: 'id' is '1', which an earlier row has"),
        ("id,x\n1,5\n,6\n", {}, "line 3: .*missing"),
        ("id,x\n1,5\n2,6\nNULL,7\n", {}, "line 4: .*missing"),
        ("x,y\n0.5,5\n1.5,6\n", {}, "line 2: .*'key'"),
        ("id,x\n1,5\n2,6\n3,many\n", {}, "line 4: 'x' is 'many'"),
        ("id,city\n1,Oslo\n", {}, "no field .*'city'"),
        ("id,x\n1,5\n2,6\nTotal,11\n", {}, "line 4: 'id' is 'Total'"),
        ("id,x\n", {}, "no rows"),
        (CSV, {"key": "member"}, "'key' has 'member'"),
        (CSV, {"columns": ["age", "city"]}, "a chosen column"),
        (as_parquet({"id": ["a", "a"], "x": [1, 2]}), {}, "row 2"),
        (as_npz(x=[1, 2], y=[1]), {}, "the arrays have"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_damaged_is_refused_with_the_cause(content, options, message):
    with pytest.raises(InvalidArgument, match=message):
        read(content, **options)


def test_cora_has_its_published_features_and_split(shared):
    table = read_node_data(shared / "data" / "cora" / "nodes.npz")

    assert (table.keys, table.fields["x"].shape, table.fields["x"].dtype) == (None, (2708, 1433), np.float32)
    assert [table.fields[f"{split}_mask"].sum() for split in ("train", "val", "test")] == [140, 500, 1000]
