"""A long manual that costs few tokens: the model opens the chapter that it needs, for one run."""

from viewfinder import Agent, Section, System, Timeline, component
from viewfinder.kit import Knobs, use_knob

CHAPTERS = {
    "descaling": "Fill the tank with one part vinegar to two of water. Hold BREW for 5 seconds.",
    "milk": "Purge the wand, then froth with its tip just under the surface until 60 °C.",
    "warranty": "Two years from purchase. Damage from limescale is not covered.",
}


@component
def Chapter(name: str, text: str):
    is_open = use_knob(name, False, momentary=True, inline=True)
    closed_text = f'Closed. To read it, call set_knob with name "{name}" and value true.'
    return Section(text if is_open.value else closed_text, id=name, title=f"Chapter: {name}")


@component
def Manual():
    return [
        System("You answer questions about a coffee machine, from its manual alone."),
        [Chapter(name, text, key=name) for name, text in CHAPTERS.items()],
        Knobs(),
        Timeline(),
    ]


agent = Agent(Manual, model="local")
