"""The SDK has no import circle. The order of its layers is checked by the rules in src/BUILD."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import hami_sdk

ROOT = Path(hami_sdk.__file__).parent


def imports_by_module():
    """Counts every import, also those inside functions and under TYPE_CHECKING."""
    paths = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        named = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                named.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                named.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
        graph[module] = named & paths.keys()
    return graph


def test_no_modules_import_each_other():
    graph = imports_by_module()
    assert "hami_sdk.engine.search" in graph["hami_sdk.engine.placement"]
    assert set(TopologicalSorter(graph).static_order()) == graph.keys()


def test_the_engines_packages_import_only_those_before_them():
    order = ["ledger", "fit", "score"]
    graph = imports_by_module()
    for position, package in enumerate(order):
        allowed = {"reasons", *order[: position + 1]}
        modules = [module for module in graph if module.startswith(f"hami_sdk.engine.{package}.")]
        imported = {name.split(".")[2] for module in modules for name in graph[module] if ".engine." in name}
        assert package in imported and imported <= allowed
