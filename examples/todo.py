"""A to-do list that the model keeps. Try: viewfinder chat examples/todo.py"""

from viewfinder import Agent, Section, System, Timeline, component, tool, use_state


@component
def Todos():
    todos = use_state("todos", [], type=list[str])

    @tool
    def add_todo(text: str) -> str:
        """Add an item to the list."""
        todos.set([*todos.value, text])
        return "Added."

    return [Section(todos.value, id="todos"), add_todo]


@component
def Planner():
    return [System("You keep the user's to-do list."), Todos(), Timeline()]


agent = Agent(Planner, model="local")
