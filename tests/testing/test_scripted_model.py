"""`ScriptedModel`, its pytest fixture, and the prefix assertion."""

import subprocess
import sys

import pytest

from viewfinder import Agent, Message, Request
from viewfinder.testing import Say, ScriptedModel, assert_prefix_kept


async def test_a_script_fails_on_an_unexpected_request():
    with pytest.raises(AssertionError, match="no reply for request 1, which ends: 'Hi'"):
        await Agent(model=ScriptedModel()).task("Hi")


async def test_a_script_fails_on_an_unused_reply():
    with (
        pytest.raises(AssertionError, match="never used: 'Two'"),
        ScriptedModel("One", "Two") as model,
    ):
        await model.generate("Hi")


async def test_a_model_can_be_streamed_directly():
    model = ScriptedModel(Say(["a", "b"], reasoning="Hm."))
    events = [(event.type, event.text) async for event in model.stream("Hi", temperature=0)]
    assert events == [
        ("reasoning_delta", "Hm."),
        ("text_delta", "a"),
        ("text_delta", "b"),
        ("reply", "ab"),
    ]


async def test_a_step_can_be_a_t_string():
    name = "Ada"
    model = ScriptedModel(t"Hello, {name}.", Say(t"Bye, {name}."), Say([t"{name}", "!"]))
    assert [(await model.generate("Hi")).text for _ in range(3)] == [
        "Hello, Ada.",
        "Bye, Ada.",
        "Ada!",
    ]


def test_a_rewritten_prefix_is_reported_with_both_versions():
    requests = [Request([Message.of("user", "Hi")], f"It is {hour}:00.") for hour in (9, 10)]
    with pytest.raises(
        AssertionError, match=r"Request 2 rewrites.*\n.*was: .*9:00.*\n.*now: .*10:00"
    ):
        assert_prefix_kept(requests)


def test_the_fixture_fails_a_test_with_an_unused_reply(pytester):
    pytester.makepyfile("def test_unused_reply(scripted_model): scripted_model.add('Unused')")
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*never used: 'Unused'*"])


def test_the_pytest_plugin_imports_the_package_only_for_its_fixture(tmp_path):
    (tmp_path / "test_user.py").write_text("""
import sys

def test_unrelated(request):
    assert request.config.pluginmanager.has_plugin("viewfinder")
    assert "viewfinder" not in sys.modules

def test_unused_reply(scripted_model):
    scripted_model.add("Unused.")
""")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:schemathesis"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 passed, 1 error" in output
    assert "never used: 'Unused.'" in output
