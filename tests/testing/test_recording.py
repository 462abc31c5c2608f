"""`assert_replays` and `Recording`."""

import asyncio
import itertools
import json

import pytest

from tests.page.support import build_action, open_agent_tab
from tests.waiting import wait_forever
from viewfinder import (
    Agent,
    Compaction,
    Decision,
    Event,
    Image,
    ModelError,
    Section,
    System,
    Timeline,
    ToolContext,
    UsageError,
    Wait,
    component,
    on_tick_end,
    on_tick_start,
    tool,
    use_deps,
    use_records,
    use_state,
)
from viewfinder.kit import Page
from viewfinder.testing import Recording, Say, ScriptedModel, assert_replays, call


def create_shop_agent(
    *steps, rule="Be brief.", verb="Added", approval=True, executed=None, **options
):
    """Return an agent in which each keyword argument simulates one code change."""
    executed = [] if executed is None else executed

    @component
    def Cart():
        items = use_state("cart", [], type=list[str])

        @tool
        def add_item(item: str) -> str:
            """Add an item."""
            executed.append("add_item")
            items.set([*items.value, item])
            return f"{verb} {item}."

        @tool(requires_approval=approval)
        def refund_order(order: int) -> str:
            """Refund an order."""
            executed.append("refund_order")
            return f"Refunded {order}."

        return [Section(items.value, id="cart"), add_item, refund_order]

    @component
    def Shop():
        return [System("You run a shop.", rule), Cart(), Timeline()]

    return Agent(Shop, **{"model": ScriptedModel(*steps)} | options)


@pytest.fixture
async def recording():
    agent = create_shop_agent(
        call("add_item", item="tea"), "Done.", call("refund_order", order=7), "Refunded."
    )
    chat = agent.conversation(owner="ana")
    await chat.send("Tea, please")
    result = await chat.send("Refund order 7")
    await chat.answer(result.pending[0].id, approve=True, arguments={"order": 8})
    return await Recording.of(chat)


async def get_failure_report(agent, recording, **options):
    with pytest.raises(AssertionError, match="differs from the recording") as error_info:
        await assert_replays(agent, recording, **options)
    return str(error_info.value)


async def assert_replays_own_recording(chat, **options):
    await assert_replays(chat.agent, await Recording.of(chat), **options)


async def test_unchanged_code_replays_with_no_model_tool_or_store(recording, tmp_path):
    executed = []
    agent = create_shop_agent(executed=executed, store=tmp_path / "log.db")
    await assert_replays(agent, recording)
    assert (executed, agent.model.requests, list(tmp_path.iterdir())) == ([], [], [])


async def test_a_changed_prompt_is_reported_once_with_its_component(recording):
    _, report = (await get_failure_report(create_shop_agent(rule="Be kind."), recording)).split(
        "\n\n"
    )
    title, *lines = report.split("\n")
    assert title.startswith(f"Tick 1 (run 1): system text from Shop ({__file__}:")
    assert lines == ["    You run a shop.", "  - Be brief.", "  + Be kind."]


async def test_only_the_named_tools_run(recording):
    executed = []
    await assert_replays(create_shop_agent(verb="Put in"), recording)
    report = await get_failure_report(
        create_shop_agent(verb="Put in", executed=executed), recording, run_tools=["add_item"]
    )
    assert "Tick 2 (run 1): the result of 'add_item'" in report
    assert "  - Added tea.\n  + Put in tea." in report
    assert executed == ["add_item"]
    with pytest.raises(UsageError, match="'ad', but the recording ran: add_item, refund_order"):
        await assert_replays(create_shop_agent(), recording, run_tools=["ad"])


async def test_changes_to_approvals_settings_and_endings_are_reported(recording):
    assert "refund_order no longer asks" in await get_failure_report(
        create_shop_agent(approval=False), recording
    )
    asking_agent = create_shop_agent(policy=lambda _: Decision("ask"))
    assert "add_item now asks for approval" in await get_failure_report(asking_agent, recording)
    assert "'temperature': 0.5" in await get_failure_report(
        create_shop_agent(temperature=0.5), recording
    )
    ending = "  - done (end) after 2 tick(s)\n  + stopped (max_ticks) after 1 tick(s)"
    assert ending in await get_failure_report(create_shop_agent(max_ticks=1), recording)


