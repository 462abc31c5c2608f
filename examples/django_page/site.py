"""A whole Django project in one file, with the gateway beside it at /assistant."""

import secrets
from pathlib import Path

from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.asgi import get_asgi_application
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Mount

from viewfinder import Agent
from viewfinder.gateway import Gateway

settings.configure(
    SECRET_KEY=secrets.token_urlsafe(),
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "DIRS": [Path(__file__).parent],
        }
    ],
)

HOURS = {"Monday to Friday": "9:00 to 18:00", "Saturday": "10:00 to 14:00", "Sunday": "closed"}


def render_home(request: HttpRequest) -> HttpResponse:
    request.session.setdefault("visitor", secrets.token_hex())
    return render(request, "home.html", {"hours": HOURS})


urlpatterns = [path("", render_home)]


def authenticate_request(request: Request) -> str | None:
    """Return the visitor id in Django's session, or None if the request has no session."""
    return SessionStore(request.cookies.get(settings.SESSION_COOKIE_NAME)).get("visitor")


def create_app(agent: Agent) -> Starlette:
    """Return the Django site, with a gateway for `agent` mounted at /assistant."""
    gateway = Gateway({"shop": agent}, auth=authenticate_request)
    routes = [Mount("/assistant", gateway), Mount("/", get_asgi_application())]
    return Starlette(routes=routes, lifespan=gateway.lifespan)


agent = Agent(
    model="local",
    instructions=f"You help in a bookshop. It is open: {HOURS}",
    store="conversations.db",
)
app = create_app(agent)
