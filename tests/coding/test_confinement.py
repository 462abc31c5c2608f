"""Confinement to the root, secret files, and approvals."""

import pytest

from tests.support import create_scripted_chat, get_tool_results
from viewfinder import Decision, ToolError, UsageError
from viewfinder.kit.coding import coding_tools
from viewfinder.testing import call

PATHS_OUTSIDE_ROOT = [
    "../private.txt",
    "~/private.txt",
    "file_link",
    "directory_link/private.txt",
    "directory_link/new/file.txt",
    "dangling",
    "loop/../file_link",
    "missing/../../private.txt",
    "../project-2/file.txt",
]


@pytest.fixture(autouse=True)
def symlinks(root):
    targets = {
        "file_link": "../private.txt",
        "directory_link": "..",
        "dangling": "../new",
        "loop": "loop",
    }
    for name, target in targets.items():
        (root / name).symlink_to(target)


def build_file_tool_calls(path):
    return [
        call("read", path=path),
        call("write", path=path, content="x"),
        call("edit", path=path, old_text="needle", new_text="x"),
        call("grep", path=path, pattern="needle"),
        call("glob", path=path, pattern="*"),
        call("ls", path=path),
    ]


@pytest.mark.parametrize("path", PATHS_OUTSIDE_ROOT)
@pytest.mark.parametrize(
    ("confine", "policy"),
    [(False, None), (True, lambda _: Decision("allow"))],
    ids=["policy", "tool"],
)
async def test_the_policy_and_the_tools_each_reject_paths_outside_the_root(
    root, path, confine, policy
):
    tools = coding_tools(root, confine=confine)
    chat, _ = create_scripted_chat(
        None, build_file_tool_calls(path), "Done.", tools=tools, policy=policy
    )
    assert (await chat.send("Go.")).status == "done"
    assert all("is outside" in text or "a loop of" in text for text in await get_tool_results(chat))
    assert sorted(file.name for file in root.parent.iterdir()) == ["private.txt", "project"]
    assert (root.parent / "private.txt").read_text() == "needle outside\n"


def test_a_direct_call_is_confined(tools):
    with pytest.raises(ToolError, match="outside"):
        tools.read("file_link")


def test_searches_do_not_follow_symlinks(tools, root):
    assert tools.grep("needle") == "No matches."
    for pattern in ["*", "../*", "directory_link/*", f"{root.parent}/*.txt"]:
        assert tools.glob(pattern) == "No files match."
    assert "private.txt (" not in tools.ls(depth=5)


def test_env_files_are_unreadable_unless_secrets_is_overridden(tools, create_file, root):
    create_file("app/.ENV.local", "KEY=s3cret")
    create_file(".env.example", "KEY=")
    (root / "alias").symlink_to("app/.ENV.local")
    for path in ["app/.ENV.local", "alias"]:
        with pytest.raises(ToolError, match="secrets"):
            tools.read(path)
    assert tools.grep("KEY") == ".env.example:1:KEY="
    [unrestricted_read] = coding_tools(root, only=["read"], secrets=[])
    assert unrestricted_read("alias") == "1\tKEY=s3cret"


async def test_write_edit_and_bash_wait_for_approval_with_a_diff_preview(root, create_file):
    file = create_file("a.txt", "old\r\n")
    batch = [
        call("read", path="a.txt"),
        call("edit", path="a.txt", old_text="old", new_text="new"),
        call("write", path="b/c.txt", content="hi\n"),
        call("bash", command="touch ran"),
    ]
    chat, _ = create_scripted_chat(None, batch, "Done.", tools=coding_tools(root))
    edit, write, bash = (await chat.send("Go.")).pending
    assert edit.data["preview"] == {
        "diff": "--- a/a.txt\n+++ b/a.txt\n@@ -1,1 +1,1 @@\n-old\n+new\n"
    }
    assert write.data["preview"] == {"diff": "--- /dev/null\n+++ b/b/c.txt\n@@ -0,0 +1,1 @@\n+hi\n"}
    assert file.read_bytes() == b"old\r\n" and not (root / "b").exists()
    for wait in edit, write, bash:
        result = await chat.answer(wait.id, approve=wait is not bash)
    assert result.status == "done" and file.read_bytes() == b"new\r\n"
    assert (root / "b/c.txt").read_text() == "hi\n" and not (root / "ran").exists()


async def test_a_symlink_created_during_approval_is_not_followed_outside_the_root(root):
    chat, _ = create_scripted_chat(
        None, call("write", path="f", content="x"), "Done.", tools=coding_tools(root)
    )
    [wait] = (await chat.send("Go.")).pending
    (root / "f").symlink_to("../private.txt")
    await chat.answer(wait.id, approve=True)
    assert (root.parent / "private.txt").read_text() == "needle outside\n"


async def test_an_edit_with_no_match_fails_without_an_approval(root, create_file):
    create_file("f", "text")
    step = call("edit", path="f", old_text="other", new_text="x")
    chat, _ = create_scripted_chat(None, step, "Done.", tools=coding_tools(root))
    assert (await chat.send("Go.")).status == "done"
    assert "not in the file" in (await get_tool_results(chat))[0]


def test_coding_tools_selects_tools_and_validates_its_options(root):
    read_only_tools = coding_tools(root, read_only=True)
    assert [tool.name for tool in read_only_tools] == ["read", "glob", "grep", "ls"]
    with pytest.raises(UsageError, match="cannot name 'bash'"):
        coding_tools(root, read_only=True, only=["bash"])
    with pytest.raises(UsageError, match="not a folder"):
        coding_tools(root / "missing")