async def test_a_rejected_call_never_executes_in_a_replay():
    steps = [call("refund_order", order=1), "Sorry.", call("refund_order", order=2), "Fine."]
    chat = create_shop_agent(
        *steps, call("refund_order", order=3), "Yes.", call("refund_order", order=4)
    ).conversation()
    await chat.answer((await chat.send("One")).pending[0].id, approve=False, reason="Too old")
    await chat.send("Two")
    await chat.send("Never mind")
    await chat.answer((await chat.send("Three")).pending[0].id, approve=True)
    await chat.send("Four")  # It still waits.
    executed = []
    await assert_replays(
        create_shop_agent(executed=executed), await Recording.of(chat), run_tools=["refund_order"]
    )
    assert executed == ["refund_order"]


async def test_a_removed_denial_is_reported():
    chat = create_shop_agent(
        call("add_item", item="x"), "No.", policy=lambda _: Decision("deny")
    ).conversation()
    await chat.send("Add x")
    assert "add_item is no longer denied" in await get_failure_report(
        create_shop_agent(), await Recording.of(chat)
    )


async def test_a_clock_can_be_ignored_and_deps_replaced():
    minutes = itertools.count()

    @component
    def Root():
        return [System(f"Minute {next(minutes)} for {use_deps()}."), Timeline()]

    chat = Agent(Root, model=ScriptedModel("Hi."), deps=lambda _: "ana").conversation()
    await chat.send("Hi")
    recording = await Recording.of(chat)
    assert "+ Minute" in await get_failure_report(chat.agent, recording)
    await assert_replays(Agent(Root), recording, ignore=r"Minute \d+", deps="ana")


async def test_every_kind_of_input_replays():
    async def steer_and_follow_up(request):
        await chat.steer("Only one")
        await chat.follow_up("Then say bye")
        return [call("add_item", item="tea"), call("add_item", item="jam")]

    async def add_event_and_reply(request):
        await chat.add(Event("The till is open."))
        return "Bye."

    chat = create_shop_agent(
        steer_and_follow_up, "One.", add_event_and_reply, "Three.", '{"value": 3}', "Again."
    ).conversation()
    await chat.import_messages([{"role": "user", "content": "Earlier"}])
    await chat.set_state("cart", ["milk"])
    await chat.add("A note")
    await chat.send("Two things", temperature=0)
    await chat.dispatch("add_item", {"item": "salt"})
    await chat.send("How many?", schema=int)
    await chat.send("Again")
    chat.agent.model.assert_done()
    await assert_replays_own_recording(chat)


async def test_failures_and_aborts_replay():
    started = asyncio.Event()

    async def block_forever() -> str:
        """Block until cancelled."""
        started.set()
        await wait_forever()

    steps = [
        ModelError("Busy."),
        "Back.",
        lambda _: block_forever(),
        [call("block_forever"), call("block_forever")],
        "End.",
    ]
    chat = Agent(model=ScriptedModel(*steps), tools=[block_forever]).conversation()
    with pytest.raises(ModelError):
        await chat.send("One")
    await chat.resume()
    for text in ("Two", "Three"):
        run = chat.send(text)
        await started.wait()
        started.clear()
        await chat.abort()
        await run
    await chat.send("Four")
    await assert_replays_own_recording(chat)


async def test_hooks_and_rendered_events_replay():
    @component
    def Root():
        count = use_state("count", 0)
        on_tick_end(lambda tick: count.set(count.value + 1))
        on_tick_start(lambda tick: tick.stop("enough") if count.value == 3 else None)
        return [Section(count.value, id="n"), Event(f"Count {count.value}"), Timeline()]

    chat = Agent(Root, model=ScriptedModel("A.", call("x"), call("x"))).conversation()
    for text in ("One", "Two", "Three"):
        await chat.send(text)
    await assert_replays_own_recording(chat)


async def test_waits_sub_agents_and_truncated_results_come_from_the_recording():
    helper = Agent(name="helper", model=ScriptedModel("Found."))

    async def delegate_task(context: ToolContext) -> str:
        """Ask a helper."""
        return (await context.spawn(helper, "Look")).text

    def ask_user() -> Wait:
        """Ask the user."""
        return Wait()

    @tool(max_result=100)
    def read_document() -> str:
        """Return a long document."""
        return "word " * 1000

    model = ScriptedModel([call("delegate_task"), call("read_document"), call("ask_user")], "Done.")
    chat = Agent(model=model, tools=[delegate_task, ask_user, read_document]).conversation()
    await chat.answer((await chat.send("Go")).pending[0].id, value="Blue")
    await assert_replays_own_recording(chat, run_tools=["delegate_task", "ask_user"])
    (child,) = await chat.children()
    await assert_replays(helper, Recording(child.id, await chat.agent.store.read(child.id)))


