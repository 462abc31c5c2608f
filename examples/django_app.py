"""An agent beside a Django site, for the users who are signed in to that site.

    python examples/django_app.py migrate
    python examples/django_app.py createsuperuser
    uvicorn examples.django_app:application

Then open http://localhost:8000/. In a project of your own, the second half goes in `asgi.py`.
"""

import os
import secrets
import sys
from importlib import import_module

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth import aget_user
from django.core.asgi import get_asgi_application
from django.core.management import execute_from_command_line
from django.db import close_old_connections
from django.http import HttpRequest, HttpResponse
from django.urls import path
from starlette.requests import Request
from starlette.routing import Mount, Router

from viewfinder import Agent
from viewfinder.gateway import Gateway, User

# Lazy, because this module can only be imported after Django has loaded its apps.
lazy from django.contrib.auth.views import LoginView  # isort: skip

LOGIN_HTML = """<form method="post">{% csrf_token %}{{ form }}<button>Sign in</button></form>"""
HOME_HTML = """<!doctype html><title>Shop</title><h1>Shop</h1>
<script src="/agent/viewfinder.js"></script><viewfinder-chat></viewfinder-chat>"""

settings.configure(
    SECRET_KEY=os.environ.get("SECRET_KEY") or secrets.token_hex(),
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {
                "loaders": [("django.template.loaders.locmem.Loader", {"login": LOGIN_HTML})]
            },
        }
    ],
    LOGIN_REDIRECT_URL="/",
)
django_app = get_asgi_application()
urlpatterns = [
    path("", lambda request: HttpResponse(HOME_HTML)),
    path("accounts/login/", LoginView.as_view(template_name="login")),
]


async def authenticate_request(request: Request) -> User | None:
    """Return the user of Django's session cookie, or None if nobody is signed in."""
    await sync_to_async(close_old_connections)()  # As Django does before each of its requests.
    session_engine = import_module(settings.SESSION_ENGINE)
    session_key = request.cookies.get(settings.SESSION_COOKIE_NAME)
    django_request = HttpRequest()
    django_request.session = session_engine.SessionStore(session_key)
    user = await aget_user(django_request)
    if not user.is_authenticated:
        return None
    return User(user.pk, roles=["staff"] if user.is_staff else [])


agent = Agent(
    model=os.environ.get("MODEL", "local"),
    instructions="You help a shop's customers.",
    store="conversations.db",
)
gateway = Gateway({"support": agent}, auth=authenticate_request)
application = Router([Mount("/agent", gateway), Mount("", django_app)], lifespan=gateway.lifespan)

if __name__ == "__main__":
    execute_from_command_line(sys.argv)
