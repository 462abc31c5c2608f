"""A `deny` or `ask` rule covers a path as it is written, and the synonyms of `shell`."""

import pytest

from viewfinder import Agent
from viewfinder.kit import Permissions, coding_tools
from viewfinder.testing import ScriptedModel, call


async def send_call(root, tool_call, **rules):
    """Return the result of a run that makes `tool_call`, and the model's last request as text."""
    model = ScriptedModel(tool_call, "Done.")
    policy = Permissions("trust", **rules)
    async with Agent(model=model, tools=coding_tools(root), policy=policy) as agent:
        result = await agent.conversation().send("Go.")
    return result, repr(model.requests[-1].messages)


@pytest.mark.parametrize("glob", ["app/[id]/page.tsx", "app/[id]", "app/[id]/*.tsx", "[id]"])
@pytest.mark.parametrize(
    "tool_call", [call("read", path="app/[id]/page.tsx"), call("grep", pattern="private")]
)
async def test_brackets_in_a_deny_rule_also_match_literally(tmp_path, glob, tool_call):
    page = tmp_path / "app/[id]/page.tsx"
    page.parent.mkdir(parents=True)
    page.write_text("private hunter2")
    _, messages = await send_call(tmp_path, tool_call, deny=[f"read:{glob}"])
    assert "hunter2" not in messages


async def test_an_ask_rule_for_the_file_system_root_asks(tmp_path):
    result, _ = await send_call(tmp_path, call("write", path="a", content="a"), ask=["write:/"])
    assert len(result.pending) == 1


@pytest.mark.parametrize("rule", ["command", "cmd"])
async def test_a_synonym_of_shell_denies_every_command(tmp_path, rule):
    _, messages = await send_call(tmp_path, call("bash", command="touch a"), deny=[rule])
    assert "denies it" in messages
    assert not (tmp_path / "a").exists()
