"""The placement of sections in requests, and its effect on the prompt cache."""

import contextlib
import copy
import random
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import pytest

from tests.support import assert_valid_request, create_root, create_scripted_chat
from viewfinder import (
    Agent,
    Ephemeral,
    Grounding,
    Message,
    ModelError,
    Reasoning,
    Replay,
    Reply,
    Section,
    System,
    Text,
    Timeline,
    component,
    tool,
    use_state,
    use_tick,
)
from viewfinder.stores import SQLiteStore
from viewfinder.testing import ScriptedModel, assert_prefix_kept, call, fresh_size

ping = tool(lambda: "pong", name="ping")


def create_mutable_root(nodes):
    """Return a root that renders the current items of the list `nodes`."""
    return create_root(lambda: [System("Rules."), ping, *nodes])


async def test_a_changed_section_is_appended_before_the_user_input():
    nodes = [Section("old", id="s")]
    chat, model = create_scripted_chat(create_mutable_root(nodes), "One.", "Two.")
    await chat.send("First")
    nodes[0] = Section("new", id="s")
    await chat.send("Second")
    assert_prefix_kept(model.requests)
    assert [message.text for message in model.requests[1].messages] == [
        '<context id="s">\nold\n</context>',
        "First",
        "One.",
        '<context id="s" replaces="earlier">\nnew\n</context>',
        "Second",
    ]


@pytest.mark.parametrize("after", [[], [Section("new", id="s", exact=True)]])
async def test_an_unmounted_or_exact_section_leaves_no_old_text(after):
    nodes = [Section("old 1", id="s")]
    chat, model = create_scripted_chat(create_mutable_root(nodes), "OK.", "OK.", "OK.")
    for change in [[Section("old 2", id="s")], after, []]:
        await chat.send("Go.")
        nodes[:] = change
    assert "old" not in model.requests[2].text


async def test_a_large_section_that_collapses_frees_its_tokens():
    nodes = [Section("chapter " * 2000, id="manual")]
    chat, model = create_scripted_chat(create_mutable_root(nodes), "OK.", "OK.")
    await chat.send("Open.")
    nodes[0] = Section("(closed)", id="manual")
    await chat.send("Close.")
    assert "chapter" not in model.requests[1].text


async def test_an_ephemeral_preserves_the_prefix_and_is_removed_after_its_run():
    def Hints():
        tick = use_tick().number
        runs = use_state("runs", 0).value
        return [ping, Grounding("Fixed."), tick < 3 and Ephemeral(f"Hint {runs}.", id="hint")]

    chat, model = create_scripted_chat(create_root(Hints), call("ping"), call("ping"), "OK.", "OK.")
    await chat.send("First")
    assert_prefix_kept(model.requests)
    assert 'id="hint" withdrawn' in model.requests[2].messages[-1].text
    await chat.set_state("runs", 1)
    await chat.send("Second")
    last = model.requests[3]
    assert "Fixed." in last.messages[0].text
    assert "Hint 1." in last.messages[-2].text
    assert "Hint 0." not in last.text
    assert "withdrawn" not in last.text
    assert all("Hint" not in message.text for message in await chat.messages())


async def test_reasoning_is_marked_stale_once_its_prefix_changes():
    class ReasoningModel(ScriptedModel):
        async def complete(self, request, emit):
            self.requests.append(request)
            parts = (Reasoning("", {"signature": "s"}), Text("OK."))
            return Reply(Message("assistant", parts, origin="test"))

    nodes = []
    model = ReasoningModel()
    chat = Agent(create_mutable_root(nodes), model=model).conversation()
    for change in [[], [Section("a", id="s")], [], [], [System("More.")]]:
        nodes[:] = change
        await chat.send("Go.")
    stale = [
        [message.stale for message in request.messages if message.role == "assistant"]
        for request in model.requests
    ]
    assert stale[2:] == [[False, True], [False, True, False], [True] * 4]


@pytest.mark.parametrize(("runs", "ticks"), [(40, 1), (40, 2), (2, 40)])
@pytest.mark.parametrize(("section", "result"), [(20, 20), (200, 50), (50, 200), (2000, 300)])
async def test_a_section_that_always_changes_costs_little_more_than_appending(
    runs, ticks, section, result
):
    def ChangingSection():
        work = tool(lambda: "r" * result, name="work")
        return [System("s" * 1000), Section(f"{len(model.requests)}" + "x" * section, id="s"), work]

    chat, model = create_scripted_chat(
        create_root(ChangingSection), *[*[call("work")] * (ticks - 1), "a" * result] * runs
    )
    for _ in range(runs):
        await chat.send("Go on.")
    versions = [
        [message for message in request.messages if message.role == "context"][-1]
        for request in model.requests
    ]
    history = [message for message in model.requests[-1].messages if message.role != "context"]
    append_only_request = copy.replace(model.requests[-1], messages=versions + history)
    assert fresh_size(model.requests) <= 1.5 * fresh_size([append_only_request])


