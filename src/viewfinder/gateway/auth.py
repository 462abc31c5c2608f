"""Authentication with static tokens, JWTs or an application's own function."""

import asyncio
import copy
import hashlib
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

lazy import jwt
lazy from starlette.exceptions import HTTPException
lazy from starlette.requests import Request

from viewfinder import ConversationInfo, UsageError, call_function
from viewfinder.gateway.errors import Refusal
from viewfinder.gateway.protocol import ErrorCode, Json

_CLOCK_SKEW_SECONDS = 10
_OMITTED: Any = object()


class UserKey(NamedTuple):
    """What identifies a user. Equal ids in different tenants are different users."""

    tenant: str | None
    id: str | None


def get_owner_key(info: ConversationInfo) -> UserKey:
    """Return the key of the user who owns the conversation `info`."""
    return UserKey(info.tenant, info.owner)


@dataclass(frozen=True, slots=True)
class User:
    """The authenticated sender of a request.

    Attributes:
        id: The owner of the user's conversations. An `int` or a `UUID` is converted to `str`.
        roles: The roles whose waits the user may answer, in any conversation of `tenant`.
        props: Trusted JSON that is recorded in each conversation that the user creates.
        tenant: The organization that the user is signed in to, converted as `id` is. The user
            reaches nothing of any other. None, the default, is a tenant like any other.

    Raises:
        UsageError: `id` or `tenant` is empty or has another type, or `props` is given without
            `tenant`.
    """

    id: str
    roles: Collection[str] = ()
    props: Json = field(default_factory=dict)
    tenant: str | None = field(default=_OMITTED, kw_only=True)

    def __post_init__(self) -> None:
        if not _is_valid_id(self.id):
            raise UsageError(
                f"User.id must be a non-empty str, an int or a UUID, got a "
                f"{type(self.id).__name__}. From auth=, return an id, a User, or None to reject "
                "the request."
            )
        roles = [self.roles] if isinstance(self.roles, str) else self.roles
        object.__setattr__(self, "id", str(self.id))
        object.__setattr__(self, "roles", frozenset(roles))
        object.__setattr__(self, "tenant", _normalize_tenant(self.tenant, self.props))

    @property
    def key(self) -> UserKey:
        """The tenant and the id, which together identify the user."""
        return UserKey(self.tenant, self.id)

    def is_owner(self, info: ConversationInfo) -> bool:
        """Whether the user owns the conversation `info`."""
        return get_owner_key(info) == self.key


def _normalize_tenant(tenant: object, props: Json) -> str | None:
    if tenant is _OMITTED and props:
        raise UsageError(
            "A User with props must give tenant=. If users belong to separate organizations, pass "
            'the one that this user is signed in to, as in User(id, tenant="north", props=...). '
            "Otherwise pass tenant=None."
        )
    if tenant is _OMITTED or tenant is None:
        return None
    if not _is_valid_id(tenant):
        raise UsageError(
            f"User.tenant must be a non-empty str, an int, a UUID or None, got {tenant!r}."
        )
    return str(tenant)


def _is_valid_id(value: object) -> bool:
    return isinstance(value, str | int | UUID) and not isinstance(value, bool) and value != ""


type Identity = User | str | int | UUID | None
type Auth = Callable[[Request], Identity | Awaitable[Identity]]

LOCAL_USER = User("local")
"""The user of every request to a gateway that has `auth=None`."""


async def authenticate_request(auth: Auth | None, request: Request) -> User:
    """Return the user that `auth` identifies. A synchronous `auth` runs in a thread.

    Raises:
        Refusal: `auth` identified no user (401), or raised an `HTTPException` (its status).
    """
    if auth is None:
        return LOCAL_USER
    try:
        identity = await call_function(auth, request)
    except HTTPException as error:  # Auth functions written for FastAPI reject requests this way.
        code: ErrorCode = "unauthenticated" if error.status_code == 401 else "forbidden"
        headers = dict(error.headers or {})
        raise Refusal(error.status_code, code, str(error.detail), headers) from None
    user = _to_user(identity)
    if user is None:
        message = "The credentials are missing, wrong or expired. Check the token, or sign in."
        raise Refusal(401, "unauthenticated", message, {"www-authenticate": "Bearer"})
    return user


