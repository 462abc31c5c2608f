"""An audit hook that blocks and records each connection or name lookup outside loopback.

Every Python subprocess of a test imports this module, so it needs only light standard modules.
"""

import ipaddress
import os
import sys

ALLOW_DOWNLOADS_VARIABLE = "TEST_GUARD_ALLOW_DOWNLOADS"
LOG_PATH_VARIABLE = "TEST_GUARD_LOG"

# The index, in each audit event's arguments, of a host or of a socket address.
_TARGET_INDEXES = {
    "socket.connect": 1,
    "socket.sendmsg": 1,
    "socket.sendto": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyaddr": 0,
    "socket.gethostbyname": 0,
    "socket.getnameinfo": 0,
}
_SOCKET_ADDRESS_EVENTS = {"socket.connect", "socket.sendmsg", "socket.sendto"}


class BlockedNetworkError(PermissionError):
    """A test tried to reach a host outside loopback."""


def install_network_guard(log_path):
    """Guard this process until it exits.

    Args:
        log_path: The file that gets one line for each violation. The plugin fails the test from
            that file, even if the code under test catches the `BlockedNetworkError`.
    """

    def check_audit_event(event, arguments):
        if event not in _TARGET_INDEXES:
            return
        host = _get_host(event, arguments)
        if is_loopback(host) or _is_allowed_download():
            return
        message = f"{event} to {host!r} is outside loopback"
        with open(log_path, "a", encoding="utf-8") as log:
            log.write(f"{message} (Python process {os.getpid()})\n")
        raise BlockedNetworkError(message)

    sys.addaudithook(check_audit_event)


def is_loopback(host):
    """Return whether `host`, a name or an IP address, can only mean this machine."""
    if isinstance(host, bytes):
        host = host.decode("ascii", errors="replace")
    if not host or host.lower() == "localhost":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _get_host(event, arguments):
    """Return the host that an audit event targets, or None if it is not an Internet host."""
    target = arguments[_TARGET_INDEXES[event]]
    if isinstance(target, tuple):
        return target[0] if isinstance(target[0], (str, bytes)) else None
    if event in _SOCKET_ADDRESS_EVENTS:  # A Unix socket's path, or None on a connected socket.
        return None
    return target


def _is_allowed_download():
    """Return whether the test is marked `downloads`, and the model hub's client is the caller.

    The hub redirects to hosts that vary, so a download is identified by its call stack.
    """
    if not os.environ.get(ALLOW_DOWNLOADS_VARIABLE):
        return False
    frame = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "huggingface_hub":
            return True
        frame = frame.f_back
    return False