@dataclass
class TreeContent:
    """What a `RandomTree` renders at one tick."""

    run_index: int = 0
    system: str = "Rules."
    tools: tuple = (ping,)
    hidden_text: str = "nothing"
    sections: frozendict = frozendict()


class RandomTree:
    """A tree and a model that change at random. `calls` has each request and what was rendered."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        kinds = ["plain", "plain", "exact", "ephemeral", "start"]
        self.kinds = {f"s{index}": self.random.choice(kinds) for index in range(5)}
        self.limits = self.random.choice([{}, {}, {"max_tokens": 300}, {"limit": 6}])
        self.content = TreeContent()
        self.calls = []

    def render_nodes(self):
        content = self.content
        sections = [self.create_section(id, text) for id, text in content.sections.items()]
        timeline = Timeline(
            filter=lambda message: content.hidden_text not in message.text, **self.limits
        )
        return [content.system, content.tools, sections, timeline]

    def create_section(self, id, text):
        kind = self.kinds[id]
        if kind in ("ephemeral", "start"):
            return Ephemeral(text, id=id, position="start" if kind == "start" else "end")
        return Section(text, id=id, exact=kind == "exact")

    def change_content(self):
        content = self.content
        version = len(self.calls)
        sections = dict(content.sections)
        for id in self.random.sample(sorted(self.kinds), self.random.randint(0, 2)):
            sections[id] = f"<{id} v{version}>" + "x" * self.random.choice([0, 50, 2000])
            if self.random.random() < 0.25:
                del sections[id]
        content.sections = frozendict(sections)
        if self.random.random() < 0.05:
            content.system = f"Rules {version}."
        if self.random.random() < 0.05:
            content.tools = self.random.choice([(), (ping,)])
        if self.random.random() < 0.05:
            content.hidden_text = f"<answer {self.random.randrange(version + 1)}>"

    def answer_request(self, request):
        self.calls.append((request, copy.copy(self.content)))
        self.change_content()
        sample = self.random.random()
        if sample < 0.05:
            raise ModelError("down")
        if sample < 0.6:
            return [call("ping")] * self.random.randint(1, 2)
        return f"<answer {len(self.calls)}>"

    async def run_conversation(self, store):
        root = component(self.render_nodes)
        for run_index in range(12):
            self.content.run_index = run_index
            self.change_content()
            if run_index == 0 or self.random.random() < 0.3:  # A restart.
                agent = Agent(root, model=ScriptedModel(*[self.answer_request] * 500), store=store)
            with contextlib.suppress(ModelError):
                await agent.conversation("c").send(f"Question {run_index}")


def assert_section_versions(request, id, kind, content, run_texts):
    """Check the versions of one section. `run_texts` has the texts that this run has rendered."""
    versions = [
        message.text
        for message in request.messages
        if message.role == "context" and message.name == id
    ]
    if id in content.sections:
        assert content.sections[id] in versions[-1]
        assert all("replaces" in text or "withdrawn" in text for text in versions[1:])
        assert kind != "exact" or len(versions) == 1
    elif kind in ("plain", "exact"):
        assert not versions
    else:
        assert not versions or "withdrawn" in versions[-1]
    if kind in ("ephemeral", "start"):
        assert all("withdrawn" in text or text.split("\n")[1] in run_texts for text in versions)


@pytest.mark.parametrize("seed", range(60))
async def test_the_layout_invariants_hold_for_random_trees(seed, tmp_path):
    tree = RandomTree(seed)
    store = SQLiteStore(tmp_path / "log.db") if seed % 6 == 0 else Agent().store
    await tree.run_conversation(store)
    await store.aclose()

    texts_by_run = defaultdict(set)
    for request, content in tree.calls:
        assert_valid_request(request)
        assert request.system == content.system
        assert list(request.tools) == [tool.spec for tool in content.tools]
        assert content.hidden_text not in request.text
        run_texts = texts_by_run[content.run_index]
        run_texts.update(content.sections.values())
        for id, kind in tree.kinds.items():
            assert_section_versions(request, id, kind, content, run_texts)

    for (previous_request, previous_content), (request, content) in pairwise(tree.calls):
        if previous_content == content and not tree.limits:
            kept = [message for message in previous_request.messages if message in request.messages]
            assert request.messages[: len(kept)] == kept

    replay = Replay("c")
    log = await store.read("c")
    logged = [replay.view().request for event in replay.play(log) if event.type == "prompted"]
    assert logged == [request for request, _ in tree.calls]
