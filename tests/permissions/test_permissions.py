"""Modes, roots and rules."""

import re

import pytest

from tests.support import create_scripted_chat, get_tool_results
from viewfinder import Access, ConversationInfo, Proposal, UsageError, tool
from viewfinder.kit.coding import coding_tools
from viewfinder.kit.permissions import Permissions
from viewfinder.testing import call


@tool(access=lambda arguments: Access("network", arguments["host"]))
def fetch_host(host: str) -> str:
    return "fetched"


@tool
def run_job() -> str:
    return "ran"


@tool(read_only=True)
def get_record() -> str:
    return "found"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my [project]").mkdir()
    return tmp_path / "my [project]"


@pytest.fixture
def get_verdict(root):
    """A function that returns a policy's verdict for a call, without running the call."""
    tools = {tool.name: tool for tool in [*coding_tools(root), fetch_host, run_job, get_record]}
    target_parameters = {"bash": "command", "fetch_host": "host"}

    async def get_verdict(policy, name, target=None):
        arguments = {target_parameters.get(name, "path"): target}
        get_access = tools[name].options.get("access")
        access = get_access(arguments) if get_access else None
        proposal = Proposal(tools[name], arguments, ConversationInfo("c"), access)
        return (await policy(proposal)).verdict

    return get_verdict


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("plan", "allow allow deny deny deny deny"),
        ("strict", "allow allow ask deny deny deny"),
        ("balanced", "allow allow ask ask ask allow"),
        ("accept-edits", "allow allow allow ask ask allow"),
        ("trust", "allow allow allow allow allow allow"),
    ],
)
async def test_each_mode_gives_its_documented_verdicts(get_verdict, mode, expected):
    names = ["read", "get_record", "edit", "bash", "fetch_host", "run_job"]
    assert [await get_verdict(Permissions(mode), name, "x") for name in names] == expected.split()
    assert await get_verdict(Permissions(mode, allow=["*"]), "read", "../x") == "deny"


async def test_deny_takes_precedence_over_ask_and_ask_over_allow(get_verdict):
    policy = Permissions(allow=["write:**", "run_*"], ask=["write:*.lock"], deny=["write:a.*"])
    verdicts = [await get_verdict(policy, "write", path) for path in ("a.lock", "b.lock", "c")]
    assert verdicts == ["deny", "ask", "allow"]
    policy.mode = "plan"
    assert await get_verdict(policy, "write", "c") == "deny"
    assert await get_verdict(policy, "run_job") == "allow"


async def test_the_innermost_root_decides_whether_a_path_is_writable(get_verdict, root):
    policy = Permissions("trust", read_roots=["~/docs", root / "vendor"], outside="ask")
    assert await get_verdict(policy, "read", "~/docs/a") == "allow"
    assert await get_verdict(policy, "write", "../docs/a") == "deny"
    assert await get_verdict(policy, "write", "vendor/a") == "deny"
    assert await get_verdict(policy, "read", "~/docs-2/a") == "ask"
    policy = Permissions(read_roots=["~/docs"], deny=["read:*.pem"])
    assert await get_verdict(policy, "read", "~/docs/a.pem") == "deny"
    policy = Permissions("trust", read_roots=[root], write_roots=[root / "out"])
    assert await get_verdict(policy, "write", "out/a") == "allow"
    assert await get_verdict(policy, "write", "a") == "deny"


async def test_accept_edits_mode_asks_for_writes_in_the_git_directory(get_verdict):
    assert await get_verdict(Permissions("accept-edits"), "write", ".git/hooks/pre-commit") == "ask"


