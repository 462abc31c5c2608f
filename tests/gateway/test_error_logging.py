"""The error of a failed run reaches the `viewfinder` logger once, with its traceback."""

import gc

import pytest

from viewfinder import Agent, ModelError, Timeline, component
from viewfinder.stores import MemoryStore


def raise_error(*_):
    raise KeyError("column_" + "missing")


def raise_model_error(request):
    raise ModelError("column_" + "missing")


@component
def BrokenRoot():
    return [raise_error(), Timeline()]


@pytest.mark.parametrize(
    "options", [{"root": BrokenRoot}, {"deps": raise_error}, {"model": raise_model_error}]
)
@pytest.mark.parametrize("message_count", [1, 3])
async def test_each_failed_run_is_logged_once(start_gateway, model, caplog, options, message_count):
    agent = Agent(**{"model": model, **options}, store=MemoryStore())
    ana = await start_gateway(agent)
    chat_path = await ana.create_conversation()
    for _ in range(message_count):
        await ana.send_message(chat_path, "Hi")
    view = await ana.wait_for_idle(chat_path)
    gc.collect()  # asyncio reports an unretrieved exception when its task is collected.
    records = [record for record in caplog.records if record.levelname == "ERROR"]
    assert [record.name for record in records] == ["viewfinder"] * message_count
    assert "column_missing" in caplog.text
    assert ", in raise_" in caplog.text
    assert "column_missing" not in str(view)
