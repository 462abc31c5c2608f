"""The scripts reject an old Python with a message, and the benchmarks' imports resolve."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = ROOT / "scripts"
BENCHMARK_NAMES = sorted(path.stem for path in (ROOT / "benchmarks").glob("*.py"))
RUN_AS_PYTHON_3_14 = """
import collections, runpy, sys
sys.version_info = collections.namedtuple("Version", "major minor micro")(3, 14, 0)
runpy.run_path(sys.argv[1], run_name="not_main")
"""


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("*.py")), ids=lambda path: path.name)
def test_an_old_python_can_parse_each_script(path):
    ast.parse(path.read_text(), feature_version=(3, 7))


@pytest.mark.parametrize("name", ["bench.py", "demo.py", "test.py"])
def test_an_old_python_is_rejected_with_the_required_version(name):
    command = [sys.executable, "-c", RUN_AS_PYTHON_3_14, name]
    result = subprocess.run(command, cwd=SCRIPTS, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Viewfinder needs Python 3.15 or newer")


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks need Linux.")
@pytest.mark.parametrize("name", [*BENCHMARK_NAMES, "peers.run", "peers.drivers.ours"])
def test_each_benchmark_can_be_imported(name):
    importlib.import_module(f"benchmarks.{name}")
