"""The `chat` subcommand: an interactive conversation, in the full-screen app or in plain lines."""

import os
from collections.abc import Callable
from contextlib import aclosing
from typing import Any
lazy from multiprocessing import get_all_start_methods, get_start_method, resource_tracker

lazy from textual.app import App

from viewfinder import UsageError
from viewfinder.cli.loading import load_agent, load_object
from viewfinder.cli.process import (
    STDERR_FD,
    STDIN_FD,
    STDOUT_FD,
    ExitCode,
    are_terminals,
    reserve_stdout,
)
from viewfinder.cli.selection import ConversationSelector
from viewfinder.tui import AnyAgent, AnyConversation, Lines
lazy from viewfinder.client import RemoteAgent
lazy from viewfinder.tui import ChatApp

type AppFactory = Callable[[AnyAgent, AnyConversation], App[Any]]


def load_chat_agent(
    *,
    file: str | None,
    model: str | None,
    store: str | None,
    url: str | None,
    token: str | None,
    agent_name: str | None,
) -> AnyAgent:
    """Return the local agent in `file`, or a client for `agent_name` on the gateway at `url`.

    Raises:
        UsageError: Neither `file` nor `url` is given, or local and remote options are mixed.
    """
    if file and not (url or agent_name):
        return load_agent(file, model=model, store=store)
    if url and not (file or model or store):
        # A token in `url` takes precedence, because `token` may come from the environment.
        return RemoteAgent(url, token=None if "token=" in url else token, agent=agent_name)
    raise UsageError("Pass either a FILE (with --model, --store) or --url (with --agent).")


def select_app_class(ui: str | None, *, plain: bool) -> AppFactory | None:
    """Return the class that `ui` names, by default `ChatApp`, or None for the plain line mode.

    The line mode is used with `plain`, or if the terminal cannot run a full-screen app.

    Raises:
        UsageError: `ui` does not name a subclass of Textual's `App`.
    """
    if plain or not are_terminals(STDIN_FD, STDOUT_FD, STDERR_FD) or os.getenv("TERM") == "dumb":
        return None
    if ui is None:
        return ChatApp
    app_class = load_object(ui, default_name="app")
    if not (isinstance(app_class, type) and issubclass(app_class, App)):
        raise UsageError(f"--ui takes a subclass of Textual's App, and {ui} is not one.")
    return app_class


async def run_chat(
    agent: AnyAgent, selector: ConversationSelector, create_app: AppFactory | None
) -> ExitCode:
    """Chat with `agent` until the user quits, and return the exit code.

    Args:
        agent: The agent, which is closed afterwards.
        selector: Selects the conversation to open.
        create_app: Creates the full-screen app. None selects the plain line mode.
    """
    async with aclosing(agent):
        # Report an invalid store, URL or token before the app takes over the screen.
        await agent.conversations(limit=1)
        conversation = await selector.select_conversation(agent)
        if create_app is None:
            status = await Lines(reserve_stdout()).converse(conversation)
            return ExitCode.from_status(status)
        _start_resource_tracker()
        app = create_app(agent, conversation)
        await app.run_async()
    return ExitCode.FAILED if app.return_code else ExitCode.DONE


def _start_resource_tracker() -> None:
    """Start multiprocessing's resource tracker, if the start method uses one.

    The progress bar of a model download needs the tracker. It cannot start while Textual runs,
    because `sys.stderr` then has no file descriptor.
    """
    start_method = get_start_method(allow_none=True) or get_all_start_methods()[0]
    if os.name == "posix" and start_method != "fork":
        resource_tracker.ensure_running()
