"""The `render` subcommand."""

import re

from tests.cli.shell import PROJECT_ROOT

TODO_EXAMPLE = str(PROJECT_ROOT / "examples/todo.py")


def test_json_attributes_each_part_to_its_component_without_an_api_key(shell):
    view = shell.run_json_command("render", TODO_EXAMPLE, "Hello", "--model", "openai:gpt-5")
    assert [(part["kind"], part["source"]) for part in view["parts"]] == [
        ("tool", "Planner > Todos"),
        ("system", "Planner"),
        ("section", "Planner > Todos"),
        ("user", "Planner > Timeline"),
    ]
    assert view["estimated_tokens"] == sum(part["estimated_tokens"] for part in view["parts"])


def test_text_output_has_the_parts_and_a_token_table(shell):
    stdout = shell.run_command("render", TODO_EXAMPLE).stdout
    assert "You keep the user's to-do list." in stdout
    assert "Tokens (estimated)" in stdout
    assert re.search(r"^Planner > Todos +\d+ +\d+%", stdout, re.MULTILINE)


def test_output_equals_the_next_request_and_calls_no_model(shell):
    shell.run_command("run", "shop.py", "first")
    parts = shell.run_json_command("render", "shop.py", "second", "-c")["parts"]
    assert len(shell.read_model_requests()) == 1

    shell.run_command("run", "shop.py", "second", "-c")
    rendered_messages = [[part["kind"], part["text"]] for part in parts if part["kind"] != "tool"]
    assert rendered_messages == shell.read_model_requests()[1]
