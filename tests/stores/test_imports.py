import subprocess
import sys

import pytest


def run_script(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_the_memory_store_imports_no_database_driver():
    process = run_script("""
import sys
from viewfinder.stores import open_store
open_store(None)
assert not {"sqlite3", "psycopg", "procrastinate"} & sys.modules.keys()
""")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("missing_module", "statement"),
    [
        ("psycopg", "from viewfinder.stores import PostgresStore"),
        ("procrastinate", "viewfinder.stores.open_store('postgresql://127.0.0.1/app')"),
    ],
)
def test_a_missing_dependency_names_the_postgres_extra(missing_module, statement):
    process = run_script(f"""
import sys
sys.modules[{missing_module!r}] = None
import viewfinder.stores
try:
    {statement}
except ImportError as error:
    print(error)
""")
    assert f"PostgresStore needs {missing_module}" in process.stdout, process.stderr
    assert 'pip install ".[postgres]"' in process.stdout
