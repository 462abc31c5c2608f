"""The ASGI app: its configuration, top-level routing and lifespan."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from functools import partial

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.routing import Mount, Router, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from viewfinder import Agent, UsageError
from viewfinder.gateway import assets, routes
from viewfinder.gateway.adapters.agui import AG_UI_ENDPOINT
from viewfinder.gateway.adapters.channel import ChannelAdapter, create_channel_endpoint
from viewfinder.gateway.adapters.mcp import MCP_ENDPOINT
from viewfinder.gateway.adapters.vercel import AI_SDK_ENDPOINT
from viewfinder.gateway.auth import Auth, SingleUserToken, authenticate_request
from viewfinder.gateway.background_loop import forward_request, is_temporary_loop
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import Refusal
from viewfinder.gateway.lifecycle import start_service
from viewfinder.gateway.limits import Limits
from viewfinder.gateway.openapi import create_openapi_endpoint
from viewfinder.gateway.origins import LOOPBACK_HOSTS, OriginPolicy
from viewfinder.gateway.page import create_page_endpoints
from viewfinder.gateway.projector import SharingPolicy
from viewfinder.gateway.registry import AgentRegistry
from viewfinder.gateway.router import EndpointRouter
from viewfinder.gateway.service import Service
from viewfinder.gateway.shared_names import claim_shared_name
from viewfinder.gateway.sockets import SOCKET_PATH, serve_socket
from viewfinder.kit.page import Form, Tabs
lazy from viewfinder.inspector import Inspector, TenantAccess

OPERATOR_ROLE = "operator"

_DEFAULT_LIMITS = Limits()


class Gateway:
    """An ASGI app that serves agents to many users. Run it alone, or mount it under a prefix.

    Args:
        agents: One agent, or several by the name that clients use.
        auth: `StaticTokens`, `JWT`, or a function from the request to a user id, a `User` or
            None. `auth=None` treats every request as one user's, and is only for local use.
        default: The agent of a conversation that names none. By default the first.
        origins: The other origins whose pages may call it, such as `"https://app.example.com"`.
        hosts: The accepted Host names. By default any with `auth`, and loopback without.
        limits: The size and rate limits.
        share_tools: The tools whose arguments and results clients see, or True for all.
        share_reasoning: Whether clients see the model's reasoning, which may quote its prompt.
        channels: Adapters for chat platforms, each served at `/channels/{name}`.
        forms: Forms whose definitions and destinations stay on the server.
        tabs: Lets server code call the actions of users' browser tabs.
        chat_page: Whether to serve a page with the chat widget at `/`.
        inspector: The role that may use the inspector at `/inspector/`. True means `operator`.
            Each such user sees their own tenant's conversations.

    Raises:
        UsageError: An argument is invalid, or there is `auth` and an agent has no `store=`.
    """

    def __init__(
        self,
        agents: Mapping[str, Agent] | Agent,
        *,
        auth: Auth | None,
        default: str | None = None,
        origins: Collection[str] = (),
        hosts: Collection[str] | None = None,
        limits: Limits = _DEFAULT_LIMITS,
        share_tools: bool | Collection[str] = False,
        share_reasoning: bool = False,
        channels: Mapping[str, ChannelAdapter] | None = None,
        forms: Sequence[Form] = (),
        tabs: Tabs | None = None,
        chat_page: bool = False,
        inspector: bool | str = False,
    ) -> None:
        if auth is not None and not callable(auth):
            raise UsageError(
                "auth= must be StaticTokens({token: user}), JWT(key), a function or None, got a "
                f"{type(auth).__name__}."
            )
        if isinstance(agents, Agent):
            agents = {agents.name: agents}
        if isinstance(share_tools, str):
            share_tools = [share_tools]
        if hosts is None and auth is None:
            hosts = LOOPBACK_HOSTS

        sharing = SharingPolicy(tools=share_tools, reasoning=share_reasoning)
        registry = AgentRegistry(agents, default)
        if auth is not None and not isinstance(auth, SingleUserToken):
            _check_explicit_stores(agents)
        self._service = Service(registry, auth, limits, sharing)
        self._loop: asyncio.AbstractEventLoop | None = None
        """The event loop on which the service's tasks run, once they have started."""

        origin_policy = OriginPolicy(origins, hosts)
        endpoints = _list_endpoints(
            page_endpoints=create_page_endpoints(agents.values(), forms, tabs),
            channels=channels,
            has_chat_page=chat_page,
            has_inspector=bool(inspector),
        )
        router = EndpointRouter(endpoints, self._service, origin_policy)
        self._http_app = _add_cors(router, origin_policy.allowed_origins)
        if inspector:
            role = OPERATOR_ROLE if inspector is True else inspector
            self._http_app = _mount_inspector(self._http_app, self._service, origin_policy, role)
        socket_handler = partial(
            serve_socket, router=router, origin_policy=origin_policy, limits=limits
        )
        self._socket_app = Router([WebSocketRoute(SOCKET_PATH, socket_handler)])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self.lifespan).lifespan(scope, receive, send)
        elif is_temporary_loop(self._loop):
            await forward_request(self._serve_forwarded_request, scope, receive, send)
        else:
            await self._serve_request(scope, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Resume interrupted runs on entry. On exit, close streams and release unfinished runs.

        A mounted app receives no lifespan events, so pass this method to the host application.
        Without it, the first request starts the gateway.

        Args:
            app: Ignored. Starlette and FastAPI pass the host application.

        Raises:
            UsageError: A change of `default` would give an unnamed agent another's conversations.
        """
        await self._ensure_started()
        try:
            yield
        finally:
            await self._service.aclose()
            self._loop = None

    async def _ensure_started(self) -> None:
        loop = asyncio.get_running_loop()
        if self._loop is loop:
            return
        for shared_name in self._service.registry.list_shared_names():
            await claim_shared_name(shared_name)
        if self._loop is not loop:  # A concurrent request may have started the service.
            self._loop = loop
            start_service(self._service)

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._ensure_started()
        app = self._socket_app if scope["type"] == "websocket" else self._http_app
        await app(scope, receive, send)

    async def _serve_forwarded_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        if self._loop is not loop:
            # The background loop never stops, so only garbage collection ends the service's tasks.
            finalizer = weakref.finalize(self, _schedule_stop, self._service, loop)
            finalizer.atexit = False
        await self._serve_request(scope, receive, send)


def _check_explicit_stores(agents: Mapping[str, Agent]) -> None:
    for key, agent in agents.items():
        if agent.has_default_store:
            raise UsageError(
                f"The agent {key!r} has no store=, so a restart would lose its users' messages and "
                'open approvals. Pass Agent(store="chats.db") or a postgresql:// URL, or '
                "store=MemoryStore() from viewfinder.stores to accept that."
            )


def _list_endpoints(
    *,
    page_endpoints: Iterable[Endpoint],
    channels: Mapping[str, ChannelAdapter] | None,
    has_chat_page: bool,
    has_inspector: bool,
) -> list[Endpoint]:
    endpoints = [
        *routes.ENDPOINTS,
        AG_UI_ENDPOINT,
        AI_SDK_ENDPOINT,
        MCP_ENDPOINT,
        *page_endpoints,
        *assets.BUNDLE_ENDPOINTS,
    ]
    if channels:
        endpoints.append(create_channel_endpoint(channels))
    if has_chat_page:
        endpoints.append(assets.CHAT_PAGE_ENDPOINT)
    if has_inspector:
        endpoints.append(assets.INSPECTOR_REDIRECT_ENDPOINT)
    return [*endpoints, create_openapi_endpoint(endpoints)]


def _add_cors(app: ASGIApp, allowed_origins: Sequence[str]) -> ASGIApp:
    if not allowed_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=allowed_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_credentials=True,
        expose_headers=["retry-after", "content-disposition", "x-conversation-id"],
    )


def _mount_inspector(
    app: ASGIApp, service: Service, origin_policy: OriginPolicy, role: str
) -> ASGIApp:
    """Return an app that serves the inspector to users with `role`, and all else with `app`."""

    async def authorize_request(request: Request) -> TenantAccess | bool:
        try:
            origin_policy.check_host(request.headers)
            user = await authenticate_request(service.auth, request)
        except Refusal:
            return False
        return TenantAccess(user.tenant) if role in user.roles else False

    inspector = Inspector(service.registry.unique_agents, authorize=authorize_request)
    return Router([Mount("/inspector", inspector)], redirect_slashes=False, default=app)


def _schedule_stop(service: Service, loop: asyncio.AbstractEventLoop) -> None:
    # The agents stay open, because `task_sync` may be using them on the same event loop.
    asyncio.run_coroutine_threadsafe(service.stop_tasks(), loop)