def _to_user(identity: Any) -> User | None:
    # 0 is a valid id, so this is not a truthiness test.
    if identity is None or identity is False or identity == "":
        return None
    return identity if isinstance(identity, User) else User(identity)


def _get_bearer_token(request: Request) -> str:
    """Return the request's bearer token, or an empty string if it has none."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class StaticTokens:
    """Authenticates requests by a fixed table of bearer tokens: `StaticTokens({token: "ana"})`.

    Args:
        users: The user id or `User` for each token.

    Raises:
        UsageError: `users` is not a mapping, or has an empty token.
    """

    def __init__(self, users: Mapping[str, str | User]) -> None:
        if not isinstance(users, Mapping) or not all(token and token.strip() for token in users):
            raise UsageError("StaticTokens takes {token: user}, and no token may be empty.")
        # Keyed by hash, so that the duration of a lookup reveals nothing about a token.
        self._users_by_hash = {_hash_token(token.strip()): user for token, user in users.items()}

    async def __call__(self, request: Request) -> Identity:
        return self._users_by_hash.get(_hash_token(_get_bearer_token(request)))


class SingleUserToken(StaticTokens):
    """The auth of `serve`. Its one user runs the process, so the default store is accepted."""


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class JWT:
    """Authenticates requests by a bearer JWT, which must have the claims `sub` and `exp`.

    Args:
        key: A secret, a public key, a `jwt.Key`, or a `jwt.PyJWKClient` for keys that rotate.
        algorithms: The accepted signature algorithms, such as `["RS256"]`.
        audience: The expected `aud` claim. Required if the tokens have one.
        issuer: The expected `iss` claim.
        user: Converts the claims to a user. By default the user is `sub`, with no roles.
        tenant_claim: The claim that holds the user's tenant. It replaces any tenant that `user`
            gives, and a token without it is rejected.

    Raises:
        UsageError: `key` is empty, or `algorithms` is a string or includes "none".
    """

    def __init__(
        self,
        key: Any,
        *,
        algorithms: Sequence[str] = ("HS256",),
        audience: str | None = None,
        issuer: str | None = None,
        user: Callable[[Json], Identity] = lambda claims: claims["sub"],
        tenant_claim: str | None = None,
    ) -> None:
        if not key or isinstance(algorithms, str) or "none" in map(str.lower, algorithms):
            raise UsageError(
                'JWT needs a non-empty key, and a list of algorithms without "none", such as '
                f'["HS256"]. Got algorithms={algorithms!r}.'
            )
        self._key = key
        self._algorithms = list(algorithms)
        self._audience = audience
        self._issuer = issuer
        self._claims_to_user = user
        self._tenant_claim = tenant_claim

    async def __call__(self, request: Request) -> Identity:
        try:
            claims = await self._verify_token(_get_bearer_token(request))
        except jwt.PyJWKClientConnectionError:
            raise  # An unreachable key server is a server error, not a bad token.
        except jwt.InvalidTokenError, jwt.PyJWKClientError:
            return None
        if self._tenant_claim is None:
            return self._claims_to_user(claims)
        tenant = claims.get(self._tenant_claim)
        user = _to_user(self._claims_to_user(claims)) if _is_valid_id(tenant) else None
        return user and copy.replace(user, tenant=tenant)

    async def _verify_token(self, token: str) -> Json:
        """Check the signature and the claims of `token`, and return the claims."""
        return jwt.decode(
            token,
            await self._load_key(token),
            algorithms=self._algorithms,
            audience=self._audience,
            issuer=self._issuer,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "sub"]},
        )

    async def _load_key(self, token: str) -> jwt.Key | jwt.PyJWK:
        """Return the key that verifies `token`, bound to one of the accepted algorithms."""
        if isinstance(self._key, jwt.PyJWKClient):
            return await asyncio.to_thread(self._key.get_signing_key_from_jwt, token)
        if isinstance(self._key, jwt.Key | jwt.PyJWK):
            return self._key
        algorithm = jwt.get_unverified_header(token).get("alg")
        if algorithm not in self._algorithms:
            raise jwt.InvalidAlgorithmError(f"The token's alg is not one of {self._algorithms}.")
        return jwt.Key.load(self._key, algorithm)
