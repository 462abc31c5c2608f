"""Lazy imports of the kit's features, and the errors for extras that are not installed."""

import subprocess
import sys

import pytest


def run_script(source, working_directory):
    """Run `source` in a new interpreter, and return its standard output."""
    return subprocess.check_output([sys.executable, "-c", source], cwd=working_directory, text=True)


def test_importing_one_feature_does_not_import_the_others(tmp_path):
    source = "import sys; from viewfinder.kit import use_knob; print(*sys.modules)"
    modules = set(run_script(source, tmp_path).split())
    kit_modules = {name for name in modules if name.startswith("viewfinder.kit.")}
    assert kit_modules == {"viewfinder.kit.knobs"}


def test_importing_pages_and_coding_tools_does_not_import_their_libraries(tmp_path):
    source = "import sys; from viewfinder.kit import Page, coding_tools; print(*sys.modules)"
    modules = set(run_script(source, tmp_path).split())
    assert "viewfinder.kit.page" in modules
    assert modules.isdisjoint({"aiohttp", "jsonschema_rs", "mcp", "PIL"})


@pytest.mark.parametrize(
    ("missing_module", "statement", "error_type", "extra"),
    [
        ("mcp", "kit.MCP", "ImportError", "mcp"),
        ("jsonschema_rs", "kit.Form('signup', '', {})", "UsageError", "server"),
        ("re2", "kit.coding_tools(only=['glob'])", "UsageError", "coding"),
        ("re2", "kit.coding_tools(only=['grep'])", "UsageError", "coding"),
        ("PIL", "kit.coding_tools(only=['read'])[0]('image.png')", "ToolError", "coding"),
    ],
)
def test_a_missing_library_raises_an_error_that_names_its_extra(
    tmp_path, missing_module, statement, error_type, extra
):
    (tmp_path / "image.png").touch()
    source = f"""
import sys
sys.modules[{missing_module!r}] = None
from viewfinder import kit
try:
    {statement}
except Exception as error:
    print(type(error).__name__, error)
"""
    output = run_script(source, tmp_path)
    assert output.startswith(f"{error_type} ")
    assert f'pip install ".[{extra}]"' in output
