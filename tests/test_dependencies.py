"""pyproject.toml declares each distribution that the project imports directly."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNTIME_REQUIREMENTS = [
    *PYPROJECT["project"]["dependencies"],
    *chain.from_iterable(PYPROJECT["project"]["optional-dependencies"].values()),
]
DEVELOPMENT_REQUIREMENTS = list(chain.from_iterable(PYPROJECT["dependency-groups"].values()))


def normalize_name(requirement):
    """Return the normalized distribution name at the start of `requirement`."""
    name = re.match(r"[\w.-]+", requirement)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def find_imported_packages(path):
    """Yield the top-level package of each absolute import in the file `path`, lazy or not."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def find_undeclared_imports(directory, requirements):
    """Map each package that `directory` imports, and `requirements` lack, to an importing file."""
    declared_names = set(map(normalize_name, requirements))
    allowed_packages = {"viewfinder", *sys.stdlib_module_names}
    for package, distributions in packages_distributions().items():
        if declared_names.intersection(map(normalize_name, distributions)):
            allowed_packages.add(package)
    return {
        package: path
        for path in directory.rglob("*.py")
        for package in find_imported_packages(path)
        if package not in allowed_packages and not is_project_module(package, importer=path)
    }


def is_project_module(name, importer):
    """Return whether `name` is a top-level directory, or a sibling of a script `importer`."""
    if (ROOT / name).is_dir():
        return True
    is_in_package = importer.with_name("__init__.py").exists()
    return not is_in_package and importer.with_name(f"{name}.py").exists()


def test_the_source_imports_only_runtime_requirements():
    assert find_undeclared_imports(ROOT / "src", RUNTIME_REQUIREMENTS) == {}


@pytest.mark.parametrize("directory_name", ["examples", "tests"])
def test_other_code_imports_only_runtime_or_development_requirements(directory_name):
    requirements = RUNTIME_REQUIREMENTS + DEVELOPMENT_REQUIREMENTS
    assert find_undeclared_imports(ROOT / directory_name, requirements) == {}


def test_an_undeclared_lazy_import_is_found(tmp_path):
    path = tmp_path / "module.py"
    path.write_text("import json, yarl\nlazy from msgspec.json import decode\n")
    assert find_undeclared_imports(tmp_path, ["yarl>=1"]) == {"msgspec": path}