async def test_path_rules_apply_to_resolved_symlinks(get_verdict, root):
    (root / "src").mkdir()
    (root / "src/alias").symlink_to("../keys/a")
    (root / "notes.md").symlink_to("setup.py")
    (root / "live.conf").symlink_to("conf/[prod]")
    policy = Permissions(
        allow=["write:src/**", "write:notes.md"],
        deny=["read:keys", "read:live.conf", "write:~/*/*.pem"],
    )
    for path in ["src/alias", "src/../KEYS/a", "live.conf", "conf/[prod]", "a.pem"]:
        assert await get_verdict(policy, "edit", path) == "deny", path
    assert await get_verdict(policy, "write", "src/deep/a.py") == "allow"
    assert await get_verdict(policy, "write", "other/src/a.py") == "ask"
    assert await get_verdict(policy, "write", "notes.md") == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        " git  status -s *.py",
        "git 'status'",
        'git status "a; b (c)"',
        "git status #x",
    ],
)
async def test_a_shell_rule_allows_a_simple_command(get_verdict, command):
    assert await get_verdict(Permissions(allow=["shell:git status"]), "bash", command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"git status{operator}touch x"
            for operator in [";", "\n", "\r", " & ", "&&", "||", "|", "|&"]
        ),
        *(
            f"git status {suffix}"
            for suffix in ["> x", ">>x", "<x", "2>&1", "<(id)", "<<<x", "{a,b}"]
        ),
        *(
            f"git status {suffix}"
            for suffix in ["$(id)", "`id`", '"$(id)"', "'a[$(id)]'", "$X", "'"]
        ),
        *(f"git status {suffix}" for suffix in [r"\'; id; \'", '"\'"; id; "\'"', "#'\nid\n'"]),
        *["git statuses", "git", "X=1 git status", "./git status", "git\u00a0status", ""],
    ],
)
async def test_a_shell_rule_does_not_allow_compound_or_different_commands(get_verdict, command):
    assert await get_verdict(Permissions(allow=["shell:git status"]), "bash", command) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *(f"true{operator}git push" for operator in [";", "\n", " & ", "&&", "||", "|"]),
        *["echo $(git push)", 'echo "`git push`"', "(git push)", "cat <(git push)"],
        *["sudo /usr/bin/git -C x push", "X=1 git push>x", "sh -c 'true; git push'", "GIT push"],
        *["g\\it 'pu'sh", "git \\\npush", "git -c 'a;b' push", "git 2>&1 push", "$'git' push"],
    ],
)
async def test_a_deny_rule_matches_any_segment(get_verdict, command):
    assert (
        await get_verdict(Permissions("trust", deny=["shell:git push"]), "bash", command) == "deny"
    )


@pytest.mark.parametrize("command", ["git status; echo push", "git log --no-push", "legit push"])
async def test_a_deny_rule_does_not_match_other_commands(get_verdict, command):
    assert (
        await get_verdict(Permissions("trust", deny=["shell:git push"]), "bash", command) == "allow"
    )


async def test_network_rules_match_normalized_host_names(get_verdict):
    policy = Permissions(allow=["network:*.example.com"], deny=["network:admin.example.com"])
    hosts = ["api.example.com", "ADMIN.example.com.", "api.example.com.test"]
    assert [await get_verdict(policy, "fetch_host", host) for host in hosts] == [
        "allow",
        "deny",
        "ask",
    ]


@pytest.mark.parametrize("rule_list", ["deny", "ask"])
async def test_grep_excludes_files_that_deny_or_ask_rules_match(root, rule_list):
    (root / "keys").mkdir()
    for name in ["keys/a.txt", "b.CRT", "open.txt"]:
        (root / name).write_text("needle")
    policy = Permissions(**{rule_list: ["read:keys/**", "read:*.crt"]})
    calls = [call("grep", pattern="needle", exclude=["*.md"]), call("grep", pattern="needle")]
    chat, _ = create_scripted_chat(None, calls, "Done.", tools=coding_tools(root), policy=policy)
    await chat.send("Go.")
    assert await get_tool_results(chat) == ["open.txt:1:needle"] * 2


async def test_a_remembered_approval_covers_one_command_and_every_call_is_audited(root):
    audit_log = []
    policy = Permissions(
        audit=lambda proposal, decision: audit_log.append((proposal.tool.name, decision.verdict))
    )
    echo_one = call("bash", command="echo 1")
    echo_two = call("bash", command="echo 2")
    tools = [coding_tools(root), run_job]
    chat, _ = create_scripted_chat(
        None, call("run_job"), echo_one, echo_one, echo_two, tools=tools, policy=policy
    )
    [wait] = (await chat.send("Go.")).pending
    [wait] = (await chat.answer(wait.id, approve=True, remember=True)).pending
    assert wait.arguments == {"command": "echo 2"}
    assert await get_tool_results(chat) == ["ran", "1", "1"]
    assert audit_log[:2] == [("run_job", "allow"), ("bash", "ask")]


