"""`viewfinder run` in a conversation that has a detached wait."""

STAFF_APPROVAL_SOURCE = """
from viewfinder import Agent, tool
from viewfinder.testing import call

@tool(requires_approval=True, approval_role="staff")
def cancel_debt() -> str:
    "Cancel a debt."
    return "Cancelled."

@tool(requires_approval=True)
def close_account() -> str:
    "Close the account."
    return "Closed."

def reply(request):
    text = request.messages[-1].text
    return call(text) if text in ("cancel_debt", "close_account") else text

agent = Agent(model=reply, tools=[cancel_debt, close_account])
"""


def test_approve_answers_a_detached_wait_only_if_no_other_is_open(shell, tmp_path):
    source_path = tmp_path / "staff.py"
    source_path.write_text(STAFF_APPROVAL_SOURCE, encoding="utf-8")
    command = ("run", str(source_path))
    shell.run_command(*command, "cancel_debt", exit_code=3)
    shell.run_command(*command, "-c", "close_account", exit_code=3)

    output = shell.run_command(*command, "-c", "--approve")
    assert output.stdout == "Closed.\n"
    assert "cancel_debt() is pending: it waits for staff." in output.stderr
    assert "Cancelled." in shell.run_command(*command, "-c", "--approve").stdout
