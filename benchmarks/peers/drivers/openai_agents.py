from types import SimpleNamespace

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)

from . import SYSTEM_PROMPT, create_openai_client

REQUIRES = ["openai-agents==0.30.0", "openai[aiohttp]==3.77.0"]

set_tracing_disabled(True)


class Driver:
    def __init__(self, base_url):
        self.client = create_openai_client(base_url)
        self.sessions = []

    def create_agent(self, model, tools):
        return Agent(
            name="bench",
            instructions=SYSTEM_PROMPT,
            model=OpenAIChatCompletionsModel(model, self.client),
            model_settings=ModelSettings(include_usage=True),
            tools=[function_tool(tool) for tool in tools],
        )

    def create_conversation(self, agent, history):
        items = [{"role": role, "content": text} for role, text in history]
        return SimpleNamespace(agent=agent, items=items, session=None)

    async def run_turn(self, conversation, prompt, on_text):
        session = conversation.session
        items = [*conversation.items, {"role": "user", "content": prompt}]
        result = Runner.run_streamed(conversation.agent, items, session=session, max_turns=1000)
        async for event in result.stream_events():
            is_raw = event.type == "raw_response_event"
            if is_raw and event.data.type == "response.output_text.delta":
                on_text(event.data.delta)
        if session is None:
            conversation.items = result.to_input_list()

    async def open_durable_conversation(self, model, tools, path):
        self.sessions.append(SQLiteSession("bench", path))
        return SimpleNamespace(
            agent=self.create_agent(model, tools), items=[], session=self.sessions[-1]
        )

    async def count_stored_results(self, conversation):
        items = await conversation.session.get_items()
        return sum(item.get("type") == "function_call_output" for item in items)

    async def aclose(self):
        await self.client.close()
        for session in self.sessions:
            session.close()
