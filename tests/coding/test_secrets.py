"""The `secrets` option of the coding tools."""

import pytest

from viewfinder import ToolError, UsageError
from viewfinder.kit import coding_tools


@pytest.mark.parametrize(
    "path",
    [
        *["prod.env", ".env", ".env~", ".env-prod", "app.env.local", ".envrc", ".dev.vars"],
        *[".netrc", "_netrc", "web/.npmrc", ".pypirc", ".pgpass", ".git-credentials"],
        *["id_rsa", "keys/ID_ED25519.bak", "deploy_rsa", ".ssh/work", "tls/server.key", "a.pem"],
        *[".aws/credentials", "home/.kube/config", ".docker/config.json", "terraform.tfstate"],
    ],
)
def test_no_file_tool_opens_a_default_secret(tools, create_file, path):
    create_file(path, "TOKEN=1")
    for open_file in [
        lambda: tools.read(path),
        lambda: tools.grep("TOKEN", path),
        lambda: tools.edit(path, "TOKEN", "NAME"),
        lambda: tools.write(path, ""),
    ]:
        with pytest.raises(ToolError, match="secrets"):
            open_file()
    assert tools.grep("TOKEN") == "No matches."


@pytest.mark.parametrize(
    "path",
    [
        *[".env.example", ".env.local.sample", "example.env", "id_rsa.pub", ".ssh/work.pub"],
        *["env.py", "vite.env.d.ts", "secrets.py", "credentials.py", "keys.md", "config.json"],
    ],
)
def test_templates_public_keys_and_source_files_stay_readable(tools, create_file, path):
    create_file(path, "text")
    assert tools.read(path) == "1\ttext"


@pytest.mark.parametrize("glob", ["./caf\u00e9/a", "~/caf\u00e9/", "{root}/caf\u00e9", " a "])
def test_a_custom_pattern_covers_the_file_that_it_names(root, create_file, monkeypatch, glob):
    monkeypatch.setenv("HOME", str(root))
    create_file("cafe\u0301/a", "text")
    [read] = coding_tools(root, only=["read"], secrets=[glob.format(root=root)])
    with pytest.raises(ToolError, match="secrets"):
        read("cafe\u0301/a")


@pytest.mark.parametrize("glob", ["*.pem, *.key", "keys\\*", "[a"])
def test_a_pattern_that_would_match_nothing_is_refused(root, glob):
    with pytest.raises(UsageError, match="in secrets= is invalid"):
        coding_tools(root, secrets=[glob])
