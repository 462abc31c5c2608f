"""A model chosen by state: a small model escalates hard questions to a large one for one run."""

from viewfinder import Agent, Model, System, Timeline, component, use_state


@component
def Triage(expert="anthropic:claude-sonnet-4-5"):
    is_hard = use_state("is_hard", False, lifetime="run")

    def escalate() -> str:
        """Hand a hard question to a stronger model."""
        is_hard.set(True)
        return "You are now the stronger model. Answer the question."

    return [
        System("Answer easy questions yourself. Escalate hard ones."),
        escalate,
        is_hard.value and Model(expert),
        Timeline(),
    ]


agent = Agent(Triage, model="local")
