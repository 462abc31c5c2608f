"""The subcommands `serve`, `inspect`, `worker`, `copy` and `assign-tenants`."""

import asyncio
import contextlib
import signal
from pathlib import Path

from viewfinder import Agent, UsageError, work
from viewfinder.cli.loading import load_agent
from viewfinder.cli.process import print_notice
from viewfinder.cli.storage import find_latest_store_path
from viewfinder.stores import assign_tenants, copy_store, open_store
lazy from viewfinder.gateway import serve
lazy from viewfinder.inspector import serve_inspector
lazy from viewfinder.kit.page import include_page

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


async def run_gateway(
    agent: Agent, *, host: str, port: int, token: str | None, share: bool
) -> None:
    """Serve `agent`, with a worker, until SIGINT or SIGTERM.

    Args:
        agent: The agent, which is closed afterwards.
        host: The address to listen on.
        port: The port to listen on, or 0 for a free one.
        token: The bearer token, or None to generate one.
        share: Whether clients receive reasoning, and the arguments and results of tools.
    """
    print_notice(f"Serving {agent.name} from {agent.store!r}. Press Ctrl+C to stop.")
    async with agent:
        await serve(
            agent,
            host=host,
            port=port,
            token=token,
            on_ready=_print_url,
            share_tools=share,
            share_reasoning=share,
        )


def resolve_inspector_source(target: str | None, store: str | None) -> Agent | str:
    """Return the agent that `target` names, or the path or URL of a store.

    Without `target`, return `store`, or else the default store that was modified last.
    """
    if target is None:
        return store or str(find_latest_store_path())
    if _is_store_location(target):
        return target
    return load_agent(target, store=store)


def _is_store_location(target: str) -> bool:
    if "://" in target:
        return True
    path = Path(target)
    if path.is_file():
        return path.suffix.lower() != ".py"
    return path.suffix in _SQLITE_SUFFIXES


async def run_inspector(source: Agent | str, *, port: int, tenant: str | None) -> None:
    """Serve the inspector for `source` on `port`, until SIGINT or SIGTERM.

    With `tenant`, it shows only that tenant's conversations.
    """
    store = source.store if isinstance(source, Agent) else open_store(source)

    def print_startup_message(url: str) -> None:
        print_notice(f"Inspecting {store!r}. Press Ctrl+C to stop.")
        _print_url(url)

    async with store:
        await serve_inspector(source, port=port, tenant=tenant, ready=print_startup_message)


async def run_worker(agents: list[Agent], *, grace_period: float) -> None:
    """Execute the runs of `agents` until SIGINT or SIGTERM, and then release their leases.

    At shutdown, a running tool has `grace_period` seconds to finish.
    """
    async with contextlib.AsyncExitStack() as stack:
        for agent in agents:
            include_page(agent)  # A gateway does this too, and both must render the same tree.
            await stack.enter_async_context(agent)
            await agent.conversations(limit=1)  # Fail now if the store is invalid.
        worker_task = asyncio.create_task(work(*agents, grace=grace_period))
        with contextlib.suppress(NotImplementedError):  # Windows has no loop signal handlers.
            for signal_number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(signal_number, worker_task.cancel)
        for agent in agents:
            print_notice(f"Working for {agent.name} on {agent.store!r}.")
        with contextlib.suppress(asyncio.CancelledError):
            await worker_task


async def copy_conversations(source: str, target: str) -> None:
    """Copy the store at `source` into the store at `target`, and print the counts."""
    async with open_store(source) as source_store, open_store(target) as target_store:
        counts = await copy_store(source_store, target_store)
    print(
        f"Copied {counts.conversations:,} conversation(s) and {counts.events:,} event(s) to "
        f"{target_store!r}. {counts.skipped:,} were there already."
    )


async def assign_stored_tenants(location: str, prop: str) -> None:
    """Give the conversations at `location` the tenant in `props[prop]`, and print the counts.

    Raises:
        UsageError: No conversation has a tenant afterwards, so `prop` is probably misspelled.
    """
    async with open_store(location) as store:
        counts = await assign_tenants(store, prop)
    if counts.unassigned and not (counts.assigned or counts.skipped):
        raise UsageError(f"No conversation in {store!r} has the prop {prop!r}. Check --prop.")
    print(
        f"Assigned a tenant to {counts.assigned:,} conversation(s). {counts.skipped:,} had one "
        f"already, and {counts.unassigned:,} have none."
    )


def _print_url(url: str) -> None:
    print(url, flush=True)
