"""A GGUF model that runs in this process, with no API key and no compiler."""

from viewfinder.models.local.model import LocalModel
from viewfinder.models.local.server import LocalServer

__all__ = ["LocalModel", "LocalServer"]
