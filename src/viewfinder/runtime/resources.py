"""What the runtime provides to hooks."""

import logging
from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.middleware import ConversationHandle

logger = logging.getLogger("viewfinder")


class ResourceCache:
    """The objects of `use_resource`, which one agent's conversations share on one event loop."""

    def __init__(self) -> None:
        self._resources: dict[Hashable, Any] = {}

    def get_or_create[Resource](self, key: Hashable, create: Callable[[], Resource]) -> Resource:
        if key not in self._resources:
            self._resources[key] = create()
        resource: Resource = self._resources[key]
        return resource

    async def aclose(self) -> None:
        """Close every resource, newest first."""
        while self._resources:
            _, resource = self._resources.popitem()
            try:
                await resource.aclose()
            except Exception:
                logger.exception("Could not close a resource of type %s", type(resource).__name__)


class HookServices(Struct, frozen=True):
    """What `use_conversation` and `use_resource` need."""

    create_handle: Callable[[ConversationInfo], ConversationHandle]
    resources: ResourceCache
