"""The `run` subcommand, without a terminal."""

import re
import shlex
import signal
import stat
import subprocess

import pytest

from tests.cli.shell import EXIT_TIMEOUT, read_until

SUBPROCESS_TOOL_SOURCE = """
import subprocess
import shop
from viewfinder import Agent

def echo_text(text: str) -> str:
    "Run a program."
    subprocess.run(["echo", "subprocess output"])
    return "Finished."

agent = Agent(model=shop.ShopModel(), tools=[echo_text])
"""

TOOL_TIMEOUT_SOURCE = """
import shop
from viewfinder import Agent, tool

agent = Agent(model=shop.ShopModel(), tools=[tool(timeout=0.1)(shop.block_thread)])
"""

DURABLE_STORE_SOURCE = """
import shop
from viewfinder import Agent

agent = Agent(model=shop.ShopModel(), store="agent.db")
"""

STDIN_AUDIT_SOURCE = """
import sys
from shop import agent

def report_stdin_open(event, arguments):
    if event == "open" and arguments[0] == 0:
        print("opening stdin", file=sys.stderr, flush=True)

sys.addaudithook(report_stdin_open)
"""


# Output


def test_reply_goes_to_stdout_and_everything_else_to_stderr(shell):
    output = shell.run_command("run", "shop.py", "echo")
    assert output.stdout == "Result: found\n"
    assert '→ echo_text(text="found")' in output.stderr
    assert "a debugging print" in output.stderr


def test_tool_subprocess_output_goes_to_stderr(shell):
    shell.write_file("app.py", SUBPROCESS_TOOL_SOURCE)
    output = shell.run_command("run", "app.py", "echo")
    assert output.stdout == "Result: Finished.\n"
    assert "subprocess output\n" in output.stderr


def test_pipes_use_utf8_in_any_locale(shell):
    shell.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert shell.run_command("run", "shop.py", stdin="café 茶").stdout == "You said: café 茶\n"


@pytest.mark.parametrize("prompt", ["retry same", "retry different"])
def test_retried_model_call_prints_only_the_final_reply(shell, prompt):
    assert shell.run_command("run", "shop.py", prompt).stdout == f"You said: {prompt}\n"


def test_control_characters_and_markup_are_printed_literally(shell):
    run_output = shell.run_command("run", "shop.py", "unsafe", exit_code=3)
    render_output = shell.run_command("render", "shop.py", "-c")
    for output in (run_output, render_output):
        text = output.stdout + output.stderr
        assert "␛]0;title␇␛[2J" in text
        assert "[bold red]x[/]" in text
        assert not set(text) & set("\x1b\x07\x9b\u202e")


def test_tool_exception_is_reported_with_its_line_and_no_traceback(shell):
    stderr = shell.run_command("run", "shop.py", "raise").stderr
    assert re.search(r"ValueError: .*\n  at .*shop.py:\d+", stderr)
    assert "Traceback" not in stderr


def test_json_includes_tool_calls_and_usage(shell):
    result = shell.run_json_command("run", "shop.py", "echo")
    assert (result["status"], result["text"]) == ("done", "Result: found")
    assert result["tool_calls"] == [
        {"name": "echo_text", "arguments": {"text": "found"}, "outcome": "ok"}
    ]
    assert result["usage"]["input_tokens"] > 0


def test_json_reports_a_failure_and_the_input_stays_logged(shell):
    result = shell.run_json_command("run", "shop.py", "fail", exit_code=1)
    assert (result["status"], result["error"]) == ("failed", "The provider is down.")
    shell.run_command("run", "shop.py", "again", "--conversation", result["conversation"])
    assert shell.read_model_requests()[-1] == [["user", "fail"], ["user", "again"]]


def test_json_is_flushed_even_if_a_tool_thread_never_exits(shell):
    shell.write_file("app.py", TOOL_TIMEOUT_SOURCE)
    shell.env.pop("PYTHONUNBUFFERED", None)
    result = shell.run_json_command("run", "app.py", "block")
    assert result["tool_calls"][0]["name"] == "block_thread"


# Standard input


@pytest.mark.parametrize("stdin", [b"one\ntwo\n", b"\xef\xbb\xbfone\r\ntwo\r\n"])
def test_piped_text_is_inserted_before_the_prompt(shell, stdin):
    shell.run_command("run", "shop.py", "Sum up.", stdin=stdin)
    assert shell.read_model_requests() == [[["user", "one\ntwo\n\nSum up."]]]


@pytest.mark.parametrize(
    ("stdin", "expected_message"),
    [
        pytest.param("é".encode("utf-16"), "not UTF-8", id="utf-16"),
        pytest.param(b"y" * 10_000_001, "over 10,000,000", id="too long"),
        pytest.param(b" ", "nothing", id="blank"),
    ],
)
def test_invalid_piped_text_is_a_usage_error(shell, stdin, expected_message):
    assert expected_message in shell.run_command("run", "shop.py", stdin=stdin, exit_code=2).stderr


