"""What the layout saves on the real local model, by llama.cpp's own count of evaluated tokens.

One agent keeps a to-do list that changes on every turn. With the list in a Section, the layout
appends each change. With it at the top of the system prompt, each change rewrites the prompt.
"""

import asyncio
import subprocess
import sys

from viewfinder import Agent, Section, System, Timeline, component, tool, use_state

ITEMS = [
    "milk",
    "eggs",
    "bread",
    "apples",
    "rice",
    "coffee",
    "soap",
    "butter",
    "onions",
    "cheese",
    "pasta",
    "tea",
    "salt",
    "lemons",
    "yogurt",
    "honey",
    "flour",
    "carrots",
    "beans",
    "olives",
]
RULES = """
    You keep the user's to-do list. When the user asks for something to be added, call add_todo
    once with just that item, then confirm in one short sentence. Never add an item that the user
    did not ask for, and never repeat an item that is already on the list. If the user asks what is
    on the list, read it back in order. Be polite and brief, and do not offer other help.
"""


@component
def Planner(in_system_prompt):
    todos = use_state("todos", [], type=list[str])

    @tool
    def add_todo(text: str) -> str:
        """Add an item to the list."""
        todos.set([*todos.value, text])
        return "Added."

    section = Section(todos.value, id="todos", title="The list")
    return [System(section) if in_system_prompt else section, System(RULES), add_todo, Timeline()]


async def measure_variant(variant):
    evaluated_tokens = 0
    correct_count = 0
    async with Agent(Planner(variant == "system"), model="local", max_ticks=4) as agent:
        chat = agent.conversation()
        for item in ITEMS:
            run = chat.send(f"Add {item} to my list.")
            calls = [event.arguments async for event in run if event.type == "tool_started"]
            usage = (await run).usage
            evaluated_tokens += usage.input_tokens - usage.cache_read_tokens
            correct_count += [call["text"].lower() for call in calls] == [item]
    print(evaluated_tokens, correct_count)


def main():
    token_counts = {}
    for variant in ("section", "system"):  # Separate processes, so that they share no cache.
        output = subprocess.check_output([sys.executable, __file__, variant], text=True)
        token_counts[variant], correct_count = map(int, output.split())
        print(
            f"{variant:8} {token_counts[variant]:6} tokens evaluated, "
            f"{correct_count} of {len(ITEMS)} calls correct"
        )
    print(f"{token_counts['system'] / token_counts['section']:.1f} times fewer")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        asyncio.run(measure_variant(sys.argv[1]))
    else:
        main()
