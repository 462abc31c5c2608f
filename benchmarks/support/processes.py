"""Reads a process's resource usage from /proc. Linux only."""

import os
from pathlib import Path

# Indexes into the fields of /proc/PID/stat that follow the command name.
_OWN_CPU_FIELDS = slice(11, 13)
_OWN_AND_CHILD_CPU_FIELDS = slice(11, 15)


def read_cpu_seconds(pid, *, include_exited_children=False):
    """Return the user and system CPU time of the process `pid`."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    selection = _OWN_AND_CHILD_CPU_FIELDS if include_exited_children else _OWN_CPU_FIELDS
    return sum(map(int, fields[selection])) / os.sysconf("SC_CLK_TCK")


def read_memory_mb(pid, *, peak=False):
    """Return the current or `peak` resident memory of the process `pid`, in MiB."""
    field = "VmHWM" if peak else "VmRSS"
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))