def test_idle_stdin_pipe_does_not_block_the_command(shell):
    process = shell.start_process("run", "shop.py", "hi")
    assert process.wait(EXIT_TIMEOUT) == 0
    assert process.stdout.read() == b"You said: hi\n"


def test_pipeline_is_read_even_after_the_idle_timeout(shell):
    shell.write_file("app.py", STDIN_AUDIT_SOURCE)
    writer = shell.start_process(command=["cat"])
    reader = shell.start_process("run", "app.py", "hi", stdin=writer.stdout)
    # The pipe is still empty, so the command opens it only after the timeout has expired.
    read_until(reader.stderr, "opening stdin")
    writer.stdin.write(b"late\n")
    writer.stdin.close()
    assert reader.wait(EXIT_TIMEOUT) == 0
    assert shell.read_model_requests() == [[["user", "late\n\nhi"]]]


# Stores


def test_continue_selects_the_latest_conversation_of_the_same_file(shell):
    shell.write_file("other/shop.py", (shell.directory / "shop.py").read_text())
    shell.run_command("run", "shop.py", "first")
    shell.run_command("run", "other/shop.py", "elsewhere")
    shell.run_command("run", "shop:agent", "second", "-c")
    last_request = shell.read_model_requests()[-1]
    assert [text for _, text in last_request] == ["first", "You said: first", "second"]


def test_default_store_has_no_group_or_other_permissions(shell):
    shell.run_command("run", "shop.py", "hi")
    paths = list(shell.data_directory.rglob("*"))
    assert any(path.suffix == ".db" for path in paths)
    assert {path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in paths} == {0}


def test_durable_store_of_the_agent_is_used_unless_overridden(shell):
    shell.write_file("app.py", DURABLE_STORE_SOURCE)
    shell.run_command("run", "app.py", "hi", "--store", "override.db")
    assert [path.name for path in shell.directory.rglob("*.db")] == ["override.db"]
    shell.run_command("run", "app.py", "hi")
    assert {path.name for path in shell.directory.rglob("*.db")} == {"override.db", "agent.db"}


# Waits


def test_printed_resume_command_approves_in_a_later_process(shell):
    stderr = shell.run_command("run", "shop.py", "refund", exit_code=3).stderr
    assert "+refunded" in stderr
    assert shell.read_refunds() == []

    arguments = shlex.split(re.search(r"viewfinder (run .* --approve)", stderr)[1])
    assert shell.run_command(*arguments).stdout == "Result: Refunded.\n"
    assert "no open approval" in shell.run_command(*arguments, exit_code=2).stderr
    assert shell.read_refunds() == ["A1"]


def test_reject_sends_the_reason_to_the_model(shell):
    result = shell.run_json_command("run", "shop.py", "refund", exit_code=3)
    assert result["pending"][0]["name"] == "refund_order"

    shell.run_command("run", "shop.py", "-c", "--reject", "--reason", "Too late")
    _, tool_result = shell.read_model_requests()[-1][-1]
    assert "Too late" in tool_result
    assert shell.read_refunds() == []


def test_yes_approves_calls_but_does_not_answer_questions(shell):
    assert shell.run_command("run", "shop.py", "refund", "--yes").stdout == "Result: Refunded.\n"
    assert "Which size?" in shell.run_command("run", "shop.py", "ask", "--yes", exit_code=3).stderr
    output = shell.run_command("run", "shop.py", "-c", "--answer", "Large")
    assert output.stdout == "Result: Large\n"


# Early exits


def test_truncated_reply_exits_with_code_4(shell):
    output = shell.run_command("run", "shop.py", "truncate", exit_code=4)
    assert output.stdout == "Half an\n"
    assert "limit of tokens" in output.stderr


@pytest.mark.parametrize(("prompt", "start_marker"), [("hang", "hanging"), ("block", "blocking")])
def test_sigint_aborts_the_run(shell, prompt, start_marker):
    process = shell.start_process(
        "run", "shop.py", prompt, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT
    )
    read_until(process.stdout, start_marker)
    process.send_signal(signal.SIGINT)
    assert process.wait(EXIT_TIMEOUT) == 130
    assert b"Traceback" not in process.stdout.read()

    shell.run_command("run", "shop.py", "next", "-c")
    assert "The user interrupted" in str(shell.read_model_requests()[-1])


def test_broken_stdout_pipe_exits_with_code_141_and_no_message(shell):
    process = shell.start_process("run", "shop.py", "hello", stdin=subprocess.DEVNULL)
    process.stdout.close()
    assert process.wait(EXIT_TIMEOUT) == 141
    assert process.stderr.read() == b""
