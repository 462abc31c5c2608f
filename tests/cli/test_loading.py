"""Importing the agent that FILE names, and reporting errors in it."""

import pytest

IMPORTS = "from viewfinder import *\n"
REPLY_WITH_WORD = IMPORTS + "agent = Agent(model=lambda request: WORD)\n"
FAILING_RENDER = """
@component
def Orders():
    return {}["missing"]

@component
def Root():
    return [Orders(), Timeline()]

agent = Agent(Root, model=lambda request: "")
"""
UNTYPED_TOOL = "def get_order(order_id): ...\nagent = Agent(tools=[get_order])"


@pytest.mark.parametrize(
    ("source", "options", "exit_code", "expected_phrases"),
    [
        ("agent = Agent(model='openai:gpt-5')", [], 1, ["OPENAI_API_KEY"]),
        ("agent = Agent(model='local')", ["--model", "gpt"], 2, ["Unknown model 'gpt'", "openai:"]),
        ("agent = Agent()", [], 2, ["model"]),
        ("", [], 2, ["defines no `agent`", "agent = Agent("]),
        ("helper = Agent()", [], 2, ["app.py:helper"]),
        ("agent = 3", [], 2, ["not an Agent"]),
        (UNTYPED_TOOL, [], 2, ["'order_id'", "no type", "app.py:3"]),
        (FAILING_RENDER, [], 2, ["Root > Orders", "KeyError", "app.py:5"]),
        ("import nowhere", [], 2, ["No module named 'nowhere'", "app.py:2"]),
        ("def (", [], 2, ["SyntaxError", "line 2"]),
        ("agent = Agent(model='local')", ["--store", "app.py"], 1, ["not a database"]),
        ("agent = Agent(model='local')", ["-c"], 2, ["no conversation yet"]),
    ],
)
def test_error_is_reported_as_one_message(shell, source, options, exit_code, expected_phrases):
    shell.write_file("app.py", IMPORTS + source)
    output = shell.run_command("run", "app.py", "hi", *options, exit_code=exit_code)
    assert output.stdout == ""
    assert output.stderr.startswith("Error: ")
    assert len(output.stderr.splitlines()) <= 2
    for phrase in expected_phrases:
        assert phrase in output.stderr


@pytest.mark.parametrize("target", ["missing.py", "missing", "missing.submodule:agent"])
def test_missing_file_or_module_is_a_usage_error(shell, target):
    assert "There is no file" in shell.run_command("run", target, "hi", exit_code=2).stderr


def test_environment_variable_enables_full_tracebacks(shell):
    shell.write_file("app.py", IMPORTS + FAILING_RENDER)
    shell.env["VIEWFINDER_TRACEBACK"] = "1"
    assert 'return {}["missing"]' in shell.run_command("render", "app.py", exit_code=2).stderr


@pytest.mark.parametrize("filename", ["my agent.py", "json.py", "APP.PY", "v1.2.py"])
def test_file_with_any_name_can_import_its_siblings(shell, filename):
    shell.write_file("sub/words.py", "WORD = 'sibling'")
    source = f"from words import WORD\n{REPLY_WITH_WORD}"
    shell.write_file(f"sub/{filename}", "\ufeff" + source.replace("\n", "\r\n"))
    assert shell.run_command("run", f"sub/{filename}", "hi").stdout == "sibling\n"


@pytest.mark.parametrize("target", ["package/app.py", "package/app.py:agent", "package.app:agent"])
def test_file_in_a_package_can_use_relative_imports(shell, target):
    shell.write_file("package/__init__.py", "WORD = 'relative'")
    shell.write_file("package/app.py", f"from . import WORD\n{REPLY_WITH_WORD}")
    assert shell.run_command("run", target, "hi").stdout == "relative\n"
