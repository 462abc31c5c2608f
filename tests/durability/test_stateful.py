"""Random sequences of every operation, by two tenants, on two agents that also shut down."""

import asyncio
import contextlib
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings, strategies
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.durability.shops import (
    INPUT_KINDS,
    TENANTS,
    Journal,
    assert_is_deleted,
    assert_is_finished,
    assert_journal_is_clean,
    assert_log_is_consistent,
    create_agent,
)
from tests.stores.postgres import postgres_url  # noqa: F401
from tests.waiting import yield_to_event_loop
from viewfinder import (
    ConversationDeletedError,
    TenantMismatchError,
    UsageError,
    WaitClosedError,
)
from viewfinder.stores import MemoryStore, open_store

AGENT_INDEXES = strategies.integers(0, 1)
TENANT_NAMES = strategies.sampled_from(TENANTS)
KINDS = strategies.sampled_from(INPUT_KINDS)
EXAMPLE_COUNTS = {"memory": 120, "sqlite": 25, "postgres": 12}
NUMBERS = itertools.count()


class ShopMachine(RuleBasedStateMachine):
    """Each tenant's customer, `ana`, has one conversation, and starts another after deleting it."""

    def __init__(self, store):
        super().__init__()
        self.runner = asyncio.Runner()
        self.directory = Path(tempfile.mkdtemp())
        self.journal = Journal(self.directory / "journal")
        self.store = store
        self.agents = [create_agent(store, self.journal) for _ in range(2)]
        self.conversation_ids = {}
        self.acknowledged_texts = {}
        self.deleted_ids = []
        for tenant in TENANTS:
            self.start_conversation(tenant)

    def start_conversation(self, tenant):
        self.conversation_ids[tenant] = f"chat-{next(NUMBERS)}"
        self.acknowledged_texts[tenant] = []
        self.run_operation(0, tenant, lambda chat: chat.create())

    def open_chat(self, agent_index, tenant):
        agent = self.agents[agent_index]
        return agent.conversation(self.conversation_ids[tenant], owner="ana", tenant=tenant)

    def run_operation(self, agent_index, tenant, operation):
        """Run the event loop until `operation(chat)` completes, and return its result."""

        async def call_operation():
            async with asyncio.timeout(60):
                return await operation(self.open_chat(agent_index, tenant))

        return self.runner.run(call_operation())

    @rule(
        agent_index=AGENT_INDEXES,
        tenant=TENANT_NAMES,
        method=strategies.sampled_from(["send", "send", "send", "steer", "follow_up", "inject"]),
        kind=KINDS,
    )
    def submit_input(self, agent_index, tenant, method, kind):
        text = f"{kind} {tenant} {next(NUMBERS)}"
        if method == "send":
            self.run_operation(agent_index, tenant, lambda chat: chat.send(text).accepted())
        else:
            self.run_operation(agent_index, tenant, lambda chat: getattr(chat, method)(text))
        self.acknowledged_texts[tenant].append(text)

    @rule(
        agent_index=AGENT_INDEXES,
        tenant=TENANT_NAMES,
        kind=strategies.sampled_from(["refund", "delegate"]),
    )
    def ask_for_news_during_an_approval(self, agent_index, tenant, kind):
        self.submit_input(agent_index, tenant, "send", kind)
        self.run_operation(agent_index, tenant, lambda chat: chat.wait_for_idle())
        self.submit_input(1 - agent_index, tenant, "send", "chat")

    @rule(iteration_count=strategies.integers(1, 30))
    def advance_event_loop(self, iteration_count):
        for _ in range(iteration_count):
            self.runner.run(yield_to_event_loop())

    @rule(agent_index=AGENT_INDEXES, tenant=TENANT_NAMES, marker=strategies.booleans())
    def abort_run(self, agent_index, tenant, marker):
        self.run_operation(agent_index, tenant, lambda chat: chat.abort(marker=marker))

    @rule(
        agent_index=AGENT_INDEXES,
        tenant=TENANT_NAMES,
        wait_index=strategies.sampled_from([0, -1]),
        approve=strategies.booleans(),
    )
    def answer_wait(self, agent_index, tenant, wait_index, approve):
        async def answer_listed_wait(chat):
            if waits := await chat.pending():
                await chat.answer(waits[wait_index].id, approve=approve).accepted()

        with contextlib.suppress(WaitClosedError):
            self.run_operation(agent_index, tenant, answer_listed_wait)

    @rule(agent_index=AGENT_INDEXES, tenant=TENANT_NAMES)
    def compact_history(self, agent_index, tenant):
        with contextlib.suppress(UsageError):  # The conversation is waiting.
            self.run_operation(agent_index, tenant, lambda chat: chat.compact())

    @rule(agent_index=AGENT_INDEXES, tenant=TENANT_NAMES)
    def fork_conversation(self, agent_index, tenant):
        async def check_fork(chat):
            fork = await chat.fork()
            info = await fork.info()
            assert (info.status, info.pending, info.tenant) == ("idle", (), tenant)
            await fork.delete()

        self.run_operation(agent_index, tenant, check_fork)

    @rule(agent_index=AGENT_INDEXES, grace=strategies.sampled_from([0, 3]))
    def shut_down_agent(self, agent_index, grace):
        self.runner.run(self.agents[agent_index].aclose(grace=grace))
        self.agents[agent_index] = create_agent(self.store, self.journal)

    @rule(
        agent_index=AGENT_INDEXES,
        tenant=TENANT_NAMES,
        kind=KINDS,
        iteration_count=strategies.integers(0, 12),
    )
    def delete_during_a_send(self, agent_index, tenant, kind, iteration_count):
        async def race_operations(chat):
            sender = self.open_chat(1 - agent_index, tenant).pin(await chat.info())
            run = sender.send(f"{kind} {tenant} {next(NUMBERS)}")
            for _ in range(iteration_count):
                await yield_to_event_loop()
            await chat.delete()
            with contextlib.suppress(ConversationDeletedError):
                await run.accepted()

        self.run_operation(agent_index, tenant, race_operations)
        self.deleted_ids.append(self.conversation_ids[tenant])
        self.start_conversation(tenant)

    @rule(agent_index=AGENT_INDEXES, tenant=TENANT_NAMES)
    def look_across_tenants(self, agent_index, tenant):
        (other_tenant,) = set(TENANTS) - {tenant}

        async def check_isolation(chat):
            agent = chat.agent
            listed = [
                *await agent.conversations(tenant=tenant),
                *await agent.pending(tenant=tenant),
            ]
            assert {item.tenant for item in listed} == {tenant}
            foreign_chat = agent.conversation(chat.id, owner="ana", tenant=other_tenant)
            with pytest.raises(TenantMismatchError):
                await foreign_chat.send(f"chat {other_tenant} 0").accepted()

        self.run_operation(agent_index, tenant, check_isolation)

    @invariant()
    def assert_invariants(self):
        assert_journal_is_clean(self.journal)
        for tenant in TENANTS:
            log = self.runner.run(self.store.read(self.conversation_ids[tenant]))
            assert_log_is_consistent(log, self.acknowledged_texts[tenant])
        for conversation_id in self.deleted_ids:
            self.runner.run(assert_is_deleted(self.store, conversation_id))

    async def finish_conversation(self, chat):
        """Approve and resume until nothing is left to do."""
        while True:
            for child in await chat.children():
                if child.parent.background:  # A worker would resume it.
                    await chat.agent.conversation(child.id).wait_for_idle()
            await chat.resume()
            await chat.wait_for_idle()
            children = await chat.children()
            snapshot = await chat.snapshot()
            is_idle = all(info.status == "idle" for info in [snapshot.info, *children])
            if snapshot.info.pending:
                with contextlib.suppress(WaitClosedError):
                    await chat.answer(snapshot.info.pending[0].id, approve=True)
            elif is_idle and not snapshot.queued:
                break
        await assert_is_finished(chat, self.acknowledged_texts[snapshot.info.tenant])

    def teardown(self):
        try:
            for tenant in TENANTS:
                self.run_operation(0, tenant, self.finish_conversation)
            self.assert_invariants()
        finally:
            for agent in self.agents:
                self.runner.run(agent.aclose(grace=0))
            self.runner.close()
            shutil.rmtree(self.directory)


@pytest.mark.parametrize("store_kind", EXAMPLE_COUNTS)
def test_random_operations_keep_the_invariants(store_kind, tmp_path, request):
    if store_kind == "memory":
        store = MemoryStore()
    elif store_kind == "sqlite":
        store = open_store(tmp_path / "log.db")
    else:
        store = open_store(request.getfixturevalue("postgres_url"))
    options = settings(max_examples=EXAMPLE_COUNTS[store_kind], stateful_step_count=30)
    run_state_machine_as_test(lambda: ShopMachine(store), settings=options)
