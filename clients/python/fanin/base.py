"""The names that DGL code imports from `dgl.base`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast
from warnings import warn as dgl_warning

from fanin.errors import FaninError as DGLError
from fanin.errors import FaninWarning as DGLWarning
from fanin.errors import InvalidArgument

__all__ = ["ALL", "EID", "ETYPE", "NID", "NTYPE", "DGLError", "DGLWarning", "dgl_warning", "is_all"]

Function = TypeVar("Function", bound=Callable[..., Any])

ALL = "__ALL__"  # every node or edge; None means the same
NID = EID = "_ID"  # the field of each row's id in the graph that it came from
NTYPE = ETYPE = "_TYPE"  # and of its type there


def is_all(selection: object) -> bool:
    return selection is None or (isinstance(selection, str) and selection == ALL)


def also_named(**other_names: str) -> Callable[[Function], Function]:
    """Lets a function take arguments by DGL's names too, where it was released with others. Give `theirs="ours"`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            for theirs in other_names.keys() & keywords.keys() if keywords else ():
                if (ours := other_names[theirs]) in keywords:
                    raise InvalidArgument(f"{function.__name__}: {theirs!r} is DGL's name for {ours!r}; pass only one")
                keywords[ours] = keywords.pop(theirs)
            return function(*args, **keywords)

        vars(call)["other_names"] = other_names
        return cast(Function, call)

    return decorate
