"""The `chat` subcommand, without a terminal."""


def test_each_input_line_is_a_message_or_an_answer(shell):
    stdin = "hi\n\nfail\nrefund\nToo late\nrefund\ny\nask\nLarge\n"
    output = shell.run_command("chat", "shop.py", stdin=stdin)
    greeting, rejection, *remaining_replies = output.stdout.splitlines()
    assert greeting == "You said: hi"
    assert "Too late" in rejection
    assert remaining_replies == ["Result: Refunded.", "Result: Large"]
    assert "Error: The provider is down." in output.stderr


def test_slash_commands_are_executed_and_not_sent(shell):
    stdin = "/stock_item tea 2\n/help\n/quit\nnever sent\n"
    output = shell.run_command("chat", "shop.py", stdin=stdin)
    assert "Stocked 2 tea." in output.stderr
    assert "/stock_item ITEM COUNT" in output.stderr
    assert output.stdout == ""


def test_wait_stays_open_at_end_of_input(shell):
    shell.run_command("chat", "shop.py", stdin="refund\n", exit_code=3)
    assert shell.run_command("chat", "shop.py", "-c", stdin="y\n").stdout == "Result: Refunded.\n"
