"""Every Python block of the manual runs. A page's blocks share one namespace."""

import ast
import asyncio
import inspect
import json
import re
import sys
import types
from pathlib import Path

import pytest

import viewfinder
from viewfinder.models import LocalModel
from viewfinder.models.http_model import HTTPModel
from viewfinder.testing import ScriptedModel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def build_minimal_instance(schema, root):
    """Return a minimal value that is valid under `schema`, whose references point into `root`."""
    if reference := schema.get("$ref"):
        return build_minimal_instance(root["$defs"][reference.rpartition("/")[2]], root)
    if choices := schema.get("enum"):
        return choices[0]
    if branches := schema.get("anyOf"):
        return build_minimal_instance(branches[0], root)
    if schema["type"] == "object":
        return {
            name: build_minimal_instance(schema["properties"][name], root)
            for name in schema.get("required", ())
        }
    return {"string": "OK", "array": [], "boolean": True, "null": None}.get(schema["type"], 1)


async def complete_offline(model, request, emit):
    """Replaces `complete` in the real model classes."""
    text = (
        json.dumps(build_minimal_instance(request.output, request.output))
        if request.output
        else "OK."
    )
    return await ScriptedModel(text).complete(request, emit)


def iter_python_blocks(page):
    text = page.read_text()
    for match in PYTHON_BLOCK.finditer(text):
        # Leading blank lines make line numbers in a traceback match the page.
        yield "\n" * text.count("\n", 0, match.start(1)) + match[1]


PAGES_WITH_CODE = [page for page in PAGES if any(iter_python_blocks(page))]


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.stem)
async def test_the_python_blocks_of_a_page_execute(page, tmp_path, monkeypatch):
    for model_class in (HTTPModel, LocalModel):
        monkeypatch.setattr(model_class, "complete", complete_offline)
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for source in iter_python_blocks(page):
        result = eval(compile(source, str(page), "exec", flags), vars(module))
        if inspect.iscoroutine(result):
            await asyncio.wait_for(result, 60)
    for value in list(vars(module).values()):
        if isinstance(value, viewfinder.Agent):
            await value.aclose()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_point_to_existing_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
