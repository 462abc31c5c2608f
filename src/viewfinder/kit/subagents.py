"""A tool that delegates tasks to other agents."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from viewfinder import (
    Agent,
    Conversation,
    ConversationInfo,
    Node,
    RunResult,
    ToolContext,
    ToolError,
    UsageError,
    component,
    tool,
    use_agents,
    use_conversation,
)

_DESCRIPTION = """\
Hand work to a sub-agent. It sees only the task, so put in all that it needs. Use one of:
- agent and task: run it and wait for its answer
- parallel: independent tasks, run at once
- chain: tasks in order, where {previous} in a task stands for the answer before it"""
_BACKGROUND_DESCRIPTION = """\
- agent, task and background: start it and go on; its answer comes as a later message
- status, or stop with an id: list the background sub-agents, or stop one"""
_STATUS_LABELS = frozendict(idle="finished", running="running", waiting="waiting for an answer")


# This class is part of the tool's schema, so a docstring would be sent to the model.
@dataclass
class Task:
    agent: str
    task: str


@component
def SubAgents(
    *agents: Agent,
    name: str = "subagent",
    models: Mapping[str, Any] | None = None,
    max_tasks: int = 8,
    max_parallel: int = 4,
    background: bool = True,
) -> Node:
    """Render a tool that runs sub-agents: singly, in parallel, in a chain or in the background.

    Args:
        agents: The agents that the model may delegate to. Their names must be unique.
        name: The tool's name.
        models: The models, by name, that a call may choose instead of an agent's own.
        max_tasks: The maximum number of tasks in one call.
        max_parallel: The maximum number of one call's tasks that run concurrently.
        background: Whether the model may start a sub-agent in the background.

    Raises:
        UsageError: `agents` is empty, or two of them have the same name.
    """
    agents_by_name = {agent.name: agent for agent in agents}
    if not agents or len(agents_by_name) < len(agents):
        raise UsageError("SubAgents needs one or more agents, each with its own name=.")
    use_agents(*agents)
    conversation = use_conversation()
    models_by_name = models or {}
    allows_background = background
    description = _build_description(agents, models_by_name, allows_background)

    # A repeated call finds the children that it already spawned, so it is safe after a crash.
    @tool(name=name, description=description, idempotent=True)
    async def delegate_tasks(
        context: ToolContext,
        agent: str | None = None,
        task: str | None = None,
        parallel: list[Task] | None = None,
        chain: list[Task] | None = None,
        background: bool = False,
        status: bool = False,
        stop: str | None = None,
        model: str | None = None,
    ) -> str:
        if sum(map(bool, [task, parallel, chain, status, stop])) != 1:
            raise ToolError("Give exactly one of task, parallel, chain, status and stop.")
        if stop:
            return await _stop_background_child(conversation, stop)
        if status:
            return await _describe_background_children(conversation)

        tasks = parallel or chain or [Task(agent or _get_sole_name(agents_by_name), task or "")]
        _check_tasks(tasks, agents_by_name, max_tasks)
        runner = _TaskRunner(context, agents_by_name, _select_model(models_by_name, model))
        if background:
            if not (task and allows_background):
                raise ToolError("That cannot run in the background. Leave background out.")
            return await runner.start_in_background(tasks[0])
        if parallel:
            return await runner.run_in_parallel(tasks, max_parallel)
        return await runner.run_chain(tasks)

    return delegate_tasks


@dataclass(frozen=True, slots=True)
class _TaskRunner:
    """Runs the tasks of one tool call. Each public method returns the tool's result."""

    context: ToolContext
    agents_by_name: Mapping[str, Agent]
    model: Any
    """Overrides each agent's model, unless it is None."""

    async def start_in_background(self, task: Task) -> str:
        agent = self.agents_by_name[task.agent]
        child_id = await self.context.spawn_background(agent, task.task, model=self.model)
        return f"Started in the background, with the id {child_id}."

    async def run_chain(self, tasks: Sequence[Task]) -> str:
        """Run `tasks` in order. Raise `ToolError` at the first that does not finish."""
        answers: list[str] = []
        for index, task in enumerate(tasks):
            prompt = task.task.replace("{previous}", answers[-1] if answers else "")
            result = await self._spawn_child(index, task.agent, prompt)
            if result.status != "done":
                step_label = f"Step {index + 1}: " if len(tasks) > 1 else ""
                paragraphs = [f"{step_label}{task.agent} {_describe_failure(result)}"]
                paragraphs += [f"Step {step} gave: {text}" for step, text in enumerate(answers, 1)]
                raise ToolError("\n\n".join(paragraphs))
            answers.append(result.text)
        return answers[-1]

    async def run_in_parallel(self, tasks: Sequence[Task], max_concurrency: int) -> str:
        semaphore = asyncio.Semaphore(max_concurrency)

        async def run_task(index: int, task: Task) -> RunResult[str]:
            async with semaphore:
                return await self._spawn_child(index, task.agent, task.task)

        # A child that waits raises `Suspended`. `return_exceptions` lets the other children
        # finish, or reach their own waits, before that suspends the call.
        results = await asyncio.gather(
            *(run_task(index, task) for index, task in enumerate(tasks)), return_exceptions=True
        )
        reports = []
        success_count = 0
        for number, (task, result) in enumerate(zip(tasks, results, strict=True), 1):
            if isinstance(result, BaseException):
                raise result
            if result.status == "done":
                success_count += 1
                reports.append(f"[{number}] {task.agent}: {result.text}")
            else:
                reports.append(f"[{number}] {task.agent}: {_describe_failure(result)}")
        return "\n\n".join([f"{success_count} of {len(tasks)} succeeded.", *reports])

    async def _spawn_child(self, index: int, agent_name: str, prompt: str) -> RunResult[str]:
        agent = self.agents_by_name[agent_name]
        return await self.context.spawn(agent, prompt, key=str(index), model=self.model)


