"""Lease ids of the form `namespace/pid/random`, which expire as soon as their process exits."""

import os
import socket
import time

from viewfinder.stores.index import to_key

_MAX_HOST_LENGTH = 100

_local_leases: set[str] = set()
"""The active leases of every store in this process, because two stores may share a file."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_local_leases.clear)


def issue_lease() -> str:
    """Return a new lease id, which is active until `revoke_lease`."""
    lease_id = f"{_get_pid_namespace()}/{os.getpid()}/{os.urandom(6).hex()}"
    _local_leases.add(lease_id)
    return lease_id


def revoke_lease(lease_id: str) -> None:
    """End this process's lease `lease_id`."""
    _local_leases.discard(lease_id)


def is_lease_active(lease_id: str | None, heartbeat_time: float | None, duration: float) -> bool:
    """Return whether the lease `lease_id` is active.

    Args:
        lease_id: A conversation's `holder`.
        heartbeat_time: The Unix time of the lease's last heartbeat.
        duration: Seconds for which a heartbeat is valid.
    """
    if lease_id is None:
        return False
    if lease_id in _local_leases:
        return True
    if os.name == "posix" and lease_id.startswith(f"{_get_pid_namespace()}/"):
        pid = int(lease_id.split("/")[-2])
        if pid == os.getpid() or not _is_process_alive(pid):
            return False
    return heartbeat_time is not None and abs(time.time() - heartbeat_time) < duration


def _get_pid_namespace() -> str:
    """Identify the set of processes whose pids are visible here. Each container has its own."""
    host = to_key(socket.gethostname(), _MAX_HOST_LENGTH)
    try:
        return f"{host}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return host


def _is_process_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # The process exists, and belongs to another user.
        pass
    return True
