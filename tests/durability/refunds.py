"""The agent whose conversations are in the format 2 fixture. Its tool names are stored there."""

from viewfinder import Agent, ToolContext, tool
from viewfinder.kit import SubAgents


@tool(requires_approval=True, approval_role="staff")
def issue_refund(amount: int, context: ToolContext[str]) -> str:
    return f"Refunded {amount} for {context.deps}."


def create_agent(model, store):
    tools = [issue_refund, SubAgents(Agent(name="clerk", tools=[issue_refund]))]
    return Agent(
        name="refunds", model=model, tools=tools, store=store, deps=lambda info: info.tenant
    )
