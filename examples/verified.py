"""A verification gate: after saving a slogan, the model cannot finish until it is short enough."""

from viewfinder import Agent, Section, System, Timeline, component, use_state
from viewfinder.kit import gate, use_gate


@component
def Copywriter():
    slogan = use_state("slogan", "")

    def save_slogan(text: str) -> str:
        """Save the slogan."""
        slogan.set(text)
        return "Saved."

    def check_length() -> bool | str:
        word_count = len(slogan.value.split())
        return word_count <= 5 or f"It has {word_count} words."

    length_gate = gate(
        "Save a slogan of at most five words.",
        when=lambda tick: "save_slogan" in tick.tools,
        verify=check_length,
    )
    return [
        System("You write slogans, and save the best one."),
        Section(slogan.value, id="slogan"),
        save_slogan,
        use_gate("short", length_gate).element,
        Timeline(),
    ]


agent = Agent(Copywriter, model="local")
