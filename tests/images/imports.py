"""Finds what a service's image imports, by reading the sources. Imports inside functions count too."""

import ast
import importlib.metadata
import re
import sys
from functools import cache
from pathlib import Path

_SOURCE_ROOTS = ("libs/*/src", "services/*/src", "tools/cli/src")
# The node agent's image has the `hami` command for `hami doctor`, and goes without these modules' large libraries.
_NOT_IN_IMAGES = ("hami_cli.simulate.plots", "hami_cli.status.certificates")


def entry_modules(service):
    own = f"hami_{service.replace('-', '_')}.main"
    return [own, "hami_cli.main"] if service == "node-agent" else [own]


def foreign_modules(service):
    """Returns the modules of libraries that the service imports, itself or through the SDK."""
    waiting, seen = entry_modules(service), set()
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        if name.startswith("hami_") and "." in name:
            waiting.append(name.rpartition(".")[0])  # Python runs a package before its modules.
        if name in _our_modules() and name not in _NOT_IN_IMAGES:
            waiting += _imported_names(ast.parse(_our_modules()[name].read_text()))
    foreign = [name for name in seen if not name.startswith("hami_")]
    return {_module_of(name) for name in foreign if name.partition(".")[0] not in sys.stdlib_module_names}


def imported_libraries(service):
    return {_libraries_by_module()[module] for module in foreign_modules(service)}


def canonical(library):
    """Returns the name as requirements.lock spells it."""
    return re.sub(r"[-_.]+", "-", library).lower()


def _imported_names(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, "relative imports are not followed"
        return [f"{node.module}.{alias.name}" for alias in node.names]
    is_for_mypy = isinstance(node, ast.If) and ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING")
    children = node.orelse if is_for_mypy else ast.iter_child_nodes(node)
    return [name for child in children for name in _imported_names(child)]


def _module_of(name):
    """`from a.b import c` names either the module a.b.c, or something in the module a.b."""
    for candidate in name, name.rpartition(".")[0]:
        if candidate in _libraries_by_module():
            return candidate
    raise LookupError(f"no installed library has {name}")


def _dotted(path):
    return ".".join(path.with_suffix("").parts).removesuffix(".__init__")


@cache
def _our_modules():
    roots = [root for pattern in _SOURCE_ROOTS for root in Path().glob(pattern)]
    return {_dotted(path.relative_to(root)): path for root in roots for path in root.rglob("*.py")}


@cache
def _libraries_by_module():
    """Several libraries share the names `opentelemetry` and `google`, so this goes by file.

    An extension module is known by its stub.
    """
    libraries = {}
    for library in importlib.metadata.distributions():
        name = canonical(library.name)
        libraries |= {_dotted(path): name for path in library.files or () if path.suffix in (".py", ".pyi")}
    return libraries
