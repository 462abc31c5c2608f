"""The `mcpServers` configuration format, and the arguments of `MCP`."""

import json

import pytest

from tests.mcp_client.support import (
    STDIO_COMMAND,
    create_agent,
    run_calls,
)
from viewfinder import UsageError
from viewfinder.kit.mcp import MCP
from viewfinder.testing import call


async def test_a_file_with_a_bom_and_crlf_is_read_and_its_variables_are_expanded(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHON", STDIO_COMMAND[0])
    monkeypatch.setenv("CITY", "Tromsø")
    env = {"A": "${env:CITY}/${NOT_SET_HERE:-north}", "B": 8080}
    servers = {
        "shop": {"command": "${PYTHON}", "args": STDIO_COMMAND[1:], "env": env, "alwaysAllow": []},
        "off": {"command": "${NOT_SET_HERE}", "disabled": True},
    }
    path = tmp_path / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}, indent=2), "utf-8-sig", newline="\r\n")
    async with create_agent(MCP(path)) as agent:
        calls = call("shop__get_setting", name="A"), call("shop__get_setting", name="B")
        assert await run_calls(agent, *calls) == ["Tromsø/north", "8080"]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('{"mcpServers": {"a": {"command": "${NOT_SET_HERE}"}}}', "'a' needs .* NOT_SET_HERE"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', r"'a' .* `\$.args`"),
        ('{"mcpServers": {"a": {}}}', "'a' needs a command"),
        ('{"mcpServers": {"a": {"url": "ws://x"}}}', "starts with http"),
        ('{"mcpServers": {},\n}', "not valid JSON.* line"),
        ("[]", "has the form"),
    ],
)
def test_an_invalid_file_raises_an_error_that_names_the_cause(tmp_path, text, expected_error):
    path = tmp_path / "mcp.json"
    path.write_text(text)
    with pytest.raises(UsageError, match=expected_error):
        MCP(path)


@pytest.mark.parametrize(
    ("source", "options", "expected_error"),
    [
        ("python server.py", {}, "a command as a list"),
        (["python"], {"headers": {"a": "b"}}, "goes with a URL"),
        (["python"], {"env": {"KEY": None}}, "KEY must be text"),
        ("http://127.0.0.1/", {"headers": {"Key": "s3cret\nX: 1"}}, "not one line"),
    ],
)
def test_invalid_arguments_raise_without_revealing_secrets(source, options, expected_error):
    with pytest.raises(UsageError, match=expected_error) as caught:
        MCP(source, **options)
    assert "s3cret" not in str(caught.value)
