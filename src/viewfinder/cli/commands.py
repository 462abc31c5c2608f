"""Declares the subcommands and their options. Each docstring is the subcommand's help text."""

from typing import Annotated

from typer import Argument, Option, Typer

from viewfinder.cli.chat import load_chat_agent, run_chat, select_app_class
from viewfinder.cli.loading import load_agent
from viewfinder.cli.process import CommandCoroutine, run_command_and_exit
from viewfinder.cli.run import RunCommand, build_resume_command, execute_run, parse_answer_options
from viewfinder.cli.selection import ConversationSelector
from viewfinder.cli.services import (
    assign_stored_tenants,
    copy_conversations,
    resolve_inspector_source,
    run_gateway,
    run_inspector,
    run_worker,
)
from viewfinder.cli.stdin import prepend_piped_text
lazy from viewfinder.cli.render import print_request

app = Typer(
    help="Run, serve and inspect agents. FILE defines `agent`, or is file.py:name or module:name.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_STORE_HELP = "A SQLite path or a postgresql:// URL."

# Typer does not resolve `type` aliases, so these are plain assignments.
FileArgument = Annotated[
    str, Argument(metavar="FILE", help="file.py, file.py:name or module:name.")
]
ModelOption = Annotated[
    str | None, Option("--model", "-m", help="Use this model, as in openai:gpt-5.")
]
StoreOption = Annotated[str | None, Option("--store", help=_STORE_HELP)]
PortOption = Annotated[int, Option("--port", min=0, max=65535, help="0 selects a free port.")]
TokenOption = Annotated[
    str | None, Option("--token", envvar="VIEWFINDER_TOKEN", help="The bearer token.")
]
ConversationOption = Annotated[
    str | None, Option("--conversation", metavar="ID", help="Continue this conversation.")
]
ContinueOption = Annotated[
    bool, Option("--continue", "-c", help="Continue the latest conversation.")
]
TenantOption = Annotated[
    str | None, Option("--tenant", help="Use only this tenant's conversations.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object.")]


@app.command("run")
def handle_run(
    file: FileArgument,
    prompt: Annotated[
        str | None, Argument(metavar="PROMPT", help="The message to send. - reads stdin.")
    ] = None,
    model: ModelOption = None,
    store: StoreOption = None,
    conversation_id: ConversationOption = None,
    use_latest: ContinueOption = False,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    approve_all: Annotated[
        bool, Option("--yes", "-y", help="Approve every call of this run.")
    ] = False,
    approve: Annotated[bool, Option("--approve", help="Approve the pending calls.")] = False,
    reject: Annotated[bool, Option("--reject", help="Reject the pending calls.")] = False,
    reason: Annotated[
        str | None, Option(help="The reason for --reject, which the model reads.")
    ] = None,
    answer_text: Annotated[
        str | None, Option("--answer", help="Answer the pending question.")
    ] = None,
) -> None:
    """Send one prompt and stream the answer. Piped text is inserted before the prompt."""

    def prepare_command() -> CommandCoroutine:
        answer = parse_answer_options(
            approve=approve, reject=reject, reason=reason, answer_text=answer_text
        )
        agent = load_agent(file, model=model, store=store)
        message = prompt if answer else prepend_piped_text(prompt)
        command = RunCommand(
            selector=ConversationSelector(conversation_id, use_latest, tenant),
            prompt=message or "",
            answer=answer,
            approve_all=approve_all,
            as_json=as_json,
            resume_command=build_resume_command(file, model=model, store=store),
        )
        return execute_run(agent, command)

    run_command_and_exit(prepare_command)


@app.command("chat")
def handle_chat(
    file: Annotated[str | None, Argument(metavar="FILE", help="Omit it with --url.")] = None,
    model: ModelOption = None,
    store: StoreOption = None,
    conversation_id: ConversationOption = None,
    use_latest: ContinueOption = False,
    tenant: TenantOption = None,
    url: Annotated[str | None, Option(help="A gateway, or the URL that `serve` prints.")] = None,
    token: TokenOption = None,
    agent_name: Annotated[
        str | None, Option("--agent", help="The name of one of the gateway's agents.")
    ] = None,
    ui: Annotated[str | None, Option(metavar="FILE:NAME", help="Your own Textual app.")] = None,
    plain: Annotated[bool, Option("--plain", help="Use plain lines, even in a terminal.")] = False,
) -> None:
    """Chat with an agent: full screen in a terminal, and in plain lines elsewhere."""

    def prepare_command() -> CommandCoroutine:
        agent = load_chat_agent(
            file=file, model=model, store=store, url=url, token=token, agent_name=agent_name
        )
        selector = ConversationSelector(conversation_id, use_latest, tenant)
        return run_chat(agent, selector, select_app_class(ui, plain=plain))

    run_command_and_exit(prepare_command)


@app.command("render")
def handle_render(
    file: FileArgument,
    prompt: Annotated[str, Argument(metavar="PROMPT", help="The user's next message.")] = "",
    model: ModelOption = None,
    store: StoreOption = None,
    conversation_id: ConversationOption = None,
    use_latest: ContinueOption = False,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the request that the tree renders. It shows tokens by component, and calls no model."""

    def prepare_command() -> CommandCoroutine:
        agent = load_agent(file, model=model, store=store)
        selector = ConversationSelector(conversation_id, use_latest, tenant)
        return print_request(agent, selector, prompt, as_json=as_json)

    run_command_and_exit(prepare_command)


@app.command("serve")
def handle_serve(
    file: FileArgument,
    port: PortOption = 8000,
    token: TokenOption = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    share: Annotated[
        bool,
        Option("--share", help="Show clients the reasoning, and tools' arguments and results."),
    ] = False,
    model: ModelOption = None,
    store: StoreOption = None,
) -> None:
    """Serve an agent, with a chat page. Without --token, a random token is generated."""

    def prepare_command() -> CommandCoroutine:
        agent = load_agent(file, model=model, store=store)
        return run_gateway(agent, host=host, port=port, token=token, share=share)

    run_command_and_exit(prepare_command)


@app.command("inspect")
def handle_inspect(
    target: Annotated[
        str | None, Argument(metavar="SOURCE", help="A FILE, a SQLite path or a postgresql:// URL.")
    ] = None,
    port: PortOption = 0,
    store: StoreOption = None,
    tenant: TenantOption = None,
) -> None:
    """See what the model saw, in a web page. By default, for the most recently used FILE."""
    run_command_and_exit(
        lambda: run_inspector(resolve_inspector_source(target, store), port=port, tenant=tenant)
    )


@app.command("worker")
def handle_worker(
    files: Annotated[list[str], Argument(metavar="FILE", help="One for each agent.")],
    model: ModelOption = None,
    store: StoreOption = None,
    grace_period: Annotated[
        float, Option("--grace", min=0, help="Seconds that a running tool gets on shutdown.")
    ] = 3.0,
) -> None:
    """Run a store's conversations, with no gateway. On SIGTERM it releases them to others."""

    def prepare_command() -> CommandCoroutine:
        agents = [load_agent(file, model=model, store=store) for file in files]
        return run_worker(agents, grace_period=grace_period)

    run_command_and_exit(prepare_command)


@app.command("copy")
def handle_copy(
    source: Annotated[str, Argument(metavar="SOURCE", help=_STORE_HELP)],
    target: Annotated[str, Argument(metavar="TARGET", help=_STORE_HELP)],
) -> None:
    """Copy one store into another. A repeated copy adds only what is new."""
    run_command_and_exit(lambda: copy_conversations(source, target))


@app.command("assign-tenants")
def handle_assign_tenants(
    store: Annotated[str, Argument(metavar="STORE", help=_STORE_HELP)],
    prop: Annotated[str, Option(metavar="KEY", help="The key of the tenant in the props.")],
) -> None:
    """Give each stored conversation that has no tenant the one in its props."""
    run_command_and_exit(lambda: assign_stored_tenants(store, prop))