async def test_approval_for_a_path_outside_the_roots_is_not_remembered(root):
    (root.parent / "note").write_text("hi")
    read = call("read", path="~/note")
    tools = coding_tools(root, confine=False)
    chat, _ = create_scripted_chat(None, read, read, tools=tools, policy=Permissions(outside="ask"))
    [wait] = (await chat.send("Go.")).pending
    assert (await chat.answer(wait.id, approve=True, remember=True)).status == "waiting"
    assert await get_tool_results(chat) == ["1\thi"]


async def test_an_exception_in_audit_denies_the_call():
    async def fail_audit(proposal, decision):
        raise OSError

    policy = Permissions(audit=fail_audit)
    chat, _ = create_scripted_chat(None, call("run_job"), "Done.", tools=[run_job], policy=policy)
    await chat.send("Go.")
    assert "not permitted" in (await get_tool_results(chat))[0]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "yolo"},
        {"deny": "bash"},
        {"deny": ["Bash(rm)"]},
        {"deny": ["bash:rm"]},
        {"deny": ["shell:"]},
        {"deny": ["shell:rm *"]},
        {"deny": ["read:[a"]},
        {"deny": ["network:https://example.com"]},
        {"allow": ["shell:a | b"]},
    ],
)
def test_an_invalid_option_raises_at_construction(options):
    with pytest.raises(UsageError):
        Permissions(**options)


@pytest.mark.parametrize("rule_list", ["deny", "ask"])
@pytest.mark.parametrize(
    ("rule", "name", "matching_target", "other_call"),
    [
        ("shell", "bash", "echo hi", ("read", "a")),
        ("Terminal", "bash", "echo hi", ("read", "a")),
        ("Bash", "bash", "echo hi", ("read", "a")),
        ("write", "edit", "a", ("read", "a")),
        ("read", "grep", ".", ("bash", "ls")),
        ("network", "fetch_host", "a.test", ("read", "a")),
        ("RunJob", "run_job", None, ("get_record",)),
        ("Run-*", "run_job", None, ("get_record",)),
        ("rm", "bash", "ls && X=1 sudo -u a /bin/rm x", ("bash", "cat rm")),
        ("curl", "bash", "echo $(curl x)", ("bash", "echo curl")),
        ("ls", "ls", ".", ("bash", "ls")),
        ("shell:/bin/rm", "bash", "rm x", ("bash", "rmdir x")),
        ("shell:./deploy.sh", "bash", "sh deploy.sh", ("bash", "sh build.sh")),
        ("shell:rm -rf", "bash", "rm -fR x", ("bash", "rm -f x")),
        ("shell:rm -rf", "bash", "rm -r x -vf", ("bash", "rm x; ls -rf")),
        ("shell:rm build/", "bash", "rm -r ./build", ("bash", "rm builds")),
        ("shell:git push --force origin", "bash", "git push origin --force", ("bash", "git push")),
        ('shell:psql -c "drop table"', "bash", "psql -c 'DROP TABLE a'", ("bash", "psql -c x")),
        ("shell:cat caf\u00e9", "bash", "cat cafe\u0301", ("bash", "cat cafe")),
        ("read:caf\u00e9.txt", "read", "CAFE\u0301.txt", ("read", "cafe.txt")),
        ("read:cafe\u0301.txt", "read", "caf\u00e9.txt", ("read", "cafe.txt")),
        ("read: my file.txt\n", "read", "my file.txt", ("read", "file.txt")),
        ("read:a\\,b.txt", "read", "a,b.txt", ("read", "b.txt")),
        ("read:*.{crt,{c,d}er}", "read", "a.der", ("read", "a.txt")),
        ("read:.crt", "read", "tls/a.crt", ("read", "crt")),
        ("read:./private/", "read", "private/a/b", ("read", "b")),
        ("read:private/*", "read", "private/a/b", ("read", "b")),
        ("read:/private-data/**", "read", "private-data/a", ("read", "a")),
        ("read:src/**.py", "read", "src/a/b.py", ("read", "b.py")),
        ("read:~/*/private/", "read", "private/a", ("read", "a")),
        ("write:./", "write", "a/b", ("read", "a")),
        ("write:/etc", "write", "/etc/a", ("write", "etc/a")),
        ("network:a.test", "fetch_host", "WWW.a.test:443", ("fetch_host", "ba.test")),
        ("network:a.test.", "fetch_host", "https://u@a.test/x", ("fetch_host", "a.test.b")),
        ("network:a.test:22", "fetch_host", "a.test", ("fetch_host", "a.test:443")),
        ("network:b\u00fc.test", "fetch_host", "xn--b-eha.test", ("fetch_host", "bu.test")),
        ("network:[2001:db8::1]", "fetch_host", "2001:DB8:0::1", ("fetch_host", "2001:db8::2")),
    ],
)
async def test_a_restriction_covers_what_it_plainly_names(
    get_verdict, rule_list, rule, name, matching_target, other_call
):
    policy = Permissions("trust", write_roots=["/"], **{rule_list: [rule]})
    assert await get_verdict(policy, name, matching_target) == rule_list
    assert await get_verdict(policy, *other_call) == "allow"


