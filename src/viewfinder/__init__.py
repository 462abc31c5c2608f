"""Agents that live inside real products: compose what the model sees from components."""

from viewfinder.prompt.compaction import Compaction, Overflow
from viewfinder.prompt.formats import (
    Bold,
    Code,
    Heading,
    InlineCode,
    Italic,
    Json,
    List,
    Paragraph,
    Table,
    Tag,
)
from viewfinder.prompt.layout import CacheBreak, RequestPart
from viewfinder.prompt.timeline import History, Timeline, use_history
from viewfinder.records.calls import Reply, Request, Settings, Usage
from viewfinder.records.content import (
    Blob,
    Media,
    Message,
    Opaque,
    Part,
    Reasoning,
    Source,
    Text,
    ToolCall,
    ToolSpec,
    estimate_tokens,
)
from viewfinder.records.errors import (
    ConflictError,
    ConversationDeletedError,
    LaggingError,
    ModelError,
    NotAllowedError,
    OutputError,
    RenderError,
    StateError,
    StoreError,
    TenantMismatchError,
    ToolError,
    UsageError,
    ViewfinderError,
    WaitClosedError,
)
from viewfinder.records.events import Answer, Pending
from viewfinder.records.ids import ALL_TENANTS, TenantFilter
from viewfinder.records.info import ConversationInfo
from viewfinder.records.interchange import Prompt, to_dicts, to_messages
from viewfinder.records.media import Audio, Document, Image, Video
from viewfinder.records.model import Emit, LanguageModel
from viewfinder.records.result import RunError, RunResult
from viewfinder.records.text import TextLike, render_text
from viewfinder.runtime.agent import Agent
from viewfinder.runtime.conversation import Conversation, Snapshot
from viewfinder.runtime.hooks import use_agents, use_conversation, use_info, use_resource
from viewfinder.runtime.middleware import Middleware, ModelCall
from viewfinder.runtime.replay import Replay, RequestView
from viewfinder.runtime.run import Run
from viewfinder.runtime.worker import work
from viewfinder.tools.access import Access
from viewfinder.tools.callables import call_function
from viewfinder.tools.context import Suspended, ToolContext, Wait
from viewfinder.tools.policy import Decision, Policy, Proposal, default_policy
from viewfinder.tools.results import to_json
from viewfinder.tools.tool import Tool, ToolOptions, tool
from viewfinder.tree.component import Component, Element, Node, component
from viewfinder.tree.context import XML, Context, Markdown
from viewfinder.tree.context_hooks import (
    use_collection,
    use_context,
    use_context_info,
    use_deps,
    use_format,
    use_records,
    use_tick,
)
from viewfinder.tree.event_nodes import Event, StateChange, SystemEvent, UserAction
from viewfinder.tree.frame import Block, Frame
from viewfinder.tree.hooks import Ref, use_data, use_effect, use_invalidate, use_memo, use_ref
from viewfinder.tree.lifecycle import (
    on_frame,
    on_mount,
    on_run_end,
    on_tick_end,
    on_tick_start,
    on_unmount,
    use_continuation,
)
from viewfinder.tree.markup import Markup
from viewfinder.tree.nodes import (
    Assistant,
    Ephemeral,
    Grounding,
    Last,
    Model,
    Section,
    System,
    ToolResult,
    User,
)
from viewfinder.tree.render_context import ContextInfo, Tick, TickEnd
from viewfinder.tree.signals import (
    Computed,
    Signal,
    batch,
    computed,
    effect,
    signal,
    untracked,
    use_computed,
    use_signal,
)
from viewfinder.tree.state import State
from viewfinder.tree.state_hooks import use_shared_state, use_state

__all__ = [
    "ALL_TENANTS",
    "XML",
    "Access",
    "Agent",
    "Answer",
    "Assistant",
    "Audio",
    "Blob",
    "Block",
    "Bold",
    "CacheBreak",
    "Code",
    "Compaction",
    "Component",
    "Computed",
    "ConflictError",
    "Context",
    "ContextInfo",
    "Conversation",
    "ConversationDeletedError",
    "ConversationInfo",
    "Decision",
    "Document",
    "Element",
    "Emit",
    "Ephemeral",
    "Event",
    "Frame",
    "Grounding",
    "Heading",
    "History",
    "Image",
    "InlineCode",
    "Italic",
    "Json",
    "LaggingError",
    "LanguageModel",
    "Last",
    "List",
    "Markdown",
    "Markup",
    "Media",
    "Message",
    "Middleware",
    "Model",
    "ModelCall",
    "ModelError",
    "Node",
    "NotAllowedError",
    "Opaque",
    "OutputError",
    "Overflow",
    "Paragraph",
    "Part",
    "Pending",
    "Policy",
    "Prompt",
    "Proposal",
    "Reasoning",
    "Ref",
    "RenderError",
    "Replay",
    "Reply",
    "Request",
    "RequestPart",
    "RequestView",
    "Run",
    "RunError",
    "RunResult",
    "Section",
    "Settings",
    "Signal",
    "Snapshot",
    "Source",
    "State",
    "StateChange",
    "StateError",
    "StoreError",
    "Suspended",
    "System",
    "SystemEvent",
    "Table",
    "Tag",
    "TenantFilter",
    "TenantMismatchError",
    "Text",
    "TextLike",
    "Tick",
    "TickEnd",
    "Timeline",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolOptions",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UsageError",
    "User",
    "UserAction",
    "Video",
    "ViewfinderError",
    "Wait",
    "WaitClosedError",
    "batch",
    "call_function",
    "component",
    "computed",
    "default_policy",
    "effect",
    "estimate_tokens",
    "on_frame",
    "on_mount",
    "on_run_end",
    "on_tick_end",
    "on_tick_start",
    "on_unmount",
    "render_text",
    "signal",
    "to_dicts",
    "to_json",
    "to_messages",
    "tool",
    "untracked",
    "use_agents",
    "use_collection",
    "use_computed",
    "use_context",
    "use_context_info",
    "use_continuation",
    "use_conversation",
    "use_data",
    "use_deps",
    "use_effect",
    "use_format",
    "use_history",
    "use_info",
    "use_invalidate",
    "use_memo",
    "use_records",
    "use_ref",
    "use_resource",
    "use_shared_state",
    "use_signal",
    "use_state",
    "use_tick",
    "work",
]
