"""What the names in a header usually mean."""

import re
from collections.abc import Sequence

# Best first. A name may go on with "node", "id" and the like: FromNodeId, :START_ID, source_name.
_PAIRS = [
    ("src|source", "dst|dest|destination|target|tgt|trg"),
    ("from", "to"),
    ("head", "tail"),
    ("subject", "object"),
    ("sender", "receiver|recipient"),
    ("origin", "dest|destination"),
    ("start", "end"),
    ("u", "v"),
]
_SUFFIX = "(node|vertex)?(id|idx|index|key|name)?"
_ATTRIBUTES = "weight|rating|score|time|timestamp|date|relation|rel|predicate|type|label|edgeid|index|"
_HEADER_WORDS = (
    "id|name|entity|node|vertex|user|item|person|friend|follower|followee|account|customer|product|parent|child|"
    "author|paper|gene|protein|page|src|dst|source|target|from|to|weight|relation|type|label|col|column"
)
RELATION = "(relation|relationship|rel|predicate)(type|name|id)?|edgetype|etype"
# Best first.
NODE_KEYS = ("id", "nodeid", "node", "key", "nodekey", "vertexid", "vertex", "nid", "nodeidx", "name")
PANDAS_INDEX = "__index_level_0__"  # An index with no name, as pandas saves it in Parquet and Arrow.


def plain(name: str) -> str:
    """A name without its case, punctuation or Neo4j id space."""
    return re.sub(r"\(\w*\)|[\W_]", "", name).casefold()


def known_pair(names: Sequence[str]) -> tuple[list[int], list[int]] | None:
    """The columns named like a source and those named like its destination, if there are both."""
    words = [plain(name) for name in names]
    for pair in _PAIRS:
        # Bare 'start' and 'end', or 'u' and 'v', are as often times or measurements, unless they lead.
        bare_limit = 2 if pair[0] in ("start", "u") else len(words)
        src, dst = (
            [
                column
                for column, word in enumerate(words)
                if re.fullmatch(f"(node)?({side}){_SUFFIX}", word)
                and (column < bare_limit or not re.fullmatch(side, word))
            ]
            for side in pair
        )
        if src and dst:
            return src, dst
    return None


def is_misplaced(name: str, side: int) -> bool:
    """Whether a name says that its column is not the source (side 0), or not the destination (side 1)."""
    other_side = "|".join(pair[1 - side] for pair in _PAIRS[:2])
    return bool(re.fullmatch(f"{_ATTRIBUTES}|({other_side}){_SUFFIX}", plain(name)))


def kind_of_node(name: str) -> str:
    """What a column's ids name: 'user' for userId, user_id:token and user_2. Nothing for a bare 'id' or 'a'."""
    words = re.findall(r"[^\W\d_]{2,}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.partition(":")[0]).lower())
    return "_".join(word for word in words if not re.fullmatch(_SUFFIX, word))


def is_header_word(name: str) -> bool:
    common = re.fullmatch(f"({_HEADER_WORDS})s?{_SUFFIX}[012ab]?", plain(name))
    return bool(common or re.search(r"(?i)[_ ](id|name)$", name))
