"""The source has the structure that docs/architecture.md describes."""

import ast
import graphlib
import re
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
DEFINITION_TYPES = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def collect_qualified_names():
    """Return `module.function`, `module.Class` and `Class.method` for the whole package."""
    names = set()
    for path in (ROOT / "src" / "viewfinder").rglob("*.py"):
        module = ast.parse(path.read_text())
        scopes = [(path.stem, module)]
        scopes += [(node.name, node) for node in module.body if isinstance(node, ast.ClassDef)]
        for scope_name, scope in scopes:
            definitions = [node for node in scope.body if isinstance(node, DEFINITION_TYPES)]
            names.update(f"{scope_name}.{node.name}" for node in definitions)
    return names


def test_the_documented_call_path_names_existing_functions():
    text = (ROOT / "docs" / "architecture.md").read_text()
    section = text[text.index("## From `send`") : text.index("## Format")]
    documented = set(re.findall(r"`(\w+\.\w+)`", section))
    assert "model_call.call_model" in documented
    assert documented - collect_qualified_names() == set()


def test_no_module_is_part_of_an_import_cycle():
    """import-linter compares siblings, so it misses a cycle through a package's `__init__`."""
    graph = grimp.build_graph("viewfinder", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
