"""The `--tenant` option."""

from tests.cli.test_services import create_http_client


def test_commands_keep_to_the_tenant(shell):
    def run_prompt(*arguments):
        return shell.run_json_command("run", "shop.py", "Hi", *arguments)["conversation"]

    default_id = run_prompt()
    north_id = run_prompt("--tenant", "north")
    south_id = run_prompt("--tenant", "south")
    assert run_prompt("-c") == default_id
    assert run_prompt("-c", "--tenant", "north") == north_id
    options = ("--conversation", south_id, "--tenant", "north")
    assert "tenant" in shell.run_command("render", "shop.py", *options, exit_code=2).stderr

    server = shell.start_server("inspect", "shop.py", "--tenant", "north")
    with create_http_client(server.url) as client:
        assert [info["id"] for info in client.get("/api/conversations").json()["items"]] == [
            north_id
        ]
