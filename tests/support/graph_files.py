"""Small files in every format, and views of what was read from them."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import scipy.sparse
from pyarrow import parquet

from fanin.io.graphs import read_graph


def read(content, **options):
    return read_graph(content.encode() if isinstance(content, str) else content, **options)


def edges(graph, etype=None):
    """A relation's edges by the file's own ids."""
    (etype,) = [etype] if etype else graph.relations
    ends = [
        [graph.keys[ntype][at] if graph.keys else at for at in ids.tolist()]
        for ntype, ids in zip(etype[::2], graph.relations[etype].arrays, strict=True)
    ]
    return list(zip(*ends, strict=True))


def lists(fields):
    return {name: values.tolist() for name, values in fields.items()}


def edata(graph, etype=None):
    (etype,) = [etype] if etype else graph.relations
    return lists(graph.relations[etype].data)


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def as_parquet(columns, **options):
    return saved(lambda file: parquet.write_table(pa.table(columns), file, **options))


def as_arrow(columns, new=pa.ipc.new_file, compression=None):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def as_npy(array):
    return saved(lambda file: np.save(file, array))


def as_npz(**arrays):
    return as_zip({f"{name}.npy": as_npy(array) for name, array in arrays.items()})


def as_sparse(matrix):
    return saved(lambda file: scipy.sparse.save_npz(file, matrix))


def as_zip(files, method=zipfile.ZIP_DEFLATED):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content, method)

    return saved(write)


def as_tar(files):
    def write(file):
        with tarfile.open(fileobj=file, mode="w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    return saved(write)


def ogb(**changes):
    """A path of three nodes, a lone node, and a pair."""
    files = {
        "edge": "0,1\n1,2\n1,0\n",
        "num-node-list": "3\n1\n2\n",
        "num-edge-list": "2\n0\n1\n",
        "node-feat": "0,1\n2,3\n4,5\n6,7\n8,9\n10,11\n",
        "node-label": "0\n1\n0\n1\n0\n1\n",
        "edge-feat": "0.5\n1.5\n2.5\n",
        "graph-label": "1\n0\n1\n",
    } | {name.replace("_", "-"): text for name, text in changes.items()}
    return {f"mol/raw/{name}.csv.gz": gzip.compress(text.encode(), mtime=0) for name, text in files.items() if text}


CSV = b"src,dst,weight\n0,1,0.5\n2,0,1.5\n"
COLUMNS = {"src": [0, 2], "dst": [1, 0], "weight": [0.5, 1.5]}
MATRIX = scipy.sparse.coo_array(([0.5, 1.5], ([0, 2], [1, 0])), shape=(3, 3))
MATRIX_MARKET = b"%%MatrixMarket matrix coordinate real general\n% a comment\n3 3 2\n1 2 0.5\n3 1 1.5\n"
KONECT = b"% asym posweighted\n% 2 3 3\n1 2  0.5\n3 1  1.5\n"
TRIPLES = b"ann\tknows\tbob\nbob\tlikes\tcy\ncy\tknows\tann\n"
GEPHI = b"Source,Target,Type,Id,Label,Weight\na,b,Undirected,0,,2.0\nb,c,Directed,1,,3.0\n"
NEO4J_EDGES = b"""\
:START_ID(Person),roles:string[],:END_ID(Movie),:TYPE,pay:long,code:string,scores:float[]
ann,Neo;Tom,7,ACTED_IN,1700000001,12,0.5;1
bob,,7,DIRECTED,,13,2;3
bob,Max,9,ACTED_IN,5,14,4;5
"""
NEO4J_PEOPLE = b"personId:ID(Person),name,born:int,:LABEL\ncy,Cy,1990,Actor\nbob,Bob,1961,Actor\nann,Ann,1964,Actor\n"
APOC = b"""\
"_id","_labels","born","name","released","_start","_end","_type","stars"
"5",":Movie","","Up","2009",,,,
"2",":Person","1964","Ann","",,,,
"1",":Person","1961","Bob","",,,,
,,,,,"2","5","RATED","4"
,,,,,"1","2","KNOWS",""
"""
GEXF = b"""\
<?xml version="1.0" encoding="UTF-8"?>
<gexf xmlns="http://gexf.net/1.3" xmlns:viz="http://gexf.net/1.3/viz" version="1.3">
<graph defaultedgetype="undirected">
<attributes class="node">
<attribute id="0" title="age" type="integer"><default>7</default></attribute>
<attribute id="1" title="zip" type="string"/>
</attributes>
<nodes>
<node id="c" label="C"/>
<node id="a"><attvalues><attvalue for="0" value="30"/><attvalue for="1" value="1"/></attvalues>
<viz:size value="1"/></node>
<node id="b"/><node id="d"/>
</nodes>
<edges><edge source="a" target="b" weight="2.0"/>
<edge source="b" target="c" type="directed"/></edges>
</graph></gexf>
"""
GRAPHML = b"""\
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="d0" for="node" attr.name="age" attr.type="long"><default>7</default></key>
<key id="d1" for="edge" attr.name="weight" attr.type="double"/>
<graph edgedefault="undirected">
<node id="c"/><node id="a"><data key="d0">30</data></node><node id="b"/><node id="d"/>
<edge source="a" target="b"><data key="d1">2.0</data></edge>
<edge source="b" target="c" directed="true"><data key="d1">1</data></edge>
</graph></graphml>
"""
GDF = b"""\
nodedef>name VARCHAR,color VARCHAR,age INT default 7
c,'1,2,3',
a,'1,2,3',30
b,'1,2,3',
d,'1,2,3',
edgedef>node1 VARCHAR,node2 VARCHAR,weight DOUBLE,directed BOOLEAN
a,b,2.0,false
b,c,1,true
"""
WIDE = {
    "src": pa.array(["b", "a"]).dictionary_encode(),
    "dst": pa.array(["a", "007"], pa.large_string()),
    "at": pa.array([1700000000000000001, 1700000000000000002], pa.timestamp("ns", "UTC")),
    "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())),
    "flag": [True, False],
    "ragged": [[1], [1, 2]],
    "note": ["x", None],
}


WEIGHTED_CSV = "src,dst,weight\n0,1,0.5\n2,0,1.5\n"
SAME_GRAPH = {
    "plain": WEIGHTED_CSV,
    "no header or last newline": "0,1,0.5\n2,0,1.5",
    "tabs": WEIGHTED_CSV.replace(",", "\t"),
    "semicolons and decimal commas": "sep=;\nsrc;dst;weight\n0;1;0,5\n2;0;1,5\n",
    "decimal commas without a header": "0;1;0,5\n2;0;1,5\n",
    "runs of spaces": "  0   1  0.5\n  2   0  1.5  \n",
    "spaces and decimal commas": "0 1 0,5\n2 0 1,5\n",
    "tabs mixed with spaces": "0 1\t0.5\n2\t0 1.5\n",
    "padding": 'src, dst, weight\n0, "1" , 0.5\n2, 0, 1.5\n',
    "quotes": '"src","dst","weight"\n"0","1","0.5"\n"2","0","1.5"\n',
    "crlf and bom": "\ufeff" + WEIGHTED_CSV.replace("\n", "\r\n"),
    "carriage returns": WEIGHTED_CSV.replace("\n", "\r"),
    "utf-16": WEIGHTED_CSV.encode("utf-16"),
    "comments": '# a 5" disk\n% more\n0 1 0.5 # first\n#9 9 9\n2 0 1.5\n',
    "blank lines": "\nsrc,dst,weight\n\n0,1,0.5\n,,\n  \n2,0,1.5\n\n",
    "title rows": "Trips from A to B\nExported today\nBy Ann\nDraft,,\n\n" + WEIGHTED_CSV,
    "title without a header": "Trips\n0,1,0.5\n2,0,1.5\n",
    "title above spaces": "Trips from A to B\n" + WEIGHTED_CSV.replace(",", " "),
    "trailing delimiter": WEIGHTED_CSV.replace("\n", ",\n"),
    "columns in another order": "weight,Target,SOURCE\n0.5,1,0\n1.5,0,2\n",
    "header in a comment": "# ToNodeId\tFromNodeId\tweight\n1\t0\t0.5\n0\t2\t1.5\n",
    "unknown header": "rater,ratee,weight\n0,1,0.5\n2,0,1.5\n",
    "ids saved as floats": "0.0,1.000000000000000000e+00,0.5\n2.0,0.0,1.5\n",
    "cell over two lines": 'src,dst,weight,note\n0,1,0.5,"a,\n\n# ""b"""\n2,0,1.5,c\n',
    "gzip": gzip.compress(WEIGHTED_CSV.encode()),
    "memoryview": memoryview(WEIGHTED_CSV.encode()),
}