async def test_compaction_replays_without_a_summariser():
    summaries = []

    async def summarize_history(messages, previous):
        summaries.append(previous)
        return f"Summary {len(summaries)}"

    steps = [*[Say("word " * 900)] * 9, ModelError("Too long.", kind="overflow"), "Fits.", "End."]
    model = ScriptedModel(*steps, context_window=6000)
    chat = Agent(model=model, compaction=Compaction(summarize=summarize_history)).conversation()
    for number in range(10):
        await chat.send(f"Go {number}")
    await chat.compact()
    await chat.send("Last")
    summary_count = len(summaries)
    await assert_replays_own_recording(chat)
    assert len(summaries) == summary_count >= 3


async def test_a_saved_recording_keeps_images_and_tolerates_a_bom_and_crlf(tmp_path):
    chat = Agent(model=ScriptedModel("A dot.")).conversation()
    await chat.send(["What is é?", Image(b"\x89PNG\r\n\x1a\n....", media_type="image/png")])
    path = tmp_path / "chat.json"
    (await Recording.of(chat)).save(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    loaded = Recording.load(path)
    assert loaded.events == await chat.log()
    (queued,) = [event for event in loaded.events if event.type == "input_queued"]
    assert queued.messages[0].media[0].blob.data.startswith(b"\x89PNG")
    await assert_replays(chat.agent, path)

    document = json.loads(path.read_bytes())
    without_first_event = document | {"events": document["events"][1:]}
    for text in ["", "[]", json.dumps(document | {"files": {}}), json.dumps(without_first_event)]:
        path.write_text(text)
        with pytest.raises(UsageError, match=r"chat\.json.*Export it again"):
            Recording.load(path)


async def test_a_recording_with_no_tick_is_rejected():
    with pytest.raises(UsageError, match="no tick"):
        await assert_replays_own_recording(Agent().conversation())


async def test_a_conversation_with_a_browser_tab_replays_without_it():
    @component
    def Root():
        return [Page(), Timeline()]

    async with open_agent_tab(call("open"), call("pay"), "Paid.", "Bye.", root=Root) as tab:
        tab.manifest["actions"] = [build_action("open")]
        await tab.send_message("Pay it")
        await tab.complete_next_call("Opened.", place="invoices", actions=[build_action("pay")])
        await tab.complete_next_call("Done.")
        await tab.wait_for_status("idle")
        tab.manifest["actions"] = []
        await tab.send_message("Bye")
        await tab.wait_for_status("idle")
        recording = await Recording.of(tab.agent.conversation(tab.conversation_id))
    await assert_replays(Agent(Root), recording)
    assert "the tool 'pay' from" in await get_failure_report(Agent(), recording)


async def test_a_record_made_during_a_model_call_is_visible_from_the_next_tick():
    @component
    def Root():
        return [System(f"{len(use_records('seen'))} seen."), Timeline()]

    async def add_record(request):
        await chat.record("seen")
        return call("nothing")

    chat = Agent(Root, model=ScriptedModel(add_record, add_record, "Done.")).conversation()
    await chat.send("Go")
    await assert_replays_own_recording(chat)


async def test_a_recorded_edit_of_long_state_does_not_depend_on_the_state_in_the_replay():
    @component
    def Root(default):
        notes = use_state("notes", default)
        on_tick_start(lambda tick: notes.set(default) if tick.number == 1 else None)

        def add_note() -> None:
            """Add a note."""
            notes.set(notes.value + "jam")

        return [
            System("Noted." if notes.value.endswith("tea jam") else "Not yet."),
            add_note,
            Timeline(),
        ]

    chat = Agent(
        Root("tea " * 500), model=ScriptedModel(*[call("add_note")] * 2, "Done.")
    ).conversation()
    await chat.set_state("notes", "")
    await chat.send("Go")
    recording = await Recording.of(chat)
    edit = next(
        event.changes["notes"] for event in recording.events if event.type == "tool_finished"
    )
    assert not isinstance(edit, str)
    await assert_replays(Agent(Root("x")), recording)
