"""The widget that shows context usage."""

from rich.text import Text
from textual.widgets import Static

from viewfinder import ContextInfo

_BAR_WIDTH = 10
_WARNING_UTILIZATION = 0.7
_CRITICAL_UTILIZATION = 0.9


class ContextGauge(Static):
    """A bar that shows the fraction of the context window that the last model call used."""

    DEFAULT_CSS = "ContextGauge { width: auto; }"

    def show(self, context: ContextInfo) -> None:
        """Display the utilization of `context`, or its token count if its window is unknown."""
        utilization = context.utilization
        if utilization is None:
            self.update(Text(f"{context.tokens:,} tokens" if context.tokens else "", "dim"))
            return
        filled_width = min(round(utilization * _BAR_WIDTH), _BAR_WIDTH)
        filled_bar = "━" * filled_width
        empty_bar = "━" * (_BAR_WIDTH - filled_width)
        label = f"{utilization:.0%} of {context.window:,} tokens"
        self.update(
            Text.assemble((filled_bar, _get_color(utilization)), (f"{empty_bar} {label}", "dim"))
        )


def _get_color(utilization: float) -> str:
    if utilization > _CRITICAL_UTILIZATION:
        return "red"
    if utilization > _WARNING_UTILIZATION:
        return "yellow"
    return "green"
