"""Ready-made components and tools, built on the public API alone.

Each feature is imported on first use, so it costs nothing and needs no extra until then.
"""

lazy from viewfinder.kit.coding import coding_tools
lazy from viewfinder.kit.gates import Gate, GateSpec, gate, use_gate
lazy from viewfinder.kit.knobs import Knob, Knobs, KnobSpec, knob, use_knob
lazy from viewfinder.kit.mcp import MCP, MCPError
lazy from viewfinder.kit.page import Form, Page, Submission, Tabs
lazy from viewfinder.kit.permissions import Permissions
lazy from viewfinder.kit.subagents import SubAgents

__all__ = [
    "MCP",
    "Form",
    "Gate",
    "GateSpec",
    "Knob",
    "KnobSpec",
    "Knobs",
    "MCPError",
    "Page",
    "Permissions",
    "SubAgents",
    "Submission",
    "Tabs",
    "coding_tools",
    "gate",
    "knob",
    "use_gate",
    "use_knob",
]
