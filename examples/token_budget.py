"""A custom hook that warns the model as a run uses up its tokens, and then stops the run."""

from viewfinder import Agent, Ephemeral, TickEnd, Timeline, component, on_tick_end, use_tick


def use_token_budget(max_tokens: int):
    @on_tick_end
    def stop_if_over_budget(tick: TickEnd):
        if tick.continues and tick.usage.total_tokens > max_tokens:
            tick.stop("budget")

    is_near_limit = use_tick().usage.total_tokens > max_tokens * 0.7
    return is_near_limit and Ephemeral("You are nearly out of tokens. Answer now.", id="budget")


def look_up(topic: str) -> str:
    """Read about a topic."""
    return f"There is more to learn about {topic}."


@component
def Researcher():
    return [look_up, use_token_budget(2000), Timeline()]


agent = Agent(Researcher, model="local")