def _build_description(
    agents: Sequence[Agent], models_by_name: Mapping[str, Any], allows_background: bool
) -> str:
    lines = [_DESCRIPTION]
    if allows_background:
        lines.append(_BACKGROUND_DESCRIPTION)
    lines.append("Agents:")
    lines += [f"- {agent.name}: {agent.description}".removesuffix(": ") for agent in agents]
    if models_by_name:
        lines.append(f"Models: {', '.join(models_by_name)}")
    return "\n".join(lines)


def _get_sole_name(agents_by_name: Mapping[str, Agent]) -> str:
    """Return the name of the only agent, or raise `ToolError` if there are several."""
    if len(agents_by_name) > 1:
        raise ToolError(f"Say which agent, of: {', '.join(agents_by_name)}.")
    return next(iter(agents_by_name))


def _check_tasks(
    tasks: Sequence[Task], agents_by_name: Mapping[str, Agent], max_tasks: int
) -> None:
    for task in tasks:
        if task.agent not in agents_by_name:
            names = list(agents_by_name)
            raise ToolError(f"There is no agent {task.agent!r}. The agents are: {names}.")
    if len(tasks) > max_tasks:
        raise ToolError(f"Give at most {max_tasks} tasks in one call.")


def _select_model(models_by_name: Mapping[str, Any], name: str | None) -> Any:
    """Return the model `name`, or None if no name is given. Raise `ToolError` if it is unknown."""
    if not name:
        return None
    if name not in models_by_name:
        raise ToolError(f"There is no model {name!r}. Use one of {list(models_by_name)}, or none.")
    return models_by_name[name]


def _describe_failure(result: RunResult[str]) -> str:
    description = f"did not finish ({result.status}: {result.reason})."
    return f"{description} It last said: {result.text}" if result.text else description


async def _list_background_children(conversation: Conversation) -> list[ConversationInfo]:
    children = await conversation.children()
    return [child for child in children if child.parent and child.parent.background]


async def _describe_background_children(conversation: Conversation) -> str:
    children = await _list_background_children(conversation)
    lines = [f"{child.id}: {_STATUS_LABELS[child.status]}: {child.title}" for child in children]
    return "\n".join(lines) or "There are no background sub-agents."


async def _stop_background_child(conversation: Conversation, child_id: str) -> str:
    children = await _list_background_children(conversation)
    if not any(child.id == child_id for child in children):
        raise ToolError(f"There is no background sub-agent {child_id!r}. List them with status.")
    was_running = await conversation.agent.conversation(child_id).abort()
    return "Stopped." if was_running else "It had finished."
