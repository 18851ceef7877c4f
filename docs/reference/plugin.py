"""What mkdocs.yml adds: an extension that shows the SDK as `help()` sees it, and a hook for links to source files."""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

import griffe

MODULES = ["fanin", "fanin.fn", "fanin.functional", "fanin.nn", "fanin.nn.functional", "fanin.ops", "fanin.utils"]
PLAINER = {
    r"Union\[numpy.ndarray, ForwardRef\('torch.Tensor'\)\]": "Array",
    r"~G\b|\bGraphCore\b": "Graph",
    r"\b(fanin|collections|typing|contextlib|torch\.nn)(\.[a-z_]+)*\.|'": "",
}


class AsImported(griffe.Extension):
    """Many public functions are generated, and `Graph` assigns its methods, so the source alone does not show them.

    A name is public if its docstring has an example. tests/project/test_help.py sees to it that none is forgotten.
    """

    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        mod.exports = None  # `fanin.ops.__all__` is computed, which griffe would warn of

    def on_package(self, *, pkg: griffe.Module, loader: griffe.GriffeLoader, **_: Any) -> None:
        for path in MODULES:
            page = pkg if path == "fanin" else pkg[path.removeprefix("fanin.")]
            for name in [name for name, member in page.members.items() if member.is_alias or not member.is_module]:
                del page.members[name]
            page.imports.clear()  # or an imported name would be hidden
            for name, x in inspect.getmembers(pkgutil.resolve_name(path), callable):
                if _has_example(x) and x.__module__.startswith(path):
                    page.set_member(name, _class(name, x) if inspect.isclass(x) else _function(name, x))
                    _set_parser(page[name], loader)


def _set_parser(member: Any, loader: griffe.GriffeLoader) -> None:
    if member.docstring:
        member.docstring.parser = loader.docstring_parser
        member.docstring.parser_options = loader.docstring_options
    for each in member.members.values():
        _set_parser(each, loader)


def _has_example(x: Any) -> bool:
    return "Examples:\n" in (x.__doc__ or "")


def _class(name: str, cls: type) -> griffe.Class:
    found = griffe.Class(name, docstring=griffe.Docstring(cls.__doc__ or ""))
    if "Args:\n" in (cls.__doc__ or ""):  # the others are not for users to construct
        found.set_member("__init__", _function("__init__", vars(cls)["__init__"]))
    for key, x in inspect.getmembers_static(cls):
        function = x.fget if isinstance(x, property) else x
        if not (inspect.isfunction(function) and function.__module__.startswith("fanin") and _has_example(x)):
            continue
        if isinstance(x, property):
            returns = _type(inspect.signature(function).return_annotation)
            member: Any = griffe.Attribute(key, annotation=returns, docstring=griffe.Docstring(x.__doc__ or ""))
            member.labels.add("property")
        else:
            member = _function(key, x)
            member.parameters[0].name = "self"
        found.set_member(key, member)
    return found


def _function(name: str, function: Any) -> griffe.Function:
    signature = inspect.signature(function)
    parameters = [
        griffe.Parameter(
            each.name,
            annotation=_type(each.annotation),
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else repr(each.default).replace("'__ALL__'", "ALL"),
        )
        for each in signature.parameters.values()
    ]
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        returns=_type(signature.return_annotation),
        docstring=griffe.Docstring(function.__doc__) if function.__doc__ else None,
    )


def _type(annotation: Any) -> str | None:
    """`Any` is left out, since it tells a reader nothing."""
    if annotation in (inspect.Parameter.empty, Any):
        return None
    text = inspect.formatannotation(annotation)
    for pattern, plainer in PLAINER.items():
        text = re.sub(pattern, plainer, text)
    return text


def on_page_markdown(markdown: str, *, page: Any, config: Any, **_: Any) -> str:
    """The site holds only docs/, so a link to another file of the repository becomes its text."""

    def unlinked(link: re.Match[str]) -> str:
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        return link[1] if target.exists() and not target.is_relative_to(Path(config.docs_dir).resolve()) else link[0]

    return re.sub(r"\[([^\]]*)\]\((\.\./[^)#]*)[^)]*\)", unlinked, markdown)