@pytest.mark.parametrize("rule", ["github", "mcp__github", "mcp__github__*", "mcp__github__push"])
async def test_a_restriction_on_an_mcp_server_covers_its_tools(rule):
    tools = [tool(run_job, name="github__push"), run_job]
    calls = [call("github__push"), call("run_job")]
    chat, _ = create_scripted_chat(None, calls, "OK.", tools=tools, policy=Permissions(deny=[rule]))
    await chat.send("Go.")
    denied, allowed = await get_tool_results(chat)
    assert ("not permitted" in denied, allowed) == (True, "ran")


@pytest.mark.parametrize(
    ("rule", "name", "target"),
    [
        ("shell", "bash", "rm x"),
        ("Bash", "bash", "rm x"),
        ("rm", "bash", "rm x"),
        ("write", "edit", "a"),
        ("shell:/bin/rm", "bash", "rm x"),
        ("shell:rm -f", "bash", "rm -rf x"),
        ("write:.txt", "write", "a.txt"),
        ("write:/private-data", "write", "private-data/a"),
        ("network:a.test", "fetch_host", "www.a.test"),
    ],
)
async def test_an_allow_rule_is_not_interpreted_broadly(get_verdict, rule, name, target):
    assert await get_verdict(Permissions(allow=[rule]), name, target) == "ask"


@pytest.mark.parametrize("rule_list", ["deny", "ask", "allow"])
@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        *((rule, "'shell:rm'") for rule in ["Bash(rm:*)", "bash:rm", "Shell: rm", "shel:rm"]),
        ("rm -rf", "'shell:rm -rf'"),
        (" bash", "'bash'"),
        ("Read(./a.txt)", "'read:./a.txt'"),
        ("*.pem", "'read:*.pem'"),
        ("WebFetch(domain:a.test)", "'network:a.test'"),
        *((rule, "read:GLOB") for rule in ["", "bash, write", "b\u0430sh", "shell\uff1arm"]),
        (["shell:rm"], "is a string"),
        *(
            (f"shell:{words}", "'shell:git status'")
            for words in ['"rm x"', "rm, mv", "rm,mv", "git rm, mv", "rm:", "^rm", "rm ...", "''"]
        ),
        *((f"shell:{words}", "ASCII") for words in ["a\u00a0b", "a\u200b", "rm \u2013rf"]),
        *(
            (f"read:{glob}", "*.{pem,key}")
            for glob in [
                "a, b",
                "a;b",
                "a|b",
                "*.a *.b",
                "a.c or b.c",
                "*.{a, b}",
                "*.{a}",
                "[a,b]",
            ]
        ),
        *((f"read:{glob}", "Remove the quotes") for glob in ['"a b"', "'a'", "\u201ca\u201d"]),
        *((f"write:{glob}", "secrets/*") for glob in ["a\\*", "a\\b", "^a", "a$", "file:///a"]),
        *((f"read:{glob}", "~/") for glob in ["$HOME/a", "${HOME}/a", "~no_such_user/a"]),
        ("read:a\nb", "invisible"),
        *(
            (f"network:{host}", "'network:example.com'")
            for host in ["a.test, b.test", "a.test b.test", '"a.test"', ".a.test", "domain:a.test"]
        ),
    ],
)
def test_a_malformed_rule_is_refused_with_the_correct_form(rule_list, rule, advice):
    with pytest.raises(UsageError, match=re.escape(advice)):
        Permissions(**{rule_list: [rule]})


def test_rules_in_a_mapping_or_assigned_later_are_refused():
    with pytest.raises(UsageError, match="takes a list"):
        Permissions(deny={"read": ["*.pem"]})
    with pytest.raises(UsageError, match="cannot be assigned"):
        Permissions().deny = ["bash"]
